package gateway

import (
	"bytes"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

func TestEveryRequestIsCountedAndLoggedWithoutItsContent(t *testing.T) {
	simulate(t, sayOK, func(s simulation) {
		var log bytes.Buffer
		server := &Server{requests: newRequestLog(slog.New(slog.NewTextHandler(&log, nil)))}
		handler := server.requests.observe(s.mux, newGuard(token, nil, s.mux))
		post := func(path, key string) string {
			request, recorder := httptest.NewRequest(http.MethodPost, path, strings.NewReader(`{"messages":[{"role":"user","content":"A secret"}],"novel":1}`)), httptest.NewRecorder()
			request.Header.Set("X-Api-Key", key)
			handler.ServeHTTP(recorder, request)
			return recorder.Body.String()
		}
		post(chatPath, token)
		post(chatPath, token)
		post("/secret", token)
		post("/v1/secret", token)
		if refusal := post(messagesPath, "wrong"); !strings.Contains(refusal, "authentication_error") {
			t.Errorf("the refusal is not in its route's shape: %s", refusal)
		}

		want := []RequestCount{{"/v1/", "unknown_url", 1}, {chatPath, "ok", 2}, {messagesPath, "invalid_api_key", 1}, {"other", "http_404", 1}}
		if got := server.Requests(); !slices.Equal(got, want) {
			t.Errorf("counted %v", got)
		}
		for text, count := range map[string]int{
			"route=/v1/chat/completions status=200 model=test-model provider=": 2, "prompt_tokens=7 completion_tokens=1": 2,
			"status=401 outcome=invalid_api_key": 1, "novel": 1, "secret": 0, token: 0,
		} {
			if strings.Count(log.String(), text) != count {
				t.Errorf("want %q %d times in\n%s", text, count, &log)
			}
		}
	})
}

func TestOnlyANamedOriginPassesAPreflight(t *testing.T) {
	for _, vague := range []string{"*", "null", "localhost:5173", "https://*.example", "http://a.example/app"} {
		if _, err := parseOrigins([]string{vague}); err == nil {
			t.Errorf("%s was taken", vague)
		}
	}
	origins, err := parseOrigins([]string{"https://App.example:443/", "app://obsidian.md"})
	if err != nil {
		t.Fatal(err)
	}
	for origin, allowed := range map[string]bool{"https://app.example": true, "app://obsidian.md": true, "http://app.example": false} {
		request, recorder := httptest.NewRequest(http.MethodOptions, chatPath, nil), httptest.NewRecorder()
		request.Header.Set("Origin", origin)
		newGuard(token, origins, nil).ServeHTTP(recorder, request)
		if (recorder.Code == http.StatusNoContent) != allowed || (recorder.Header().Get("Access-Control-Allow-Origin") == origin) != allowed {
			t.Errorf("%s: %d %v", origin, recorder.Code, recorder.Header())
		}
	}
}
