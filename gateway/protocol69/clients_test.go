package protocol69

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
	"github.com/fhsnode/fhsnode/fleet/job"
)

func runJob(t *testing.T, path string, source job.Source, words ...string) (job.Summary, error) {
	return job.Run(t.Context(), job.Config{Input: strings.NewReader(strings.Join(words, "\n")), Output: path, Source: source})
}

func through(gateway http.Handler) job.Source {
	return Dispatcher{Client: clientOf(gateway), Model: scriptedModel(), Name: "test"}.Fill
}

func mustHold(t *testing.T, path string, words ...string) {
	t.Helper()
	text, _ := os.ReadFile(path)
	var vectors map[string][]float32
	if err := json.Unmarshal(text, &vectors); err != nil || len(vectors) != len(words) {
		t.Fatalf("the output has %d keys, not %d: %v", len(vectors), len(words), err)
	}
	for _, word := range words {
		if !slices.Equal(vectors[word], truth(word)) {
			t.Fatalf("%s has a wrong vector", word)
		}
	}
}

func otherWeights() *embedtest.Engine {
	return &embedtest.Engine{Alter: func(item wire.Item, _ space.Vector) wire.Result {
		return wire.Result{Vector: truth("other " + embedtest.Text(item))}
	}}
}

func TestAllThreeLayers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, words, path := serve(t, Config{}), embedtest.Words(1500), filepath.Join(t.TempDir(), "ctxemb.json")
		engine := &embedtest.Engine{Alter: func(item wire.Item, v space.Vector) wire.Result {
			if item.Key == "bad" {
				return wire.Result{Err: errors.New("too long")}
			}
			return wire.Result{Vector: v}
		}}
		background(t, func(ctx context.Context) error { return simulatedAgent(s, "a", engine).Run(ctx) })
		if summary, err := runJob(t, path, through(s), append([]string{"bad"}, words...)...); err != nil || summary.Failed != 1 {
			t.Fatalf("got %+v, %v", summary, err)
		}
		mustHold(t, path, words...)

		other := serve(t, Config{Local: otherWeights().Embed})
		if _, err := runJob(t, path, through(other), "more"); err == nil || !strings.Contains(err.Error(), "its probes differ") {
			t.Errorf("a gateway of another space: %v", err)
		}
		if _, err := runJob(t, path, through(serve(t, Config{})), "more"); err == nil || !strings.Contains(err.Error(), "no Satellite") {
			t.Errorf("a gateway with no workers: %v", err)
		}
	})
}

func simulatedAgent(gateway http.Handler, id string, engine *embedtest.Engine) Agent {
	return Agent{Client: clientOf(gateway), ID: id, Engine: engine}
}

// stranger is a gateway with only what the contract gives: no probes, no extra fields, its own certificate.
type stranger struct {
	mu      sync.Mutex
	queue   []offerItem
	batchOf map[string]string
	filled  []projection
	claims  int
}

const strangeCertificate = `{"z":[1,2.50],"a":"x"}`

func (g *stranger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var body struct {
		offer[offerItem]
		ack
	}
	_ = json.NewDecoder(r.Body).Decode(&body)
	reply := object{"ok": true}
	switch r.URL.Path {
	case offerPath:
		for _, item := range body.Items {
			if g.batchOf[item.Key] == "" {
				g.batchOf[item.Key], g.queue = body.BatchID, append(g.queue, item)
			}
		}
	case claimPath:
		if reply = (object{"status": "idle", "work": nil}); len(g.queue) > 0 {
			reply = object{"status": "claimed", "work": object{"workKind": wire.Tool, "key": g.queue[0].Key, "tokens": g.queue[0].Tokens,
				"model": "scripted", "dim": embedtest.Dim, "certificate": json.RawMessage(strangeCertificate)}}
			g.queue, g.claims = g.queue[1:], g.claims+1
		}
	case ackPath:
		if reply = (object{"status": "accepted"}); string(body.LegAck.Certificate) == strangeCertificate {
			g.filled = append(g.filled, body.LegAck.Projection)
		}
	case resultPath:
		batch, total := r.FormValue("batchId"), 0
		for _, other := range g.batchOf {
			if other == batch {
				total++
			}
		}
		done := slices.DeleteFunc(slices.Clone(g.filled), func(p projection) bool { return g.batchOf[p.Key] != batch })
		since, _ := strconv.Atoi(r.FormValue("since"))
		reply = object{"results": done[since:min(since+7, len(done))], "done": len(done), "total": total}
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func TestAStrangersDatabaseGetsNoOtherSpace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := filepath.Join(t.TempDir(), "theirs.json")
		_, err := runJob(t, database, func(ctx context.Context, task job.Task) error { return task.Locally(ctx, new(embedtest.Engine).Embed) }, "cat")
		match, matchErr := job.ChoiceOf(database)
		if err = errors.Join(err, matchErr); err != nil {
			t.Fatal(err)
		}
		gateway := &stranger{batchOf: map[string]string{"taken": "another batch"}, queue: []offerItem{{"waiting", []int32{1}}}}
		unproved, wrong := simulatedAgent(gateway, "a", &embedtest.Engine{}), simulatedAgent(gateway, "a", otherWeights())
		wrong.Match, wrong.Station = &match, true
		for phrase, agent := range map[string]Agent{"Config.Match": unproved, "does not reproduce": wrong} {
			if err := agent.Run(t.Context()); err == nil || !strings.Contains(err.Error(), phrase) || gateway.claims != 0 {
				t.Errorf("got %v after %d claims, want %q", err, gateway.claims, phrase)
			}
		}

		matched, station := unproved, unproved
		matched.Match, station.Station = &match, true
		for i, agent := range []Agent{matched, station} {
			stop := background(t, agent.Run)
			path, words := filepath.Join(t.TempDir(), "out.json"), embedtest.Words(40)[20*i:20*i+20]
			if summary, err := runJob(t, path, through(gateway), append([]string{"taken"}, words...)...); err != nil || summary.Failed != 1 {
				t.Fatalf("got %+v, %v", summary, err)
			}
			mustHold(t, path, words...)
			stop()
		}
	})
}

func TestAMatchedAgentStopsWhenItsEngineChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gateway, swapAt := &stranger{batchOf: map[string]string{}}, time.Now().Add(2*time.Second)
		for _, word := range embedtest.Words(1000) {
			gateway.queue = append(gateway.queue, offerItem{word, embedtest.Tokens(word)})
		}
		agent := simulatedAgent(gateway, "a", &embedtest.Engine{Rate: 100, Alter: func(item wire.Item, v space.Vector) wire.Result {
			if time.Now().After(swapAt) {
				v = truth("other " + embedtest.Text(item))
			}
			return wire.Result{Vector: v}
		}})
		agent.Match = new(fleet.Choice{Known: &fleet.Samples{Items: []wire.Item{{Key: "cat", Text: "cat"}}, Vectors: []space.Vector{truth("cat")}}})
		if err := agent.Run(t.Context()); err == nil || len(gateway.filled) == 0 {
			t.Fatalf("got %v after %d acks", err, len(gateway.filled))
		}
		for _, p := range gateway.filled {
			if p.EmbedB64 != truth(p.Key).Base64() {
				t.Fatalf("%s got a vector of the new space", p.Key)
			}
		}
	})
}
