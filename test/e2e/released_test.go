package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// The DIDs in testdata/released.
const (
	releasedGateway  = "did:key:z6Mkez7NPvzJVsM3RNDqbBMWkLXhTiCYuCdaaaqc5L7Lteps"
	releasedStar     = "did:key:z6MktSMjJg9JAZcfYPJvUACK6LSa19bUPLJLzhX73uphTYHv"
	releasedAdmitted = "did:key:z6MkiYFaLqV8aDHiyR7osznZRtTGNFFj9rvC7haYGSA64UpU"
	releasedRevoked  = "did:key:z6MkmkFzsC2wkn3tQVRP3qjrkHGcfv6AGYGsR2cmW4hkh3jz"
)

// releasedMachine holds a copy of what the first release stored.
func releasedMachine(t *testing.T) *machine {
	t.Helper()
	m := newMachine(t)
	if err := os.CopyFS(m.dir, os.DirFS("testdata/released")); err != nil {
		t.Fatal(err)
	}
	return m
}

func (m *machine) read(name string) []byte {
	m.tb.Helper()
	content, err := os.ReadFile(filepath.Join(m.dir, name))
	if err != nil {
		m.tb.Fatal(err)
	}
	return content
}

func TestReleasedOutputsKeepTheirRowsAndTheirSpace(t *testing.T) {
	m, model := releasedMachine(t), modeltest.TinyQwen2(t)
	words := m.writeList("words.txt", []string{"cat", "dog", "café", "window", "photograph"})
	const npyRows = 4 * 128 * 4
	for name, rowsOf := range map[string]func([]byte) []byte{
		"out.json":  func(file []byte) []byte { return bytes.TrimRight(file, "}\n") },
		"out.jsonl": func(file []byte) []byte { return file },
		"out.npy":   func(file []byte) []byte { return file[len(file)-npyRows:] },
	} {
		rows := rowsOf(m.read(name))
		m.fails("space", "embed", words, "-o", name, "--local", "--model", model, "--layer", "1")
		ended := m.run("embed", words, "-o", name, "--local", "--model", model)
		if ended.status != 0 || !regexp.MustCompile(`\b1 keys? added.*\b4 were there already`).MatchString(ended.stderr) {
			t.Errorf("%s: %+v", name, ended)
		}
		if !bytes.Contains(m.read(name), rows) {
			t.Errorf("the old rows of %s have changed", name)
		}
	}
	if keys := string(m.read("out.keys.txt")); keys != "cat\ndog\ncafé\nwindow\nphotograph\n" {
		t.Errorf("the matrix has the keys %q", keys)
	}
}

func TestAReleasedJournalIsResumed(t *testing.T) {
	m, model := releasedMachine(t), modeltest.TinyQwen2(t)
	ended := m.run("embed", "unfinished.txt", "-o", "unfinished.jsonl", "--local", "--model", model)
	if ended.status != 0 || !strings.Contains(ended.stderr, "150 keys added (79 from an earlier run)") {
		t.Fatalf("%+v", ended)
	}
	m.output("embed", "unfinished.txt", "-o", "fresh.jsonl", "--local", "--model", model, "--layer", "2")
	sameRow := func(a, b embedded) bool { return a.Key == b.Key && space.Cosine(a.Vector, b.Vector) > 0.99 }
	if !slices.EqualFunc(m.vectors("unfinished.jsonl"), m.vectors("fresh.jsonl"), sameRow) {
		t.Error("the resumed output differs from a fresh one")
	}
}

type batchResult struct {
	Results     []embedded
	Done, Total int
}

func resultOfBatch(t *testing.T, url, batch string) (result batchResult) {
	t.Helper()
	response, err := http.Get(url + "/protocol69/embed/result?batchId=" + batch)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); json.Unmarshal(text, &result) != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("the batch %s: %d %s", batch, response.StatusCode, text)
	}
	return result
}

