//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

// directLlamaServer runs the demo model, on the build that FHSNODE_BENCH_LLAMA names if it is set.
func directLlamaServer(b *testing.B, flags ...string) (url string) {
	addr := freeAddr(b)
	host, port, _ := net.SplitHostPort(addr)
	flags = append(flags, "-m", modeltest.GGUF(b, modeltest.SmolLM2(b)), "--host", host, "--port", port, "--cache-ram", "0", "--log-disable")
	startProcess(b, exec.Command(cmp.Or(os.Getenv("FHSNODE_BENCH_LLAMA"), "llama-server"), flags...))
	eventually(b, "llama-server", func() bool {
		response, err := http.Get("http://" + addr + "/health")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	return "http://" + addr
}

func timedPost(b *testing.B, url string, request map[string]any) (body io.ReadCloser, sent time.Time) {
	text, _ := json.Marshal(request)
	sent = time.Now()
	response, err := http.Post(url, "application/json", bytes.NewReader(text))
	if err != nil {
		b.Fatal(err)
	}
	if response.StatusCode != http.StatusOK {
		text, _ = io.ReadAll(response.Body)
		b.Fatalf("%s: %s", response.Status, text)
	}
	return response.Body, sent
}

// streamTimes are a side's times to the first text, and from there to the last.
type streamTimes struct{ first, rest []time.Duration }

func (s *streamTimes) add(b *testing.B, url, prompt string, tokens int) (text string) {
	body, sent := timedPost(b, url+"/v1/chat/completions", map[string]any{
		"stream": true, "temperature": 0, "max_tokens": tokens, "messages": []map[string]string{{"role": "user", "content": prompt}},
	})
	defer body.Close()
	var first, last time.Time
	for lines := bufio.NewScanner(body); lines.Scan(); {
		var chunk struct {
			Choices []struct{ Delta struct{ Content string } }
		}
		if json.Unmarshal(bytes.TrimPrefix(lines.Bytes(), []byte("data: ")), &chunk) == nil && len(chunk.Choices) > 0 && chunk.Choices[0].Delta.Content != "" {
			last = time.Now()
			first, text = cmp.Or(first, last), text+chunk.Choices[0].Delta.Content
		}
	}
	s.first, s.rest = append(s.first, first.Sub(sent)), append(s.rest, last.Sub(first))
	return text
}

// pairedShare is the median of direct over through, in per cent, and half the width of its 95% interval.
// Each pair ran back to back, so the machine's drift cancels.
func pairedShare(direct, through []time.Duration) (share, margin float64) {
	shares := make([]float64, len(direct))
	for i := range shares {
		shares[i] = 100 * direct[i].Seconds() / through[i].Seconds()
	}
	slices.Sort(shares)
	middle, reach := len(shares)/2, int(math.Ceil(math.Sqrt(float64(len(shares)))))
	return shares[middle], (shares[middle+reach] - shares[middle-reach]) / 2
}

// BenchmarkGatewayChat asks one engine in turn directly, and through a gateway, an auction and a Star on the same cores.
// The engine has the prompt cached, so that reading it does not drown the difference.
func BenchmarkGatewayChat(b *testing.B) {
	const pairs = 45
	const story = "Tell a long story about a lighthouse."
	instant := func(b *testing.B) string { return enginetest.Start(b, enginetest.Instant(64)).URL }
	llama := func(flags ...string) func(*testing.B) string {
		return func(b *testing.B) string { return directLlamaServer(b, append(flags, "-np", "1", "-c", "2048")...) }
	}
	for _, c := range []struct {
		name, prompt string
		engine       func(*testing.B) string
		tokens       int
	}{
		{"first-token/instant", story, instant, 1},
		{"first-token/instant-100kB-prompt", strings.Repeat("word ", 20_000), instant, 1},
		{"first-token/llama", story, llama(), 1},
		{"first-token/llama-1000-token-prompt", strings.Repeat("The lamp is lit. ", 200) + "\n\nWhat is the capital of France?", llama(), 1},
		{"stream/llama-all-cores", story, llama(), 64},
		{"stream/llama-one-thread", story, llama("-t", "1"), 64},
	} {
		b.Run(c.name, func(b *testing.B) {
			m, engine := newMachine(b), c.engine(b)
			star, g := m.node("star", "--engine-url", engine), startOpenAIGateway(m)
			gateway, idle := g.httpURL(), residentMegabytes(g.process)
			new(streamTimes).add(b, gateway, c.prompt, 1)
			var direct, through streamTimes
			before := cpuTime(star) + cpuTime(g.process)
			for b.Loop() {
				for range pairs {
					if want, got := direct.add(b, engine, c.prompt, c.tokens), through.add(b, gateway, c.prompt, c.tokens); got != want || got == "" {
						b.Fatalf("the engine says %q, and the gateway %q", want, got)
					}
				}
			}
			b.ReportMetric(0, "ns/op")
			if c.tokens == 1 {
				b.ReportMetric(idle, "idle-MB")
				b.ReportMetric(medianMillis(direct.first), "direct-ms")
				b.ReportMetric(medianMillis(through.first)-medianMillis(direct.first), "added-ms")
			} else {
				spent := cpuTime(star) + cpuTime(g.process) - before
				b.ReportMetric(spent.Seconds()*1000/float64(len(through.rest)*c.tokens), "cpu-ms/token")
				b.ReportMetric(medianMillis(direct.rest), "direct-ms")
				share, margin := pairedShare(direct.rest, through.rest)
				b.ReportMetric(share, "%-of-engine-rate")
				b.ReportMetric(margin, "±%")
			}
		})
	}
}

// BenchmarkGatewayEmbeddings sends the same new inputs in turn to llama-server's own /v1/embeddings, and through a
// gateway to a Satellite on the built-in engine.
func BenchmarkGatewayEmbeddings(b *testing.B) {
	m, words := newMachine(b), dictionary(b)
	m.node("satellite", "--model", model.Demo)
	gateway := startOpenAIGateway(m).httpURL()
	llama := directLlamaServer(b, "--embeddings", "--pooling", "mean", "-np", "64", "-kvu", "-c", "1024")
	embed := func(b *testing.B, url string, input []string) time.Duration {
		body, sent := timedPost(b, url+"/v1/embeddings", map[string]any{"model": model.ID(model.Demo), "input": input, "encoding_format": "base64"})
		defer body.Close()
		if _, err := io.Copy(io.Discard, body); err != nil {
			b.Fatal(err)
		}
		return time.Since(sent)
	}
	embed(b, gateway, words[:1])
	embed(b, llama, words[:1])
	for _, c := range []struct{ inputs, wordsEach int }{{1, 1}, {1, 12}, {16, 60}, {1024, 1}} {
		b.Run(fmt.Sprintf("%d-inputs-of-%d-words", c.inputs, c.wordsEach), func(b *testing.B) {
			var direct, through []time.Duration
			for b.Loop() {
				input := make([]string, c.inputs)
				for i := range input {
					for range c.wordsEach {
						input[i] = strings.TrimSpace(input[i] + " " + words[rand.IntN(len(words))])
					}
				}
				direct, through = append(direct, embed(b, llama, input)), append(through, embed(b, gateway, input))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(medianMillis(through), "ms")
			b.ReportMetric(medianMillis(direct)/medianMillis(through), "x-llama-server")
		})
	}
}

// BenchmarkCachedAnswer has a real engine write an answer, and asks for the same one from a Star's cache by HTTP and by the command line.
func BenchmarkCachedAnswer(b *testing.B) {
	const question = "What is the capital of France? Answer in one sentence."
	m, engine := newMachine(b), directLlamaServer(b, "-np", "1", "-c", "2048")
	m.node("star", "--engine-url", engine, "--cache")
	gateway := startOpenAIGateway(m).httpURL()
	eventually(b, "the answer to be cached", func() bool { return strings.Contains(m.output("ask", "--json", question), `"cached":true`) })
	ask := func(url string) {
		body, _ := timedPost(b, url+"/v1/chat/completions", map[string]any{"temperature": 0, "messages": []map[string]string{{"role": "user", "content": question}}})
		defer body.Close()
		if text, _ := io.ReadAll(body); !bytes.Contains(text, []byte("Paris")) {
			b.Fatalf("%s", text)
		}
	}
	var generated, overHTTP, byCommand []time.Duration
	timed := func(into *[]time.Duration, work func()) {
		began := time.Now()
		work()
		*into = append(*into, time.Since(began))
	}
	for b.Loop() {
		for range 9 {
			timed(&generated, func() { ask(engine) })
			timed(&byCommand, func() { m.output("ask", question) })
			timed(&overHTTP, func() { ask(gateway) })
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianMillis(generated), "engine-ms")
	b.ReportMetric(medianMillis(overHTTP), "http-ms")
	b.ReportMetric(medianMillis(byCommand), "command-ms")
}
