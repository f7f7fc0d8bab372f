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

	"golang.org/x/sys/cpu"

	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

// engine is a party to a comparison.
type engine struct {
	name string
	// run makes one call with the texts or their tokens. It returns the time and, if it can, the first vector.
	run    func(b *testing.B, texts []string, inputs [][]int32) (time.Duration, []float32)
	cosine float64 // with float32, or zero if it is not known
}

func builtIn(e *Embedder, words *tokenizer.Tokenizer) engine {
	return engine{name: "builtin-" + string(e.precision), run: func(b *testing.B, texts []string, _ [][]int32) (time.Duration, []float32) {
		start := time.Now()
		vectors := embed(b, e, tokenize(words, texts)...)
		return time.Since(start), vectors[0]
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

// onnxRuntime starts those peers if FHSNODE_BENCH_ONNX names a Python with scripts/bench-requirements.txt.
func onnxRuntime(b *testing.B, config Config) (peers []engine) {
	if python := os.Getenv("FHSNODE_BENCH_ONNX"); python != "" {
		for _, precision := range []string{"float32", "blocks", "dynamic"} {
			peers = append(peers, pythonPeer(b, config, "onnx-"+precision, python, "time_onnxruntime.py", precision))
		}
	}
	return peers
}

// pyTorch starts that peer if FHSNODE_BENCH_PYTHON names a Python with torch and transformers.
// A CPU without bfloat16 instructions emulates them, so slowly that it would only flatter us.
func pyTorch(b *testing.B, config Config) []engine {
	python := os.Getenv("FHSNODE_BENCH_PYTHON")
	if python == "" || !cpu.X86.HasAVX512BF16 {
		return nil
	}
	return []engine{pythonPeer(b, config, "pytorch", python, "time_pytorch.py")}
}

func pythonPeer(b *testing.B, config Config, name, python, script string, args ...string) engine {
	args = append([]string{"../../scripts/" + script, config.Dir, strconv.Itoa(runtime.GOMAXPROCS(0))}, args...)
	cmd := exec.CommandContext(b.Context(), python, args...)
	var log bytes.Buffer
	cmd.Stderr, cmd.Env = &log, append(os.Environ(), "ORT_DISABLE_TELEMETRY=1")
	requests, replies := json.NewEncoder(must(cmd.StdinPipe())), json.NewDecoder(must(cmd.StdoutPipe()))
	startPeer(b, cmd)
	return engine{name: name, run: func(b *testing.B, _ []string, inputs [][]int32) (time.Duration, []float32) {
		var reply struct {
			Seconds float64
			First   []float32
		}
		if requests.Encode(afterLead(config.Lead, inputs)) != nil || replies.Decode(&reply) != nil {
			b.Fatalf("%s stopped (%v): %s", name, cmd.Wait(), &log)
		}
		return time.Duration(reply.Seconds * float64(time.Second)), reply.First
	}}
}

// llamaServers starts the llama-server that FHSNODE_BENCH_LLAMA names, if it names one, once for
// each file in FHSNODE_BENCH_GGUF, or else on our own Q8_0 conversion.
func llamaServers(b *testing.B, config Config) (peers []engine) {
	program := os.Getenv("FHSNODE_BENCH_LLAMA")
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
		peers = append(peers, engine{name: name, run: func(b *testing.B, _ []string, inputs [][]int32) (time.Duration, []float32) {
			start := time.Now()
			if err := post(inputs); err != nil {
				b.Fatal(err)
			}
			return time.Since(start), nil // Its mean includes the lead.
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
