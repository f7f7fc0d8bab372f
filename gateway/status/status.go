// Package status shows a node to people and to monitoring: a status page, Prometheus metrics, health and readiness.
// Nothing in it holds another caller's content.
package status

import (
	"context"
	"embed"
	"io"
	"net/http"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/gateway"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/node"
)

//go:embed page
var files embed.FS

// refreshInterval is how often an open page is brought up to date.
const refreshInterval = time.Second

// Config says what to show. Each function may be nil.
type Config struct {
	Node          *node.Node
	Role, Version string
	Cache         func() cachegossip.Stats
	Requests      func() []gateway.RequestCount
	// Advice says what is wrong with a node in that state, each problem with its fix, and how to add a machine.
	Advice func(node.State) (problems []string, joinSteps []Step)
}

// Step is something for the operator to do. It holds no secret.
type Step struct {
	Text    string `json:"text"`
	Command string `json:"command,omitempty"`
}

// Page serves the status routes. It follows the node's peers while Run runs.
type Page struct {
	config   Config
	started  time.Time
	watcher  *watcher
	stopping chan struct{}
}

// Mount adds the routes.
func Mount(mux *http.ServeMux, config Config) *Page {
	p := &Page{config: config, started: time.Now(), watcher: newWatcher(config.Node), stopping: make(chan struct{})}
	// The types are given because Windows would take them from its registry, where they are often wrong.
	for _, file := range []struct{ path, name, mediaType string }{
		{"/{$}", "index.html", "text/html"},
		{"/status.css", "status.css", "text/css"},
		{"/status.js", "status.js", "text/javascript"},
		{"/dom.js", "dom.js", "text/javascript"},
		{"/try.js", "try.js", "text/javascript"},
		{"/icon.svg", "icon.svg", "image/svg+xml"},
	} {
		mux.HandleFunc("GET "+file.path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", file.mediaType+"; charset=utf-8")
			http.ServeFileFS(w, r, files, "page/"+file.name)
		})
	}
	mux.HandleFunc("GET /status.json", p.serveSnapshot)
	mux.HandleFunc("POST /search", p.serveSearch)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		reply.Fail(w, &reply.Error{Status: http.StatusNotFound, Code: "not_found", Message: "this node has no such route for that method: OpenAI's API is under /v1, so end the base URL with it"})
	})
	mux.Handle("GET /metrics", metricsHandler(config))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if cause := unready(config.Node.State()); cause != "" {
			http.Error(w, cause, http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ready\n")
	})
	return p
}

// Run checks on the node's peers while a page is open. When ctx ends, it tells open pages that the node is stopping.
func (p *Page) Run(ctx context.Context) error {
	context.AfterFunc(ctx, func() { close(p.stopping) })
	p.watcher.run(ctx)
	return nil
}

// serveSnapshot holds a page's request until the next refresh, so that one is open when the node stops.
func (p *Page) serveSnapshot(w http.ResponseWriter, r *http.Request) {
	p.watcher.noteViewer(r.Context())
	if r.URL.Query().Has("next") {
		select {
		case <-time.After(refreshInterval):
		case <-p.stopping:
		case <-r.Context().Done():
		}
	}
	view := p.snapshot()
	select {
	case <-p.stopping:
		view.Stopping = true
	default:
	}
	reply.JSON(w, http.StatusOK, view)
}

// unready says why the node cannot do its job, if it cannot. The words are fixed, as they are given without a token.
func unready(state node.State) string {
	switch {
	case state.Provider != nil && !state.Provider.Status.Ready:
		return "the engine is not ready"
	case (len(state.Bootstraps) > 0 || state.Refused != nil) && state.Members == 0:
		return "the node has not joined its swarm"
	}
	return ""
}

// orZero calls one of a Config's functions, unless it is nil.
func orZero[T any](get func() T) (value T) {
	if get != nil {
		value = get()
	}
	return value
}
