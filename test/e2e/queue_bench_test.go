//go:build linux

package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
)

// queueingEngine answers that many chats at once, each after a pause, and queues the rest as llama-server does.
// A question that ends in "at length" takes 8 s.
func queueingEngine(slots int, pause time.Duration) enginetest.Config {
	busy := make(chan struct{}, slots)
	return enginetest.Config{Slots: slots, Chat: func(reply *enginetest.Reply, request enginetest.Request) {
		busy <- struct{}{}
		wait := pause
		if strings.HasSuffix(request.Question(), "at length") {
			wait = 8 * time.Second
		}
		select {
		case <-time.After(wait):
		case <-reply.Context().Done():
		}
		<-busy
		enginetest.Say("Fine.")(reply, request)
	}}
}

// starPool is Stars in one swarm, each on a machine of its own.
type starPool struct {
	*testing.B
	stars []*process
}

func newStarPool(b *testing.B, engineURLs ...string) *starPool {
	pool := &starPool{B: b}
	for _, url := range engineURLs {
		args := []string{"--engine-url", url}
		if len(pool.stars) > 0 {
			args = append(args, "--bootstrap", pool.stars[0].addr())
		}
		pool.stars = append(pool.stars, newMachine(b).node("star", args...))
	}
	return pool
}

// gateway starts one that trusts those Stars, waits until it has heard from them, and returns its URL.
func (p *starPool) gateway(stars ...*process) string {
	args := []string{"--bootstrap", p.stars[0].addr()}
	for _, star := range stars {
		args = append(args, "--provider", star.did())
	}
	g := startOpenAIGateway(newMachine(p.B), args...)
	eventually(p.B, "every Star's advert", func() bool { return g.scrape()[`fhsnode_providers{role="star"}`] >= float64(len(p.stars)) })
	return g.httpURL()
}

// LiteLLM does not start without a key. The engine and the gateway ignore it.
var proxyKey = "sk-" + rand.Text()

var keepAliveClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

const shortAnswerTokens = 8

// postChat sends the turns of a conversation, which start with the user's, and reads the whole of a short answer.
func postChat(ctx context.Context, url string, turns ...string) error {
	return postLimitedChat(ctx, url, shortAnswerTokens, turns...)
}

func postLimitedChat(ctx context.Context, url string, maxTokens int, turns ...string) error {
	var messages []map[string]string
	for i, turn := range turns {
		messages = append(messages, map[string]string{"role": []string{"user", "assistant"}[i%2], "content": turn})
	}
	body, _ := json.Marshal(map[string]any{"model": "auto", "stream": true, "max_tokens": maxTokens, "messages": messages})
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, url+"/v1/chat/completions", bytes.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Authorization", "Bearer "+proxyKey)
	response, err := keepAliveClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && (!bytes.Contains(answer, []byte("[DONE]")) || bytes.Contains(answer, []byte(`"error"`))) {
		return fmt.Errorf("%s: %s", response.Status, answer)
	}
	return err
}

// burstOf sends that many different questions at once, all of which must be answered, and returns the seconds that they took.
func burstOf(b *testing.B, url string, count int) float64 { return unevenBurstOf(b, url, count, 0) }

// unevenBurstOf is burstOf with answers that are up to spread tokens shorter or longer than usual.
func unevenBurstOf(b *testing.B, url string, count, spread int) float64 {
	var asking sync.WaitGroup
	var failed atomic.Bool
	start := time.Now()
	for i := range count {
		asking.Go(func() {
			err := postLimitedChat(b.Context(), url, shortAnswerTokens-spread+i%(2*spread+1), fmt.Sprint("Question ", i, " at ", start.Nanosecond()))
			if err != nil && !failed.Swap(true) {
				b.Error(err)
			}
		})
	}
	asking.Wait()
	return time.Since(start).Seconds()
}

// keepAsking has each of that many clients ask again as soon as it has its answer, and returns the answers a second.
func keepAsking(b *testing.B, url string, clients int, span time.Duration) float64 {
	ctx, cancel := context.WithTimeout(b.Context(), span)
	defer cancel()
	var asked, answered atomic.Int64
	var asking sync.WaitGroup
	for range clients {
		asking.Go(func() {
			for ctx.Err() == nil {
				if err := postChat(ctx, url, fmt.Sprint("Question ", asked.Add(1))); err == nil {
					answered.Add(1)
				} else if ctx.Err() == nil {
					b.Error(err)
					return
				}
			}
		})
	}
	asking.Wait()
	return float64(answered.Load()) / span.Seconds()
}

