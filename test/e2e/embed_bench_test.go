//go:build linux

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/embedsat"
	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

// embedCost is what one run of fhsnode embed took, from start to exit.
type embedCost struct {
	wall, cpu time.Duration
	megabytes float64 // at the peak
}

// timeEmbed runs fhsnode embed into a new output.
func (m *machine) timeEmbed(words []string, flags ...string) embedCost {
	m.tb.Helper()
	cmd := m.command(m.tb.Context(), append([]string{"embed", m.writeList("words.txt", words), "-o", fmt.Sprint(rand.Int(), ".npy")}, flags...)...)
	started := time.Now()
	if text, err := cmd.CombinedOutput(); err != nil {
		m.tb.Fatalf("%v\n%s", err, text)
	}
	state := cmd.ProcessState
	return embedCost{time.Since(started), state.UserTime() + state.SystemTime(), float64(state.SysUsage().(*syscall.Rusage).Maxrss) * 1024 / 1e6}
}

func ownCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only on a bad argument.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkEmbedAgainstItsEngine compares the whole command with the bare engine, on the same words in the same order.
//
// The engine runs in this process with two full batches at a time, so that it never waits, and its vectors are
// thrown away. It does half of the words before the command and half after. Loading the model counts on neither
// side. The command's time runs from start to exit: joining, probes, spot checks, the journal and the synced output.
// The job and the Satellite share this machine's cores, so all of that takes time from the engine.
func BenchmarkEmbedAgainstItsEngine(b *testing.B) {
	b.Run(embedsat.Builtin, func(b *testing.B) { againstEngine(b, embedsat.Builtin, 40_000) })
	b.Run(embedsat.LlamaCpp, func(b *testing.B) { againstEngine(b, embedsat.LlamaCpp, 1536) })
}

func againstEngine(b *testing.B, name string, count int) {
	m, model, words := newMachine(b), modeltest.SmolLM2(b), dictionary(b)
	satellite := m.node("satellite", "--model", model, "--engine", name)
	engine, err := embedsat.New(embedsat.Config{Model: model, Engine: name, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		b.Fatal(err)
	}
	ctx, stop := context.WithCancel(b.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = engine.Run(ctx, nil) })
	defer running.Wait()
	defer stop()
	if _, err := engine.WaitReady(ctx); err != nil {
		b.Fatal(err)
	}
	var own embedCost
	bare := func(words []string) {
		started, cpu := time.Now(), ownCPU()
		var calls errgroup.Group
		calls.SetLimit(2)
		for batch := range slices.Chunk(words, wire.MaxItems) {
			items := make([]wire.Item, len(batch))
			for i, word := range batch {
				items[i].Text = word
			}
			calls.Go(func() error {
				_, err := engine.Embed(ctx, items)
				return err
			})
		}
		if err := calls.Wait(); err != nil {
			b.Fatal(err)
		}
		own.wall, own.cpu = own.wall+time.Since(started), own.cpu+ownCPU()-cpu
	}
	var swarm embedCost
	for b.Loop() {
		list := words[rand.IntN(len(words)-count):][:count]
		bare(list[:count/2])
		before := cpuTime(satellite)
		// Naming the Satellite skips the fixed wait for others of another space.
		job := m.timeEmbed(list, "--bootstrap", satellite.addr(), "--space-of", satellite.did())
		swarm.wall, swarm.cpu = swarm.wall+job.wall, swarm.cpu+job.cpu+cpuTime(satellite)-before
		bare(list[count/2:])
	}
	b.ReportMetric(float64(b.N*count)/swarm.wall.Seconds(), "words/s")
	b.ReportMetric(100*float64(own.wall)/float64(swarm.wall), "%-of-engine")
	if name == embedsat.Builtin { // llama-server's time is in neither process.
		b.ReportMetric(100*float64(own.cpu)/float64(swarm.cpu), "%-by-CPU-time")
	}
}

// BenchmarkEmbedAgainstOneCallPerWord compares a whole word list with protocol69's plain loop: one claim, one
// call to llama-server and one ack for each word. FHSNODE_BENCH_LLAMA names a natively built llama-server,
// and FHSNODE_BENCH_GGUF the files to try on it; the fastest counts.
func BenchmarkEmbedAgainstOneCallPerWord(b *testing.B) {
	model, words := modeltest.SmolLM2(b), dictionary(b)
	loop := 0.0
	for gguf := range strings.SplitSeq(cmp.Or(os.Getenv("FHSNODE_BENCH_GGUF"), modeltest.GGUF(b, model)), ":") {
		for _, threads := range []int{runtime.NumCPU(), max(runtime.NumCPU()/2, 1)} {
			loop = max(loop, plainLoopRate(b, model, words, "-m", gguf, "-t", strconv.Itoa(threads)))
		}
	}
	for _, route := range []string{"swarm", "protocol69"} {
		b.Run(route, func(b *testing.B) {
			for b.Loop() {
				m := newMachine(b)
				satellite := m.node("satellite", "--model", model)
				seconds := m.timeEmbed(words, m.routeFlags(route, satellite, model)...).wall.Seconds()
				b.ReportMetric(float64(len(words))/seconds, "words/s")
				b.ReportMetric(loop, "loop-words/s")
				b.ReportMetric(float64(len(words))/seconds/loop, "x-loop")
			}
		})
	}
}

