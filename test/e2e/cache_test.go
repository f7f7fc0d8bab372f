package e2e

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

// cachingStar is a Star with the cache on, on a machine of its own.
type cachingStar struct {
	*machine
	*process
	args []string
}

func startCachingStar(t *testing.T, hub *process, args ...string) *cachingStar {
	s := &cachingStar{machine: newMachine(t), args: append([]string{"--cache", "--bootstrap", hub.addr()}, args...)}
	s.process = s.node("star", s.args...)
	return s
}

func (s *cachingStar) stats() (stats cachegossip.Stats) {
	s.decode(&stats, "cache", "stats", "--json")
	return stats
}

func (s *cachingStar) awaitEntries(count int) {
	s.machine.tb.Helper()
	eventually(s.machine.tb, "the cache's entries", func() bool { return s.stats().Monster196884.Entries == count })
}

func (s *cachingStar) ask(args ...string) (got answer) {
	s.machine.tb.Helper()
	s.decode(&got, slices.Concat([]string{"ask", "--json", "--provider", s.did()}, args)...)
	return got
}

func TestARealAnswerIsGeneratedOnceInTheMesh(t *testing.T) {
	needsModel(t)
	const question = "What is the capital of France? Answer in one sentence."
	model := modeltest.GGUF(t, modeltest.SmolLM2(t))
	hub := newMachine(t).node("bootstrap") // It has no cache, so it does not relay the topic.
	a := startCachingStar(t, hub, "--model", model)
	b := startCachingStar(t, hub, "--model", model, "--cache-trust", a.did())

	first := a.ask(question)
	if first.Cached || !strings.Contains(first.Content, "Paris") {
		t.Fatalf("%+v", first)
	}
	servesIt := func(name string, s *cachingStar) {
		t.Helper()
		s.awaitEntries(1)
		got := s.ask(question)
		t.Logf("%s: %+v", name, got)
		if !got.Cached || got.Content != first.Content || got.Producer != a.did() || got.Provider != s.did() || s.stats().Written != 0 {
			t.Errorf("%s did not serve the answer of %s", name, a.did())
		}
	}
	servesIt("a Star that was there", b)

	a.stop()
	late := startCachingStar(t, hub, "--model", model, "--cache-trust", a.did())
	servesIt("a Star that joined later", late)

	late.stop()
	b.stop()
	b.process = b.node("star", b.args...)
	servesIt("a Star that was restarted alone", b)

	if fresh := b.ask("--no-cache", question); fresh.Cached || fresh.Producer != b.did() {
		t.Errorf("with --no-cache: %+v", fresh)
	}
	if other := b.ask("--system", "Be brief.", question); other.Cached {
		t.Errorf("with another system prompt: %+v", other)
	}
	if report := b.machine.output("cache", "check"); !strings.HasPrefix(report, "ok: ") {
		t.Error(report)
	}
}