// BenchmarkQueueBurst sends one burst straight to an engine, and one through a gateway and a Star.
//
// The even case has two outcomes on either side. Answers of one length keep the slots in step if the first two requests
// happen to land in one batch, and out of step if not. In step, two of these 18-token prompts make a batch of over 32,
// which llama.cpp hands to BLAS: in a build without AVX that takes less time than one prompt alone.
func BenchmarkQueueBurst(b *testing.B) {
	llamaServer := func(b *testing.B) string { return directLlamaServer(b, "-np", "2", "-c", "2048", "-t", "1") }
	for name, c := range map[string]struct {
		count, spread int
		engine        func(*testing.B) string
	}{
		"scripted-1000":          {1000, 0, func(b *testing.B) string { return enginetest.Start(b, queueingEngine(2, 20*time.Millisecond)).URL }},
		"llama-server-50-uneven": {50, 4, llamaServer},
		"llama-server-50-even":   {50, 0, llamaServer},
	} {
		b.Run(name, func(b *testing.B) {
			engine := c.engine(b)
			pool := newStarPool(b, engine)
			gateway := pool.gateway(pool.stars...)
			burstOf(b, gateway, 2)
			for b.Loop() {
				direct, through := unevenBurstOf(b, engine, c.count, c.spread), unevenBurstOf(b, gateway, c.count, c.spread)
				b.ReportMetric(direct, "engine-s")
				b.ReportMetric(1000*(through-direct)*2/float64(c.count), "added-ms/turn-of-a-slot")
				b.ReportMetric(100*through/direct, "%-of-engine-time")
			}
		})
	}
}

// BenchmarkQueueUnequalStars sends bursts to a Star that takes 0.25 s and one that takes 2.5 s, beginning with neither measured.
func BenchmarkQueueUnequalStars(b *testing.B) {
	const fast, slow, long = 250 * time.Millisecond, 2500 * time.Millisecond, 44
	pool := newStarPool(b, enginetest.Start(b, queueingEngine(1, fast)).URL, enginetest.Start(b, queueingEngine(1, slow)).URL)
	for b.Loop() {
		both := pool.gateway(pool.stars...)
		alone := burstOf(b, pool.gateway(pool.stars[0]), 12)
		b.ReportMetric(100*burstOf(b, both, 12)/alone, "first-%-of-fast-alone")
		b.ReportMetric(100*burstOf(b, both, 12)/alone, "next-%-of-fast-alone")
		b.ReportMetric(100*long/burstOf(b, both, long)/(1/fast.Seconds()+1/slow.Seconds()), "%-of-summed-rate")
	}
}

// BenchmarkQueueUnequalSlots sends 13 requests at once to Stars of 12 slots and of one.
func BenchmarkQueueUnequalSlots(b *testing.B) {
	const round = 500 * time.Millisecond
	pool := newStarPool(b, enginetest.Start(b, queueingEngine(12, round)).URL, enginetest.Start(b, queueingEngine(1, round)).URL)
	gateway := pool.gateway(pool.stars...)
	for b.Loop() {
		b.ReportMetric(max(burstOf(b, gateway, 13), burstOf(b, gateway, 13))/round.Seconds(), "rounds")
	}
}

// BenchmarkQueueFairness has three gateways share a Star. One has 500 clients, and the others have 4 each.
func BenchmarkQueueFairness(b *testing.B) {
	pool := newStarPool(b, enginetest.Start(b, queueingEngine(2, 40*time.Millisecond)).URL)
	gateways := []string{pool.gateway(pool.stars...), pool.gateway(pool.stars...), pool.gateway(pool.stars...)}
	for b.Loop() {
		rates := make([]float64, len(gateways))
		var asking sync.WaitGroup
		for i, clients := range []int{500, 4, 4} {
			asking.Go(func() { rates[i] = keepAsking(b, gateways[i], clients, 4*time.Second) })
		}
		asking.Wait()
		total := rates[0] + rates[1] + rates[2]
		b.ReportMetric(100*rates[0]/total, "flooder-%")
		b.ReportMetric(100*slices.Min(rates)/total, "least-%")
	}
}

// BenchmarkQueueShortTurn goes on with a conversation while its Star writes for 8 s for another gateway.
func BenchmarkQueueShortTurn(b *testing.B) {
	for b.Loop() {
		engines := []*enginetest.Engine{enginetest.Start(b, queueingEngine(1, 250*time.Millisecond)), enginetest.Start(b, queueingEngine(1, 250*time.Millisecond))}
		pool := newStarPool(b, engines[0].URL, engines[1].URL)
		gateway := pool.gateway(pool.stars...)
		if err := postChat(b.Context(), gateway, "Hello"); err != nil {
			b.Fatal(err)
		}
		own := slices.IndexFunc(engines, func(engine *enginetest.Engine) bool { return engine.Chats() == 1 })
		other := pool.gateway(pool.stars[own])
		ctx, cancel := context.WithCancel(b.Context())
		go func() { _ = postChat(ctx, other, "Answer at length") }()
		eventually(b, "the long answer", func() bool { return engines[own].Chats() == 2 })
		start := time.Now()
		if err := postChat(ctx, gateway, "Hello", "Fine.", "And now?"); err != nil {
			b.Error(err)
		}
		b.ReportMetric(time.Since(start).Seconds(), "s")
		cancel()
	}
}

