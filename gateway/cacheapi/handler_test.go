package cacheapi

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	byHash   = "lookup?q=023c6a1404e0&model=any&qspec=paris/v1"
	byTokens = byHash + "&tokens=785,6722,315,9625,374"
)

func writerIdentity() *proto.Identity { return proto.IdentityFromSeed([32]byte{1}) }

func openCache(t testing.TB, identity *proto.Identity, trust ...proto.DID) *cachegossip.Cache {
	cache, err := cachegossip.Open(cachegossip.Config{Dir: t.TempDir(), Identity: identity, Trust: trust})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cache.Close() })
	return cache
}

func answering(t testing.TB) http.Handler {
	cache := openCache(t, writerIdentity())
	_, err := cache.Put(
		cachegossip.Question{Tokens: []uint32{785, 6722, 315, 9625, 374}, Model: cachegossip.Model{Name: "qwen"}},
		cachegossip.Answer{Text: "Paris", Tokens: []uint32{12095}, FinishReason: "stop", Attestation: cachegossip.Attestation{Pass: true, Token: 12095, Logit: 1.5}})
	if err != nil {
		t.Fatal(err)
	}
	return New(cache)
}

func send(h http.Handler, method, route string, body io.Reader) (int, string) {
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, httptest.NewRequest(method, Prefix+route, body))
	return recorder.Code, recorder.Body.String()
}

func expect(t testing.TB, h http.Handler, route, body string, status int, parts ...string) string {
	t.Helper()
	method := http.MethodGet
	if route == "put" {
		method = http.MethodPost
	}
	code, got := send(h, method, route, strings.NewReader(body))
	for _, part := range parts {
		if code != status || !strings.Contains(got, part) {
			t.Errorf("%s: got %d %.400s, want %d with %s", route, code, got, status, part)
		}
	}
	return got
}

func exportedEntry(t testing.TB) string {
	var reply struct{ Entry json.RawMessage }
	if err := json.Unmarshal([]byte(expect(t, answering(t), byHash, "", 200, `"hit":true`)), &reply); err != nil {
		t.Fatal(err)
	}
	return string(reply.Entry)
}

func TestLookupGivesSkyMeshsEntry(t *testing.T) {
	h := answering(t)
	for _, route := range []string{byHash, byTokens, "lookup?tokens=785,6722,315,9625,374"} {
		expect(t, h, route, "", 200,
			`{"hit":true,"entry":{"queryHash":"023c6a1404e0","queryTokens":[785,6722,315,9625,374],"model":"qwen","qspecId":"paris/v1","answerTokens":[12095],"answerText":"Paris"`,
			`"attestation":{"gate":"paris/v1","pass":true,"token":12095,"logit":1.5,"nodeId":"`+string(writerIdentity().DID())+`","admitted":true,"sig":"`, `"ts":`, `"tier":"`)
	}
	for _, route := range []string{byHash + "&tokens=785", "lookup?q=023c6a1404e1", "lookup?q=023c6a1404e0&qspec=paris/v2", "lookup?q=1&tokens=785,6722,315,9625,374"} {
		expect(t, h, route, "", 200, `{"hit":false}`)
	}
	for _, route := range []string{"lookup", byHash + "&tokens=1,,2", byHash + "&tokens=-1", byHash + "&tokens=4294967296"} {
		expect(t, h, route, "", 400, "tokens=1,2,3")
	}
	expect(t, h, "stats", "", 200, `"optIn":true`, `"fano7":{"hits":2,`, `"monster196884":{"hits":1,"misses":1,"entries":1,"cap":4096}`, `"aeon66":{`, `"heatReleased":0`)
}

func TestWhenOff(t *testing.T) {
	expect(t, New(nil), byTokens, "", 200, `{"hit":false}`)
	expect(t, New(nil), "put", exportedEntry(t), 503, `"stored":false`, "the cache is off")
	expect(t, New(nil), "stats", "", 200, `"optIn":false`)
}

func TestPutTakesOnlyWhatAnAdmittedWriterSigned(t *testing.T) {
	genuine, cache := exportedEntry(t), openCache(t, proto.NewIdentity())
	h := New(cache)
	expect(t, h, "put", genuine, 403, "unadmitted", "fhsnode cache admit")
	if err := cache.Admit(writerIdentity().DID()); err != nil {
		t.Fatal(err)
	}
	for _, change := range [][2]string{
		{`"Paris"`, `"Lyon"`}, {`[12095]`, `[1]`}, {`"qwen"`, `"llama"`}, {`"pass":true`, `"pass":false`},
		{`"ts":`, `"ts":1`}, {`"sig":"`, `"sig":"00`}, {`"023c`, `"123c`}, {`"expiresAt":`, `"expiresAt":1`}, {`"sealed"`, `"other"`},
	} {
		expect(t, h, "put", strings.Replace(genuine, change[0], change[1], 1), 403, `"stored":false`)
	}
	expect(t, h, "put", strings.Replace(genuine, "[785,", "[786,", 1), 400, "unopenable")
	expect(t, h, "put", genuine[:50], 400, "not a cache entry in JSON")
	expect(t, h, "put", strings.Repeat("[", 100_000), 400, "malformed")
	expect(t, h, "put", strings.Repeat(" ", maxPutSize+1), 413, "too_large")
	expect(t, h, byTokens, "", 200, `{"hit":false}`)
	expect(t, h, "stats", "", 200, `"refused":{"bad_signature":8,"malformed":2,"too_large":1,"unadmitted":1,"unopenable":1,"unsigned":1}`)

	for range 2 {
		expect(t, h, "put", genuine, 201, `{"stored":true,"blockHash":"bafkrei`)
	}
	expect(t, h, byHash, "", 200, `"answerText":"Paris"`)
	if err := cache.Revoke(writerIdentity().DID()); err != nil {
		t.Fatal(err)
	}
	expect(t, h, byHash, "", 200, `{"hit":false}`)
	expect(t, h, "put", genuine, 403, "revoked")
}

func TestFloodsOfPutsAreRefusedUnread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := answering(t)
		stalled, release := io.Pipe()
		for range concurrentPuts {
			go send(h, http.MethodPost, "put", stalled)
		}
		synctest.Wait()
		expect(t, h, "put", "{}", 429, "rate_limited")
		expect(t, h, byHash, "", 200, `"hit":true`)
		release.Close()
		synctest.Wait()
		for range putsPerSecond {
			send(h, http.MethodPost, "put", strings.NewReader("{}"))
		}
		expect(t, h, "put", "{}", 429, "rate_limited")
	})
}

func FuzzRoutes(f *testing.F) {
	cache := openCache(f, proto.NewIdentity(), writerIdentity().DID())
	f.Add(exportedEntry(f), "785,6722,315,9625,374")
	f.Add(`{"sealed":"AAAA","queryTokens":null}`, "1, 2,")
	f.Fuzz(func(t *testing.T, body, tokens string) {
		h := New(cache)
		putCode, putReply := send(h, http.MethodPost, "put", strings.NewReader(body))
		code, reply := send(h, http.MethodGet, "lookup?tokens="+url.QueryEscape(tokens), nil)
		if max(putCode, code) >= 500 || !json.Valid([]byte(putReply)) || strings.Contains(reply, `"hit":true`) && !strings.Contains(reply, `"answerText":"Paris"`) {
			t.Errorf("%d %s, %d %s", putCode, putReply, code, reply)
		}
	})
}