func (m *machine) routeFlags(route string, satellite *process, model string, flags ...string) []string {
	if route == "swarm" {
		return append(flags, "--bootstrap", satellite.addr())
	}
	addr := freeAddr(m.tb)
	newMachine(m.tb).queueOn(addr, satellite, append(flags, "--protocol69", "--model", model)...)
	return []string{"--skymesh-url", "http://" + addr, "--model", model}
}

func plainLoopRate(b *testing.B, model string, words []string, llamaFlags ...string) float64 {
	m, addr, llamaAddr := newMachine(b), freeAddr(b), freeAddr(b)
	host, port, _ := net.SplitHostPort(llamaAddr)
	llama := startProcess(b, exec.Command(cmp.Or(os.Getenv("FHSNODE_BENCH_LLAMA"), "llama-server"),
		append(llamaFlags, "--embedding", "--pooling", "mean", "--host", host, "--port", port, "-np", "1", "-c", "512", "--cache-ram", "0", "--log-disable")...))
	defer llama.kill()
	defer m.queueOn(addr, m.node("bootstrap"), "--protocol69", "--model", model, "--lead", "", "--space-of", "agent:loop").kill()
	eventually(b, "llama-server", func() bool {
		response, err := http.Get("http://" + llamaAddr + "/health")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	encoder, err := tokenizer.Load(model)
	if err != nil {
		b.Fatal(err)
	}
	type object = map[string]any
	var items []object
	for _, i := range rand.Perm(len(words))[:1000] {
		items = append(items, object{"key": words[i], "tokens": encoder.Encode(words[i])})
	}
	base := "http://" + addr + "/protocol69/"
	postJSON(b, base+"embed/offer", object{"batchId": "loop", "items": items}, new(struct{}))

	const warmUp, timed = 30, 250
	var started time.Time
	var inEngine time.Duration
	for i := range warmUp + timed {
		if i == warmUp {
			started, inEngine = time.Now(), 0
		}
		var claimed struct{ Work map[string]json.RawMessage }
		if postJSON(b, base+"work/claim", object{"agentId": "loop", "skills": []string{wire.Tool}}, &claimed); claimed.Work == nil {
			b.Fatalf("claim %d got no work", i)
		}
		var reply struct {
			Data []struct{ Embedding []float32 }
		}
		asked := time.Now()
		postJSON(b, "http://"+llamaAddr+"/v1/embeddings", object{"input": claimed.Work["tokens"]}, &reply)
		inEngine += time.Since(asked)
		v := space.Vector(reply.Data[0].Embedding)
		claimed.Work["projection"], _ = json.Marshal(object{"key": claimed.Work["key"], "dim": len(v), "embedB64": v})
		if status := postJSON(b, base+"work/ack", object{"ackKind": "legAck", "legAck": claimed.Work}, new(struct{})); status != http.StatusOK {
			b.Fatalf("ack %d got %d", i, status)
		}
	}
	took := time.Since(started)
	b.Logf("%v: %v a word, of which %v in llama-server", llamaFlags[:4], took/timed, inEngine/timed)
	return timed / took.Seconds()
}

// BenchmarkEmbedAMillionKeys gives the command's peak memory, and its time per key against that of a list a quarter as long.
// One layer of the tiny model keeps the engine out of the way.
func BenchmarkEmbedAMillionKeys(b *testing.B) {
	model, words := modeltest.TinyQwen2(b), embedtest.Words(1_250_000)
	for _, route := range []string{"swarm", "protocol69"} {
		b.Run(route, func(b *testing.B) {
			for b.Loop() {
				m := newMachine(b)
				flags := m.routeFlags(route, m.node("satellite", "--model", model, "--layer", "1"), model, "--layer", "1")
				quarter := m.timeEmbed(words[1_000_000:], flags...)
				whole := m.timeEmbed(words[:1_000_000], flags...)
				b.ReportMetric(whole.megabytes, "peak-MB")
				b.ReportMetric(1e6/whole.wall.Seconds(), "keys/s")
				b.ReportMetric(float64(whole.wall)/4/float64(quarter.wall), "x-time-per-key")
			}
		})
	}
}