// BenchmarkQueueEngineRestart asks while the only engine is away for 9 s.
func BenchmarkQueueEngineRestart(b *testing.B) {
	engine := enginetest.Start(b, queueingEngine(1, time.Millisecond))
	pool := newStarPool(b, engine.URL)
	gateway := pool.gateway(pool.stars...)
	for b.Loop() {
		engine.SetDown(true)
		time.AfterFunc(9*time.Second, func() { engine.SetDown(false) })
		b.ReportMetric(burstOf(b, gateway, 8), "s")
	}
}

// BenchmarkQueueEngineFreeze asks while one engine of two accepts connections and answers nothing.
func BenchmarkQueueEngineFreeze(b *testing.B) {
	for b.Loop() {
		var frozen atomic.Bool
		engine := enginetest.New(queueingEngine(2, 100*time.Millisecond))
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if frozen.Load() {
				<-b.Context().Done()
				return
			}
			engine.ServeHTTP(w, r)
		}))
		b.Cleanup(server.Close)
		pool := newStarPool(b, server.URL, enginetest.Start(b, queueingEngine(2, 100*time.Millisecond)).URL)
		gateway := pool.gateway(pool.stars...)
		burstOf(b, gateway, 8)
		frozen.Store(true)
		b.ReportMetric(burstOf(b, gateway, 8), "s")
	}
}

// BenchmarkQueueManyStars compares the requests a second of a lone Star with those of a swarm of 20, all on
// engines that take no time. It then uses one Star of the 20, and measures the CPU of the other 19.
func BenchmarkQueueManyStars(b *testing.B) {
	const span, clients = 2 * time.Second, 16
	engine := enginetest.Start(b, enginetest.Instant(8)).URL
	lone, many := newStarPool(b, engine), newStarPool(b, slices.Repeat([]string{engine}, 20)...)
	toLone, toAll, toOne := lone.gateway(lone.stars...), many.gateway(many.stars...), many.gateway(many.stars[0])
	othersCPU := func(do func()) (spent time.Duration) {
		for _, star := range many.stars[1:] {
			spent -= cpuTime(star)
		}
		do()
		for _, star := range many.stars[1:] {
			spent += cpuTime(star)
		}
		return spent
	}
	keepAsking(b, toAll, clients, span)
	for b.Loop() {
		var one, twenty, served float64
		for range 2 {
			one, twenty = one+keepAsking(b, toLone, clients, span)/2, twenty+keepAsking(b, toAll, clients, span)/2
		}
		idle := othersCPU(func() { time.Sleep(span) })
		busy := othersCPU(func() { served = keepAsking(b, toOne, clients, span) * span.Seconds() })
		b.ReportMetric(one, "one-star/s")
		b.ReportMetric(100*twenty/one, "twenty-stars-%")
		b.ReportMetric((busy-idle).Seconds()*1000/served, "bystanders-cpu-ms/request")
	}
}

// BenchmarkAddedTime asks one engine for a short streamed answer in turn directly, through a gateway and
// a Star, and through LiteLLM's proxy. FHSNODE_BENCH_LITELLM must name the litellm program.
func BenchmarkAddedTime(b *testing.B) {
	program := os.Getenv("FHSNODE_BENCH_LITELLM")
	if program == "" {
		b.Skip("set FHSNODE_BENCH_LITELLM")
	}
	engine, addr := enginetest.Start(b, enginetest.Instant(16)).URL, freeAddr(b)
	host, port, _ := net.SplitHostPort(addr)
	config := newMachine(b).write("litellm.yaml", `model_list: [{model_name: auto, litellm_params: {model: openai/scripted, api_key: none, api_base: "`+engine+`/v1"}}]`)
	proxy := exec.Command(program, "--config", config, "--host", host, "--port", port, "--telemetry", "False")
	proxy.Env = append(os.Environ(), "LITELLM_LOCAL_MODEL_COST_MAP=True", "LITELLM_LOG=ERROR", "LITELLM_MASTER_KEY="+proxyKey)
	litellm := startProcess(b, proxy)
	pool := newStarPool(b, engine)
	urls := []string{engine, pool.gateway(pool.stars...), "http://" + addr}
	eventually(b, "LiteLLM", func() bool { return litellm.hasExited() || postChat(b.Context(), urls[2], "Hi") == nil })
	times := make([][]time.Duration, len(urls))
	for b.Loop() {
		for round := range 12 {
			for i := range 10 * len(urls) { // Ten in a row, since LiteLLM goes on working after each answer.
				start := time.Now()
				if err := postChat(b.Context(), urls[i/10], fmt.Sprint("Question ", round, i)); err != nil {
					b.Fatal(err)
				}
				times[i/10] = append(times[i/10], time.Since(start))
			}
		}
	}
	ours, theirs := medianMillis(times[1])-medianMillis(times[0]), medianMillis(times[2])-medianMillis(times[0])
	b.ReportMetric(ours, "added-ms")
	b.ReportMetric(theirs, "litellm-added-ms")
	b.ReportMetric(theirs/ours, "x-litellm")
}
