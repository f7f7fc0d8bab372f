package gateway

import (
	"cmp"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

// maxLoggedFields bounds the names of left-out fields that the log remembers having mentioned.
const maxLoggedFields = 256

// RequestCount says how many requests to one route have ended in one way. Neither name holds text
// from a client, so both can be a metric's labels.
type RequestCount struct {
	// Route is the path of a pattern, such as "/v1/chat/completions", or "other".
	Route string `json:"route"`
	// Outcome is "ok", an error's code such as "invalid_api_key", or a status such as "http_404".
	Outcome string `json:"outcome"`
	Count   int64  `json:"count"`
}

// requestLog counts every request, and writes one line for each. A line never holds content.
type requestLog struct {
	log *slog.Logger

	mu           sync.Mutex
	counts       map[[2]string]int64
	loggedFields map[string]bool
}

func newRequestLog(log *slog.Logger) *requestLog {
	return &requestLog{log: log, counts: map[[2]string]int64{}, loggedFields: map[string]bool{}}
}

// observe goes in front of the guard, so that it sees refusals too. routes tells which route a request is for.
func (l *requestLog) observe(routes, next http.Handler) http.Handler {
	mux, _ := routes.(*http.ServeMux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The status page and probes are polled, and would fill the log.
		record, path, level := &reply.Record{ResponseWriter: w}, "other", slog.LevelDebug
		if mux != nil {
			handler, pattern := mux.Handler(r)
			if api, ok := handler.(*route); ok {
				record.ErrorShape, level = api.errorShape, slog.LevelInfo
			}
			// When the mux redirects a CONNECT, it gives the client's own path in place of a pattern.
			if start := strings.IndexByte(pattern, '/'); start >= 0 && r.Method != http.MethodConnect {
				path = pattern[start:]
			}
		}
		began := time.Now()
		defer func() { l.end(r, record, path, level, time.Since(began)) }() // A broken stream ends in a panic.
		next.ServeHTTP(record, r)
	})
}

func (l *requestLog) end(r *http.Request, record *reply.Record, path string, level slog.Level, took time.Duration) {
	status, outcome := cmp.Or(record.Status, http.StatusOK), cmp.Or(record.Failure, "ok")
	if record.Failure == "" && status >= http.StatusBadRequest {
		outcome = "http_" + strconv.Itoa(status)
	}
	var newFields []string
	l.mu.Lock()
	l.counts[[2]string{path, outcome}]++
	for _, name := range record.LeftOut {
		if !l.loggedFields[name] && len(l.loggedFields) < maxLoggedFields {
			l.loggedFields[name], newFields = true, append(newFields, name)
		}
	}
	l.mu.Unlock()

	if len(newFields) > 0 {
		l.log.Info("leaving out what an app asks for and no Star is given", "route", path, "fields", strings.Join(newFields, ","))
	}
	attrs := append(make([]slog.Attr, 0, 8), slog.String("route", path), slog.Int("status", status))
	if outcome != "ok" {
		attrs = append(attrs, slog.String("outcome", outcome))
	}
	if record.Model != "" {
		const maxModelName = 80
		attrs = append(attrs, slog.String("model", record.Model[:min(len(record.Model), maxModelName)]))
	}
	if record.Provider != "" {
		attrs = append(attrs, slog.String("provider", record.Provider.Short()))
	}
	attrs = append(attrs, slog.Duration("took", took.Round(100*time.Microsecond)))
	if record.PromptTokens+record.CompletionTokens > 0 {
		attrs = append(attrs, slog.Int("prompt_tokens", record.PromptTokens), slog.Int("completion_tokens", record.CompletionTokens))
	}
	l.log.LogAttrs(r.Context(), level, "request", attrs...)
}

// Requests counts all the requests that have ended, refused ones too, sorted by route and outcome.
func (s *Server) Requests() []RequestCount {
	s.requests.mu.Lock()
	defer s.requests.mu.Unlock()
	counts := []RequestCount{}
	for _, key := range slices.SortedFunc(maps.Keys(s.requests.counts), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		counts = append(counts, RequestCount{key[0], key[1], s.requests.counts[key]})
	}
	return counts
}
