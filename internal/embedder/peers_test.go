package embedder

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

// engine is a party to a comparison. run returns how long one call with these inputs took.
type engine struct {
	name string
	run  func(b *testing.B, inputs [][]int32) time.Duration
}

func builtIn(e *Embedder) engine {
	return engine{"builtin", func(b *testing.B, inputs [][]int32) time.Duration {
		start := time.Now()
		embed(b, e, inputs...)
		return time.Since(start)
	}}
}

func startPeer(b *testing.B, cmd *exec.Cmd) {
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = cmd.Wait() }) // killed by the end of b.Context
}

func afterLead(lead []int32, inputs [][]int32) (all [][]int32) {
	for _, input := range inputs {
		all = append(all, slices.Concat(lead, input))
	}
	return all
}

// pyTorch starts that peer if FHSNODE_BENCH_PYTHON names a Python with torch and transformers.
func pyTorch(b *testing.B, config Config, ours *Embedder) []engine {
	python := os.Getenv("FHSNODE_BENCH_PYTHON")
	if python == "" {
		return nil
	}
	cmd := exec.CommandContext(b.Context(), python, "../../scripts/time_pytorch.py", config.Dir, strconv.Itoa(runtime.GOMAXPROCS(0)))
	var log bytes.Buffer
	cmd.Stderr = &log
	requests, replies := json.NewEncoder(must(cmd.StdinPipe())), json.NewDecoder(must(cmd.StdoutPipe()))
	startPeer(b, cmd)
	return []engine{{"pytorch", func(b *testing.B, inputs [][]int32) time.Duration {
		var reply struct {
			Seconds float64
			First   []float32
		}
		if requests.Encode(afterLead(config.Lead, inputs)) != nil || replies.Decode(&reply) != nil {
			b.Fatalf("PyTorch stopped (%v): %s", cmd.Wait(), &log)
		}
		if cosine := modeltest.Cosine(reply.First, embed(b, ours, inputs[0])[0]); cosine < 0.99 {
			b.Fatalf("PyTorch makes other vectors than we do: cosine %.4f", cosine)
		}
		return time.Duration(reply.Seconds * float64(time.Second))
	}}}
}

// llamaServers starts the llama-server that the variable names, if it names one, once for
// each file in FHSNODE_BENCH_GGUF, or else on our own Q8_0 conversion.
func llamaServers(b *testing.B, variable string, config Config) (peers []engine) {
	program := os.Getenv(variable)
	if program == "" {
		return nil
	}
	files := filepath.SplitList(os.Getenv("FHSNODE_BENCH_GGUF"))
	if len(files) == 0 {
		files = []string{modeltest.GGUF(b, config.Dir)}
	}
	for _, file := range files {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		port := listener.Addr().(*net.TCPAddr).Port
		_ = listener.Close()
		flags := fmt.Sprintf("--host 127.0.0.1 --port %d -t %d --embeddings --pooling mean -np 64 -kvu -c 1024 --cache-ram 0", port, runtime.GOMAXPROCS(0))
		startPeer(b, exec.CommandContext(b.Context(), program, append(strings.Fields(flags), "-m", file)...))
		post := func(inputs [][]int32) error {
			return postEmbeddings(fmt.Sprintf("http://127.0.0.1:%d/v1/embeddings", port), afterLead(config.Lead, inputs))
		}
		for start := time.Now(); post(config.Probes) != nil; time.Sleep(100 * time.Millisecond) {
			if time.Since(start) > time.Minute {
				b.Fatalf("%s does not serve %s: %v", program, file, post(config.Probes))
			}
		}
		name := "llama-" + strings.TrimSuffix(filepath.Base(file), ".gguf")
		peers = append(peers, engine{name, func(b *testing.B, inputs [][]int32) time.Duration {
			start := time.Now()
			if err := post(inputs); err != nil {
				b.Fatal(err)
			}
			return time.Since(start)
		}})
	}
	return peers
}

func postEmbeddings(url string, inputs [][]int32) error {
	body := fmt.Sprintf(`{"encoding_format": "base64", "input": %s}`, must(json.Marshal(inputs)))
	response, err := http.Post(url, "application/json", strings.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, reply)
	}
	return err
}
