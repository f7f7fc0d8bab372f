package engine

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func TestEverySpellingOfTheURLReachesTheSameRoutes(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/engine/v1/models" || r.Header.Get("Authorization") != "Bearer key" {
			t.Errorf("got %s with %q", r.URL.Path, r.Header.Get("Authorization"))
		}
		_, _ = io.WriteString(w, `{"data":[{"id":"m"}]}`)
	})
	for _, suffix := range []string{"", "/", "/v1", "/v1/", "/v1 "} {
		client, err := NewClient(server.URL+"/engine"+suffix, "key\n")
		if err != nil {
			t.Fatal(err)
		}
		if models, err := client.Models(t.Context()); err != nil || models[0].ID != "m" {
			t.Errorf("%q: %v, %v", suffix, models, err)
		}
	}
}

func TestHostAndPortAreEnough(t *testing.T) {
	server := serve(t, func(http.ResponseWriter, *http.Request) {})
	for _, suffix := range []string{"", "/v1"} {
		client, err := NewClient(strings.Replace(server.URL, "http://127.0.0.1", "localhost", 1)+suffix, "")
		if err != nil || client.Get(t.Context(), "/health", nil) != nil {
			t.Errorf("%q: %v", suffix, err)
		}
	}
}

func TestOnlyAPublicAddressIsOnTheInternet(t *testing.T) {
	for host, want := range map[string]bool{
		"127.0.0.1": false, "0.0.0.0": false, "[::1]": false, "192.168.1.5": false, "100.101.1.2": false, "[fd00::1]": false,
		"203.0.113.7": true, "[2001:db8::1]": true,
	} {
		if client, _ := NewClient(host+":80", ""); client.IsOnInternet(t.Context()) != want {
			t.Errorf("%s: want %t", host, want)
		}
	}
}

func TestTheEnginesOwnCauseLosesItsAddresses(t *testing.T) {
	for body, want := range map[string]string{
		`{"error":"model requires more system memory (5.5 GiB) than is available"}`:              "model requires more system memory (5.5 GiB) than is available",
		`{"error":{"message":"Post \"http://gpu-box:4000/completion\": EOF"}}`:                   `Post "…": EOF`,
		`{"message":"dial 10.0.0.7:8080 or [::1]:80 or gpu.lan:8080\n\u001b failed"}`:            "dial … or … or … failed",
		`{"error":"cannot load /home/ann/models/x.gguf or C:\\Users\\ann\\x.gguf for qwen3:8b"}`: "cannot load … or … for qwen3:8b",
		`<html>nginx at 10.0.0.7</html>`:                                                         "",
	} {
		if got := ReportedError(500, []byte(body)).Cause; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestBadURLsAreRefusedWithoutBeingQuoted(t *testing.T) {
	for _, url := range []string{"", "localhost", "me:secret@127.0.0.1:80", "ftp://127.0.0.1", "http://", "http://me:secret@127.0.0.1", "http://127.0.0.1/?key=secret"} {
		if _, err := NewClient(url, ""); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %v", url, err)
		}
	}
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the prompt went to another server") })
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
	})
	client, _ := NewClient(server.URL, "")
	if err := client.Post(t.Context(), "/tokenize", "prompt", nil); KindOf(err) != Unavailable {
		t.Errorf("got %v", err)
	}
}

func TestAConnectionErrorHidesTheAddress(t *testing.T) {
	server := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	client, _ := NewClient(server.URL, "")
	if err := client.Get(t.Context(), "/health", nil); KindOf(err) != Unavailable || strings.Contains(err.Error(), "127.0.0.1") {
		t.Errorf("got %v", err)
	}
}

var reportedErrors = []struct {
	status int
	body   string
	kind   Kind
	says   string
}{
	{400, `{"error":{"code":400,"message":"secret","type":"exceed_context_size_error","n_prompt_tokens":5000,"n_ctx":4096}}`, TooLong, "of 5000 tokens does not fit the engine's context of 4096"},
	{400, `{"object":"error","message":"This model's maximum context length is 8192 tokens. However, you requested 9000 tokens (secret)"}`, TooLong, "of 9000 tokens does not fit the engine's context of 8192"},
	{400, `{"error":"the input length exceeds the context length"}`, TooLong, "the prompt does not fit"},
	{500, `{"error":{"code":500,"message":"Error: Jinja Exception: secret"}}`, Refused, "template"},
	{503, `{"error":{"code":503,"message":"Loading model"}}`, Unavailable, "loading"},
	{0, `{"error":{"code":429,"message":"secret"}}`, Busy, "busy"},
	{401, `secret`, Unavailable, "key"},
	{404, `<html>secret</html>`, NotFound, "404"},
	{422, `{"detail":[{"input":"secret"}]}`, Refused, "422"},
	{500, `{"error":{"message":"cannot parse secret from http://127.0.0.1:1"}}`, Failed, "500"},
}

func TestReportedErrorsAreClassifiedAndNeverQuoted(t *testing.T) {
	for _, c := range reportedErrors {
		err := ReportedError(c.status, []byte(c.body))
		if err.Kind != c.kind || !strings.Contains(err.Error(), c.says) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: kind %d, %v", c.body, err.Kind, err)
		}
	}
}

func FuzzReportedError(f *testing.F) {
	for _, c := range reportedErrors {
		f.Add(c.status, c.body)
	}
	f.Fuzz(func(t *testing.T, status int, body string) {
		if err := ReportedError(status, []byte(body)); err.Kind == 0 || len(err.Reason) > 160 || strings.Contains(err.Reason, "secret") {
			t.Errorf("kind %d, %v", err.Kind, err)
		}
	})
}