func TestAReleasedGatewayKeepsItsKeyPeersQueueAndSpace(t *testing.T) {
	m, elsewhere, model := releasedMachine(t), releasedMachine(t), modeltest.TinyQwen2(t)
	satellite := elsewhere.node("satellite", "--model", model, "--layer", "2")

	// Only the ports and the date change, since the old ones may be taken or too long ago.
	satelliteAddr, _, _ := strings.Cut(satellite.addr(), "/p2p/")
	deadBootstrap := "/ip4/" + strings.Replace(freeAddr(t), ":", "/tcp/", 1) + "/ws"
	m.write("fhsnode/gateway/peers.json", strings.NewReplacer(
		"/ip4/127.0.0.1/tcp/47101/ws", deadBootstrap, "/ip4/127.0.0.1/tcp/47102/ws", satelliteAddr,
		"2027-01-02T15:03:15", time.Now().UTC().Format("2006-01-02T15:04:05"),
	).Replace(string(m.read("fhsnode/gateway/peers.json"))))

	// A Satellite of the default space would be chosen if the pin were lost.
	other := newMachine(t).node("satellite", "--model", model, "--bootstrap", satellite.addr())
	gateway := m.start("gateway", "--http", "127.0.0.1:0", "--protocol69", "--model", model, "--bootstrap", deadBootstrap,
		"--provider", satellite.did(), "--provider", other.did())
	url := gateway.await(`url=(\S+)`)
	if gateway.did() != releasedGateway {
		t.Errorf("the gateway is now %s", gateway.did())
	}

	var before batchResult
	if err := json.Unmarshal(m.read("batch-done.json"), &before); err != nil {
		t.Fatal(err)
	}
	sameRow := func(a, b embedded) bool { return a.Key == b.Key && slices.Equal(a.Vector, b.Vector) }
	if now := resultOfBatch(t, url, "done"); now.Done != 3 || now.Total != 3 || !slices.EqualFunc(now.Results, before.Results, sameRow) {
		t.Errorf("the finished batch has %d of %d keys, or other vectors", now.Done, now.Total)
	}
	eventually(t, "the remembered Satellite to finish the waiting batch", func() bool { return resultOfBatch(t, url, "waiting").Done == 2 })

	var reply struct {
		Data []struct{ Embedding []float32 }
	}
	if status := postJSON(t, url+"/v1/embeddings", map[string]string{"model": "tiny-qwen2", "input": "cat"}, &reply); status != http.StatusOK {
		t.Fatalf("/v1/embeddings gave %d", status)
	}
	if cosine := space.Cosine(reply.Data[0].Embedding, m.vectors("out.jsonl")[0].Vector); cosine < 0.99 {
		t.Errorf("the vector is at cosine %v to that of the pinned space", cosine)
	}
}

// promptTokens are those that the scripted engine makes of a question.
func promptTokens(t *testing.T, question string) []uint32 {
	t.Helper()
	var reply struct {
		Prompt json.RawMessage
		Tokens []uint32
	}
	post := func(path, body string) {
		recorder := httptest.NewRecorder()
		enginetest.New(enginetest.Config{}).ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)))
		if err := json.Unmarshal(recorder.Body.Bytes(), &reply); err != nil {
			t.Fatal(err)
		}
	}
	post("/apply-template", `{"messages":[{"role":"user","content":"`+question+`"}]}`)
	post("/tokenize", `{"content":`+string(reply.Prompt)+`}`)
	return reply.Tokens
}

func TestAReleasedCacheKeepsItsAnswersAndAdmissions(t *testing.T) {
	m := releasedMachine(t)
	dir := filepath.Join(m.dir, "fhsnode", "star")
	// Answers expire, so they are read on a simulated clock, the day after they were written.
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2027, time.January, 3, 12, 0, 0, 0, time.UTC)))
		identity, err := node.LoadIdentity(filepath.Join(dir, "identity.json"))
		if err != nil {
			t.Fatal(err)
		}
		cache, err := cachegossip.Open(cachegossip.Config{Dir: filepath.Join(dir, "cache"), Identity: identity, Mesh: "home", Trust: []proto.DID{releasedRevoked}})
		if err != nil {
			t.Fatal(err)
		}
		defer cache.Close()
		for question, want := range map[string]string{"One?": "From A." + releasedAdmitted, "Two?": "", "Three?": "From B." + releasedStar} {
			if hit, _ := cache.LookupTokens(promptTokens(t, question)); hit.Text+string(hit.Writer) != want {
				t.Errorf("%s has the answer %q from %q", question, hit.Text, hit.Writer)
			}
		}
		if report := cache.Check(); report.Entries != 2 || report.Admissions != 2 || len(report.Problems) > 0 {
			t.Errorf("%+v", report)
		}
	})

	// Admission records do not expire, so they show that the command opens this store too.
	star := &cachingStar{machine: m, process: m.node("star", "--engine-url", enginetest.Start(t, enginetest.Config{}).URL,
		"--cache", "--mesh", "home", "--cache-trust", releasedRevoked)}
	stats, trusted := star.stats(), map[proto.DID]bool{}
	for _, writer := range stats.Writers {
		trusted[writer.DID] = writer.Trusted
	}
	if star.did() != releasedStar || stats.QSpec != "paris/v1" || !trusted[releasedAdmitted] || trusted[releasedRevoked] {
		t.Errorf("%s has the cache %+v", star.did(), stats)
	}
}
