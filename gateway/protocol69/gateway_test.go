package protocol69

import (
	"context"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
	"github.com/fhsnode/fhsnode/internal/backoff"
)

func isWord(key string) bool { return strings.HasPrefix(key, "w") }

func TestOfferClaimAckResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, words := serve(t, stationSpace()), embedtest.Words(1200)
		if s.claimAs("a") != nil {
			t.Error("an empty queue gave work")
		}
		if first, again := s.offerWords("one", words...), s.offerWords("one", words...); first != 1200 || again != 0 {
			t.Errorf("enqueued %d and then %d", first, again)
		}
		if _, reply := s.post(claimPath, object{"agentId": "browser", "skills": []string{"generate"}}); reply["status"] != "idle" {
			t.Errorf("an agent without the skill got %v", reply)
		}
		keys, _ := s.drain("a", truth, nil)
		if probes := len(space.Probes()); slices.IndexFunc(keys, isWord) != probes || len(keys) > 1200+probes+30 {
			t.Errorf("%d claims, starting with %q", len(keys), keys[:20])
		}
		s.mustHave("one", words...)
		if enqueued := s.offerWords("two", words[5]); enqueued != 0 {
			t.Errorf("a filled key was enqueued")
		}
		s.mustHave("two", words[5])
	})
}

func TestAFaultyAckLeavesTheLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, stationSpace())
		s.offerWords("b", "word")
		_, work := s.drain("a", truth, isWord)
		good := legFor(work, truth("word"))
		longer := maps.Clone(work["certificate"].(object))
		longer["more"] = true
		for _, c := range []struct {
			change object
			status int
		}{
			{object{"certificate": nil}, 403},
			{object{"certificate": longer}, 403},
			{object{"certificate": object{"kind": "antiqueue-control-plane", "issuer": "fhsnode", "version": "1"}}, 403},
			{object{"dispatchId": "other"}, 409},
			{object{"workflowId": "other"}, 400},
			{legFor(work, truth("word")[1:]), 400},
			{legFor(work, make(space.Vector, embedtest.Dim)), 400},
			{object{"projection": project("other", truth("word"))}, 400},
			{nil, 200},
			{legFor(work, truth("a repeat changes nothing")), 200},
		} {
			leg := maps.Clone(good)
			if maps.Copy(leg, c.change); s.ackLeg(leg) != c.status {
				t.Errorf("%.200v: got %d, want %d", c.change, s.ackLeg(leg), c.status)
			}
		}
		// The agent goes home without doing the spot check.
		time.Sleep(2 * awayAfter)
		s.mustHave("b", "word")
	})
}

func TestTheQueueOutlastsAFailedDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, words := serve(t, stationSpace()), embedtest.Words(50)
		s.offerWords("b", words...)
		_, held := s.drain("a", truth, func(key string) bool { return key == words[20] })
		_ = s.queue.Load().ledger.Close() // Every write now fails.
		if status := s.ackLeg(legFor(held, truth(words[20]))); status != http.StatusServiceUnavailable {
			t.Errorf("an ack that was not stored got %d", status)
		}
		time.Sleep(reopenAfter + time.Second)
		if keys, _ := s.drain("a", truth, nil); len(keys) > len(space.Probes())+30+10 {
			t.Errorf("%d claims for the 30 keys that were left", len(keys))
		}
		s.mustHave("b", words...)
	})
}

func TestALeaseLapses(t *testing.T) {
	for _, next := range []string{"same", "other"} {
		synctest.Test(t, func(t *testing.T) {
			s := serve(t, stationSpace())
			s.offerWords("b", "word")
			_, held := s.drain("same", truth, isWord)
			time.Sleep(61 * time.Second)
			if status := s.ackLeg(legFor(held, truth("late"))); status != http.StatusConflict {
				t.Errorf("a late ack got %d", status)
			}
			s.drain(next, truth, nil)
			s.mustHave("b", "word")
		})
	}
}

func TestAKeyThatAgentsLetLapseHoldsUpNoOther(t *testing.T) {
	for _, agents := range [][]string{{"a"}, {"a", "b"}} {
		synctest.Test(t, func(t *testing.T) {
			s, words := serve(t, stationSpace()), embedtest.Words(1500)
			s.offerWords("b", append([]string{"bad"}, words...)...)
			for _, agent := range agents {
				background(t, func(ctx context.Context) error {
					for backoff.Sleep(ctx, 5*time.Millisecond) {
						if work := s.claimAs(agent); work == nil {
							backoff.Sleep(ctx, time.Second)
						} else if work["key"] != "bad" {
							s.ackLeg(legFor(work, truth(textOf(work))))
						}
					}
					return nil
				})
			}
			time.Sleep(30 * time.Second)
			if _, progress := s.results("b"); progress != "1500/1501" {
				t.Errorf("%d agents are at %s before the lease has lapsed", len(agents), progress)
			}
			time.Sleep(170 * time.Second)
			if _, page := s.request(http.MethodGet, resultPath+"?batchId=b&since=1500", ""); page["failed"] != 1.0 || page["errors"] == nil {
				t.Errorf("%d agents: %.300v", len(agents), page)
			}
		})
	}
}

func TestAnAgentThatRestsBetweenClaimsStillCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, words := serve(t, stationSpace()), embedtest.Words(5)
		s.offerWords("b", words...)
		for range 30 {
			if work := s.claimAs("slow"); work != nil {
				s.ackLeg(legFor(work, truth(textOf(work))))
			}
			time.Sleep(5 * time.Second)
		}
		s.mustHave("b", words...)
	})
}

