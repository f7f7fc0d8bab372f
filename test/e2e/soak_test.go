//go:build linux

package e2e

import (
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"golang.org/x/sys/unix"

	"github.com/fhsnode/fhsnode/internal/model"
)

var (
	soakFor  = flag.Duration("soak", 0, "how long TestSoak injects faults; it is skipped if zero")
	soakSeed = flag.Uint64("soak-seed", 1, "the seed of TestSoak's faults")
)

// soakNode is a node that can be killed and started again.
type soakNode struct {
	*process
	name    string
	machine *machine
	start   func(*machine) *process
	// samples are kept for the nodes that are never killed.
	samples map[string][]float64
}

func newSoakNode(t *testing.T, name string, start func(*machine) *process) *soakNode {
	m := newMachine(t)
	return &soakNode{process: start(m), name: name, machine: m, start: start, samples: make(map[string][]float64)}
}

// soakGauges may grow by a fifth, and by this much more, from the soak's second quarter to its last.
func soakGauges() map[string]float64 {
	return map[string]float64{"process_resident_memory_bytes": 4 << 20, "go_memstats_heap_alloc_bytes": 4 << 20, "go_goroutines": 5, "process_open_fds": 3}
}

// scrape returns the node's metrics by name and labels, or nil if it does not answer soon.
func (p *process) scrape() map[string]float64 {
	response, err := (&http.Client{Timeout: 10 * time.Second}).Get(p.httpURL() + "/metrics") //nolint:noctx // The client has a timeout.
	if err != nil {
		return nil
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body)
	metrics := make(map[string]float64)
	for _, match := range regexp.MustCompile(`(?m)^([^#\s]+) (\S+)$`).FindAllStringSubmatch(string(text), -1) {
		metrics[match[1]], _ = strconv.ParseFloat(match[2], 64)
	}
	return metrics
}

func (n *soakNode) checkFlat(t *testing.T) {
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	for _, gauge := range slices.Sorted(maps.Keys(soakGauges())) {
		values := n.samples[gauge]
		quarter := len(values) / 4
		if quarter == 0 {
			t.Fatalf("%s: only %d samples; soak for longer", n.name, len(values))
		}
		early, late := median(values[quarter:2*quarter]), median(values[3*quarter:])
		t.Logf("%-12s %-30s %10.0f early, %10.0f late, %10.0f at most (%d samples)", n.name, gauge, early, late, slices.Max(values), len(values))
		if late > 1.2*early+soakGauges()[gauge] {
			t.Errorf("%s: %s has grown", n.name, gauge)
		}
	}
}

// soakFaults each do harm for about that long, and then undo it.
func soakFaults(t *testing.T, random *rand.Rand, lasting, mortal []*soakNode, withEngine []*soakNode) map[string]func(time.Duration) {
	pick := func(nodes []*soakNode) *soakNode { return nodes[random.IntN(len(nodes))] }
	engine := func() *os.Process {
		servers := llamaServers(pick(withEngine).process)
		return servers[len(servers)-1]
	}
	freeze := func(victim *os.Process, length time.Duration) {
		_ = victim.Signal(syscall.SIGSTOP) // An engine may have been replaced meanwhile.
		time.Sleep(length)
		_ = victim.Signal(syscall.SIGCONT)
	}
	return map[string]func(time.Duration){
		"kill a node": func(length time.Duration) {
			victim := pick(mortal)
			victim.kill()
			time.Sleep(length / 2)
			began := time.Now()
			victim.process = victim.start(victim.machine)
			t.Logf("%s is back after %s", victim.name, time.Since(began).Round(time.Second))
		},
		"stop a node":    func(length time.Duration) { freeze(pick(slices.Concat(lasting, mortal)).cmd.Process, length) },
		"kill an engine": func(time.Duration) { _ = engine().Kill() },
		"stop an engine": func(length time.Duration) { freeze(engine(), length) },
		"fill the disk": func(length time.Duration) {
			for _, size := range []uint64{0, unix.RLIM_INFINITY} {
				for _, victim := range lasting {
					if err := unix.Prlimit(victim.cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil); err != nil {
						t.Errorf("%s: %v", victim.name, err)
					}
				}
				if size == 0 {
					time.Sleep(length)
				}
			}
		},
	}
}

