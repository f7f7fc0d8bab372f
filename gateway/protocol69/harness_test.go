package protocol69

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
)

func scriptedModel() Model {
	return Model{ID: "scripted", Load: func(context.Context) (func(string) []int32, int, error) { return embedtest.Tokens, embedtest.Dim, nil }}
}

// background runs a task until stop is called or the test ends.
func background(t *testing.T, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// site is a running gateway that tests reach as a client in another language would.
type site struct {
	*Gateway
	t *testing.T
}

func serve(t *testing.T, config Config) site {
	t.Helper()
	if config.Model = scriptedModel(); config.Dir == "" {
		config.Dir = t.TempDir()
	}
	g, err := Open(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = g.Close() })
	background(t, g.Run)
	return site{g, t}
}

// stationSpace lets an agent that says nothing of itself set the space.
func stationSpace() Config { return Config{Choice: fleet.Choice{Want: space.Want{Lead: new("")}}} }

// afterKill starts another gateway on what this one has on disk now.
func (s site) afterKill() site {
	config := s.config
	config.Dir = s.t.TempDir()
	journal, err := os.ReadFile(filepath.Join(s.config.Dir, "journal"))
	if err == nil {
		err = os.WriteFile(filepath.Join(config.Dir, "journal"), journal, 0o600)
	}
	if err != nil {
		s.t.Fatal(err)
	}
	return serve(s.t, config)
}

type object = map[string]any

func (s site) request(method, path, body string) (status int, reply object) {
	recorder := httptest.NewRecorder()
	s.ServeHTTP(recorder, httptest.NewRequestWithContext(s.t.Context(), method, path, strings.NewReader(body)))
	_ = json.Unmarshal(recorder.Body.Bytes(), &reply)
	return recorder.Code, reply
}

func (s site) post(path string, body object) (int, object) {
	text, _ := json.Marshal(body)
	return s.request(http.MethodPost, path, string(text))
}

func (s site) offerWords(batch string, words ...string) (enqueued int) {
	s.t.Helper()
	var items []object
	for _, word := range words {
		items = append(items, object{"key": word, "tokens": embedtest.Tokens(word)})
	}
	status, reply := s.post("/protocol69/embed/offer", object{"batchId": batch, "items": items, "model": "scripted", "dim": embedtest.Dim})
	if status != http.StatusOK || reply["ok"] != true || reply["batchId"] != batch {
		s.t.Fatalf("offer: %d %v", status, reply)
	}
	return int(reply["enqueued"].(float64))
}

// claimAs returns the work, or nil.
func (s site) claimAs(agent string) object {
	s.t.Helper()
	_, reply := s.post("/protocol69/work/claim", object{"agentId": agent, "skills": []string{"runHiddenEmbed"}})
	work, _ := reply["work"].(object)
	if _, present := reply["work"]; !present || reply["status"] != map[bool]string{true: "idle", false: "claimed"}[work == nil] {
		s.t.Fatalf("claim: %v", reply)
	}
	return work
}

func textOf(work object) (text string) {
	for _, token := range work["tokens"].([]any) {
		text += string(rune(token.(float64)))
	}
	return text
}

func truth(text string) space.Vector { return embedtest.Vector(text, embedtest.Dim) }

func legFor(work object, v space.Vector) object {
	leg := object{"resultHash": "test:0", "provenance": "test:0", "projection": object{"key": work["key"], "dim": len(v), "embedB64": v.Base64()}}
	for _, field := range []string{"certificate", "workflowId", "legId", "dispatchId", "cacheKey", "workKind"} {
		leg[field] = work[field]
	}
	return leg
}

func (s site) ackLeg(leg object) int {
	status, _ := s.post("/protocol69/work/ack", object{"ackKind": "legAck", "legAck": leg})
	return status
}

// drain claims and acks until the gateway is idle, or hands out work that until accepts, which it returns unacked.
func (s site) drain(agent string, embed func(string) space.Vector, until func(key string) bool) (keys []string, held object) {
	s.t.Helper()
	for work := s.claimAs(agent); work != nil; work = s.claimAs(agent) {
		key := work["key"].(string)
		if until != nil && until(key) {
			return keys, work
		}
		if status := s.ackLeg(legFor(work, embed(textOf(work)))); status != http.StatusOK {
			s.t.Fatalf("ack: %d", status)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// results pages through a batch by count, checks each vector, and returns the keys with "done/total".
func (s site) results(batch string) (keys []string, progress string) {
	s.t.Helper()
	for {
		_, page := s.request(http.MethodGet, fmt.Sprintf("/protocol69/embed/result?batchId=%s&since=%d", batch, len(keys)), "")
		results := page["results"].([]any)
		if len(results) == 0 {
			return keys, fmt.Sprint(page["done"], "/", page["total"])
		}
		for _, result := range results {
			row := result.(object)
			if keys = append(keys, row["key"].(string)); row["embedB64"] != truth(row["key"].(string)).Base64() || row["dim"] != float64(embedtest.Dim) {
				s.t.Fatalf("%s has a wrong vector", row["key"])
			}
		}
	}
}

func (s site) mustHave(batch string, words ...string) {
	s.t.Helper()
	keys, progress := s.results(batch)
	if slices.Sort(keys); !slices.Equal(keys, words) || progress != fmt.Sprint(len(words), "/", len(words)) {
		s.t.Fatalf("batch %s is at %s with %d keys", batch, progress, len(keys))
	}
}

// inMemory is a transport for simulated time, in which a request takes a millisecond.
type inMemory struct{ http.Handler }

func (h inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	time.Sleep(time.Millisecond)
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return recorder.Result(), nil
}

func clientOf(handler http.Handler) *Client {
	client, _ := NewClient("http://gateway.test/", "")
	client.http.Transport = inMemory{handler}
	return client
}