func TestTheQueueSurvivesAKill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, words := serve(t, stationSpace()), embedtest.Words(1000)
		s.offerWords("b", words...)
		acked, _ := s.drain("a", truth, func(key string) bool { return key == words[900] })
		seen, _ := s.results("b")

		s = s.afterKill()
		again, _ := s.drain("a", truth, nil)
		s.mustHave("b", words...)
		if all, _ := s.results("b"); !slices.Equal(all[:len(seen)], seen) || len(acked)+len(again) > 1000+2*len(space.Probes())+30 {
			t.Errorf("%d and then %d claims, or the first %d results changed their order", len(acked), len(again), len(seen))
		}
	})
}

func TestAFlippedBitCostsTheQueueNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, words := serve(t, stationSpace()), embedtest.Words(1000)
		s.offerWords("b", words...)
		path := filepath.Join(s.config.Dir, "journal")
		journal, _ := os.ReadFile(path)
		journal[600] ^= 4
		if err := os.WriteFile(path, journal, 0o600); err != nil {
			t.Fatal(err)
		}
		s = s.afterKill()
		s.drain("a", truth, nil)
		s.mustHave("b", words...)
	})
}

func TestOnlyAgentsOfTheSpaceCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The queue's own Satellite is so slow that the agents could do everything.
		s, words := serve(t, Config{Local: (&embedtest.Engine{Rate: 10}).Embed}), embedtest.Words(600)
		s.offerWords("b", words...)
		keys, _ := s.drain("other", func(text string) space.Vector { return truth("other " + text) }, nil)
		time.Sleep(3 * time.Second)
		_, reply := s.post(claimPath, object{"agentId": "other", "skills": []string{"runHiddenEmbed"}})
		if reason, _ := reply["reason"].(string); slices.ContainsFunc(keys, isWord) || reason == "" {
			t.Errorf("an agent of another space got %q and %v", keys, reply)
		}
		noise, _ := s.drain("noisy", func(text string) space.Vector {
			if isWord(text) && text != "water" {
				return embedtest.Noise(embedtest.Dim)
			}
			return truth(text)
		}, nil)
		for range 20 {
			s.results("b")
			s.drain("right", truth, nil)
			time.Sleep(time.Second)
		}
		if s.mustHave("b", words...); !slices.ContainsFunc(noise, isWord) || s.queue.Load().ledger.Work("agent:right").Made == 0 {
			t.Errorf("the liar did %d claims; work: %+v", len(noise), s.queue.Load().ledger.Works())
		}
	})
}

func TestAnAgentDoesNotSetTheSpaceUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, Config{})
		s.offerWords("b", "word")
		s.drain("a", truth, nil)
		_, page := s.request(http.MethodGet, resultPath+"?batchId=b", "")
		if problem, _ := page["problem"].(string); page["done"] != 0.0 || !strings.Contains(problem, `the lead is set to ""`) {
			t.Errorf("got %v", page)
		}
	})
}

func TestBadRequests(t *testing.T) {
	s := serve(t, Config{MaxKeys: 6})
	for _, c := range []struct {
		path, body string
		status     int
	}{
		{offerPath, `{`, 400},
		{offerPath, `{"items":[]}`, 400},
		{offerPath, `{"batchId":"b"}`, 400},
		{offerPath, `{"batchId":"b","items":[],"model":"qwen2.5-0.5b"}`, 400},
		{offerPath, `{"batchId":"b","items":[],"dim":896}`, 400},
		{offerPath, `{"batchId":"b","items":[1,2,3,4,5,6,7]}`, 507},
		{claimPath, `{"agentId":"\u001b[2J"}`, 400},
		{claimPath, `{"agentId":"` + strings.Repeat("a", maxClaimBytes), 413},
		{ackPath, `{"ackKind":"other"}`, 400},
	} {
		if status, reply := s.request(http.MethodPost, c.path, c.body); status != c.status || reply["ok"] != false || reply["error"] == nil {
			t.Errorf("%.70s: got %d %v", c.body, status, reply)
		}
	}
	if status, _ := s.request(http.MethodGet, resultPath+"?batchId=b&since=-1", ""); status != 400 {
		t.Errorf("a negative since got %d", status)
	}
	_, reply := s.request(http.MethodPost, offerPath,
		`{"batchId":"b","items":[{"key":"a","tokens":[1]},{"key":"a","tokens":[2]},{"key":"n","tokens":[null]},{"key":"m","tokens":[-1]},{"tokens":[1]}]}`)
	if reply["enqueued"] != 1.0 || len(reply["errors"].([]any)) != 4 {
		t.Errorf("one good item of five: %v", reply)
	}
}

func FuzzRoutes(f *testing.F) {
	f.Add(`{"batchId":"b","items":[{"key":"a","tokens":[1]}]}`)
	f.Add(`{"agentId":"a","space":{"dim":-1}}`)
	f.Add(`{"ackKind":"legAck","legAck":{"certificate":` + certificate + `}}`)
	f.Fuzz(func(t *testing.T, body string) {
		synctest.Test(t, func(t *testing.T) {
			s := serve(t, Config{})
			for _, path := range []string{offerPath, claimPath, ackPath} {
				if status, reply := s.request(http.MethodPost, path, body); status == http.StatusServiceUnavailable || reply == nil {
					t.Errorf("%s: %d %v", path, status, reply)
				}
			}
		})
	})
}