// lookUpCID finds an entry as a SkyMesh client would: by the tokens of its prompt.
func lookUpCID(t *testing.T, addr string, engine *enginetest.Engine, question string) string {
	decode := func(into any) func(*http.Response, error) {
		return func(response *http.Response, err error) {
			if err == nil {
				err = errors.Join(json.NewDecoder(response.Body).Decode(into), response.Body.Close())
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	var reply struct {
		Prompt, Tokens json.RawMessage
		Entry          struct{ CID string }
	}
	decode(&reply)(http.Post(engine.URL+"/apply-template", "application/json", strings.NewReader(`{"messages":[{"role":"user","content":"`+question+`"}]}`)))
	decode(&reply)(http.Post(engine.URL+"/tokenize", "application/json", strings.NewReader(`{"content":`+string(reply.Prompt)+`}`)))
	decode(&reply)(http.Get("http://" + addr + "/api/v1/cache/lookup?tokens=" + strings.Trim(string(reply.Tokens), "[]")))
	return reply.Entry.CID
}

func TestAnOperatorAdmitsForgetsAndRevokes(t *testing.T) {
	hub, addr := newMachine(t).node("bootstrap"), freeAddr(t)
	engineA := enginetest.Start(t, enginetest.Config{Chat: enginetest.Say("From A.")})
	engineB := enginetest.Start(t, enginetest.Config{Chat: enginetest.Say("From B.")})
	a := startCachingStar(t, hub, "--engine-url", engineA.URL, "--mesh", "home")
	b := startCachingStar(t, hub, "--engine-url", engineB.URL, "--mesh", "home", "--http", addr)
	for _, question := range []string{"One?", "Two?", "Three?"} {
		a.ask(question)
	}

	b.machine.output("cache", "admit", b.await(`fhsnode cache admit (did:key:\w+)`))
	b.awaitEntries(3)
	hit := b.ask("One?")
	if hit.Content != "From A." || hit.Producer != a.did() || engineB.Chats() != 0 {
		t.Errorf("%+v after %d generations", hit, engineB.Chats())
	}
	b.machine.output("cache", "forget", lookUpCID(t, addr, engineB, "One?"))
	if got := b.ask("One?"); got.Content != "From B." {
		t.Errorf("after forget: %+v", got)
	}

	b.machine.output("cache", "revoke", a.did())
	if table := b.machine.output("cache", "stats"); !strings.Contains(table, "not trusted") || !strings.Contains(table, "unadmitted") {
		t.Error(table)
	}
	b.kill()
	b.fails("no node is running with the cache on", "cache", "stats")
	b.process = b.node("star", append(b.args, "--cache-trust", a.did())...)
	if got := b.ask("Two?"); got.Content != "From B." {
		t.Errorf("after revoke and a crash: %+v", got)
	}
	b.fails("own DID", "cache", "revoke", b.did())
	b.fails("not the CID", "cache", "forget", "One?")
	for _, s := range []*cachingStar{a, b} {
		if log := s.log(); strings.Contains(log, "One?") || strings.Contains(log, "From A") {
			t.Errorf("a chat is in the log:\n%s", log)
		}
	}
}

func TestTheCacheIsOffUnlessAskedFor(t *testing.T) {
	for _, c := range []struct {
		env         string
		generations int
		stats       string
		putStatus   int
	}{
		{"FHSNODE_CACHE_ANY_MODEL=true", 2, `"optIn":false`, http.StatusServiceUnavailable},
		{"GLOBAL_CACHE_ENABLED=false", 2, `"optIn":false`, http.StatusServiceUnavailable},
		{"GLOBAL_CACHE_ENABLED=true", 1, `"optIn":true`, http.StatusForbidden},
	} {
		t.Run(c.env, func(t *testing.T) {
			m, engine, addr := newMachine(t), enginetest.Start(t, enginetest.Config{}), freeAddr(t)
			m.env = []string{c.env}
			m.node("star", "--engine-url", engine.URL, "--http", addr).await("serving HTTP")
			m.output("ask", "Q?")
			m.output("ask", "Q?")
			_, err := os.Stat(filepath.Join(m.dir, "fhsnode", "star", "cache"))
			if engine.Chats() != c.generations || (err == nil) != (c.generations == 1) {
				t.Errorf("%d generations; the cache's folder: %v", engine.Chats(), err)
			}

			routes := "http://" + addr + "/api/v1/cache/"
			expect := func(status int, part string) func(*http.Response, error) {
				return func(response *http.Response, err error) {
					if err != nil {
						t.Fatal(err)
					}
					defer response.Body.Close()
					if body, _ := io.ReadAll(response.Body); response.StatusCode != status || !strings.Contains(string(body), part) {
						t.Errorf("got %d %s, want %d with %s", response.StatusCode, body, status, part)
					}
				}
			}
			expect(http.StatusOK, c.stats)(http.Get(routes + "stats"))
			expect(http.StatusOK, `{"hit":false}`)(http.Get(routes + "lookup?tokens=1,2,3"))
			expect(c.putStatus, `"stored":false`)(http.Post(routes+"put", "application/json", strings.NewReader(`{"answerText":"unsigned"}`)))
		})
	}
}

func TestAnEmptyMeshNameDoesNotJoinThePublicMesh(t *testing.T) {
	m := newMachine(t)
	m.fails("--mesh is empty", "--type", "bootstrap", "--listen", "/ip4/127.0.0.1/tcp/0", "--cache", "--mesh", "")
	m.env = []string{"FHSNODE_MESH="}
	m.fails("--mesh is empty", "--type", "bootstrap", "--listen", "/ip4/127.0.0.1/tcp/0", "--cache")
}

func TestAStarWithADamagedStoreStillAnswers(t *testing.T) {
	m, engine := newMachine(t), enginetest.Start(t, enginetest.Config{})
	m.node("star", "--engine-url", engine.URL, "--cache").stop()
	stores, _ := filepath.Glob(filepath.Join(m.dir, "fhsnode", "star", "cache", "*.db"))
	if len(stores) != 1 || os.Truncate(stores[0], 100) != nil {
		t.Fatalf("stores: %q", stores)
	}
	m.node("star", "--engine-url", engine.URL, "--cache").await("running without the answer cache.*move the file away")
	m.doctor(nil, "warn cache it runs without the answer cache.*move the file away")
	if got := m.output("ask", "Q?"); got != "Hello, world." {
		t.Error(got)
	}
}

func TestAStarOnAFullDiskStillAnswers(t *testing.T) {
	m, engine := newMachine(t), enginetest.Start(t, enginetest.Config{})
	m.node("star", "--engine-url", engine.URL, "--cache").stop()
	m.prefix = []string{"sh", "-c", `ulimit -f 16 && exec "$@"`, "sh"} // Every write to the store now fails.
	star := m.node("star", "--engine-url", engine.URL, "--cache")
	m.output("ask", "Q?")
	star.await("the cache cannot write to disk")
	var got answer
	if m.decode(&got, "ask", "--json", "Q?"); !got.Cached || m.output("ask", "R?") != got.Content {
		t.Errorf("%+v", got)
	}
	if status := star.stop(); status != 0 {
		t.Errorf("it ended with status %d", status)
	}
}