// soakMission asks a question or embeds words, and returns how that went. Many are repeats, which the cache answers.
func soakMission(ctx context.Context, g *openAIGateway, number int) string {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	kind := "chat"
	var err error
	if number%2 == 0 {
		question := openAIQuestion(fmt.Sprintf("What is 1 + %d? Answer with one number.", number/2%100))
		question.MaxTokens = openai.Int(24)
		var answer *openai.ChatCompletion
		if answer, _, err = g.complete(ctx, number%4 == 0, question); err == nil && (len(answer.Choices) != 1 || answer.Choices[0].Message.Content == "" || answer.Choices[0].FinishReason == "") {
			return "chat WRONG"
		}
	} else {
		kind = "embed"
		input := openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: []string{"word", strconv.Itoa(number)}}
		var list *openai.CreateEmbeddingResponse
		if list, err = g.Embeddings.New(ctx, openai.EmbeddingNewParams{Model: model.ID(model.Demo), Input: input}); err == nil && (len(list.Data) != 2 || len(list.Data[1].Embedding) != 576) {
			return "embed WRONG"
		}
	}
	switch {
	case err == nil:
		return kind + " ok"
	case ctx.Err() != nil:
		return kind + " HUNG"
	}
	g.tb.Logf("%s %s: %.300s", time.Now().Format(time.TimeOnly), kind, strings.Join(strings.Fields(err.Error()), " "))
	return kind + " failed"
}

func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("give -soak 20m, or run make soak")
	}
	hub := newSoakNode(t, "bootstrap", func(m *machine) *process { return m.node("bootstrap", "--http", "0") })
	provider := func(name, role string, flags ...string) *soakNode {
		return newSoakNode(t, name, func(m *machine) *process {
			return m.node(role, append([]string{"--bootstrap", hub.addr(), "--http", "0", "--model", model.Demo}, flags...)...)
		})
	}
	starFlags := []string{"--cache", "--slots", "2", "--context", "512", "--llama-flags=--threads 1"}
	mortalStar := provider("star B", "star", starFlags...)
	star := provider("star A", "star", append(starFlags, "--cache-trust", mortalStar.did())...)
	satellite, mortalSatellite := provider("satellite A", "satellite"), provider("satellite B", "satellite", "--engine", "llama.cpp")
	var g *openAIGateway
	gateway := newSoakNode(t, "gateway", func(m *machine) *process {
		g = startOpenAIGateway(m, "--bootstrap", hub.addr())
		return g.process
	})
	lasting, mortal := []*soakNode{hub, star, satellite, gateway}, []*soakNode{mortalStar, mortalSatellite}

	// The gateway pins a vector space only once every Satellite has answered.
	eventually(t, "the first vectors", func() bool { return soakMission(t.Context(), g, 1) == "embed ok" })

	ctx, finish := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer finish()
	every := func(interval time.Duration, do func(int)) {
		running.Go(func() {
			for number := 0; ctx.Err() == nil; number++ {
				do(number)
				time.Sleep(interval)
			}
		})
	}
	var mu sync.Mutex
	outcomes := make(map[string]int)
	for kind := range 2 {
		every(2*time.Second, func(number int) {
			outcome := soakMission(t.Context(), g, 2*number+kind)
			mu.Lock()
			defer mu.Unlock()
			outcomes[outcome]++
		})
	}
	for _, n := range lasting {
		every(5*time.Second, func(int) {
			if metrics := n.scrape(); metrics != nil {
				for gauge := range soakGauges() {
					n.samples[gauge] = append(n.samples[gauge], metrics[gauge])
				}
			}
		})
	}

	awaitAll := func() {
		eventually(t, "all four providers to be back", func() bool {
			time.Sleep(time.Second)
			metrics := gateway.scrape()
			return metrics[`fhsnode_providers{role="star"}`] == 2 && metrics[`fhsnode_providers{role="satellite"}`] == 2
		})
	}
	random := rand.New(rand.NewPCG(*soakSeed, 0))
	faults, done := soakFaults(t, random, lasting, mortal, []*soakNode{star, mortalStar, mortalSatellite}), make(map[string]int)
	names := slices.Sorted(maps.Keys(faults))
	for start := time.Now(); time.Since(start) < *soakFor; time.Sleep(10 * time.Second) {
		awaitAll() // So that one provider of each kind is always left.
		// Some outlast a lease.
		name, length := names[random.IntN(len(names))], time.Duration(2+random.IntN(40))*time.Second
		t.Logf("%s %s (%s)", time.Now().Format(time.TimeOnly), name, length)
		faults[name](length)
		done[name]++
	}
	finish()
	running.Wait()
	t.Logf("faults: %v\nmissions: %v", done, outcomes)
	for _, kind := range []string{"chat", "embed"} {
		if outcomes[kind+" WRONG"]+outcomes[kind+" HUNG"] > 0 || outcomes[kind+" failed"]*10 >= outcomes[kind+" ok"] {
			t.Errorf("too many %s missions went wrong", kind)
		}
	}
	for _, n := range lasting {
		n.checkFlat(t)
	}

	awaitAll()
	for _, n := range []*soakNode{star, mortalStar} {
		t.Logf("%s: cache check: %s", n.name, n.machine.output("cache", "check"))
	}
	for _, n := range slices.Concat(mortal, lasting) {
		if status := n.stop(); status != 0 {
			t.Errorf("%s ended with status %d", n.name, status)
		}
		for _, server := range llamaServers(n.process) {
			awaitLlamaServerGone(t, server)
		}
	}
}
