// Package status shows a node to people and to monitoring: a status page, Prometheus metrics, health and readiness.
// Nothing in it holds any mission's content.
package status

import (
	"embed"
	"io"
	"net/http"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/node"
)

//go:embed page
var page embed.FS

// Config says what to show.
type Config struct {
	Node          *node.Node
	Role, Version string
	// Cache, if set, reports on the answer cache.
	Cache func() cachegossip.Stats
}

// Mount adds the routes.
func Mount(mux *http.ServeMux, config Config) {
	started := time.Now()
	// The types are given because Windows would take them from its registry, where they are often wrong.
	for _, file := range []struct{ path, name, mediaType string }{
		{"/{$}", "index.html", "text/html"},
		{"/status.css", "status.css", "text/css"},
		{"/status.js", "status.js", "text/javascript"},
		{"/swarm.js", "swarm.js", "text/javascript"},
		{"/icon.svg", "icon.svg", "image/svg+xml"},
	} {
		mux.HandleFunc("GET "+file.path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", file.mediaType+"; charset=utf-8")
			http.ServeFileFS(w, r, page, "page/"+file.name)
		})
	}
	mux.HandleFunc("GET /status.json", func(w http.ResponseWriter, _ *http.Request) {
		reply.JSON(w, http.StatusOK, config.snapshot(started))
	})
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
}

// unready says why the node cannot do its job, if it cannot. The words are fixed, as they are given without a token.
func unready(state node.State) string {
	switch {
	case state.Provider != nil && !state.Provider.Status.Ready:
		return "the engine is not ready"
	case len(state.Bootstraps) > 0 && state.Members == 0:
		return "the node has not joined its swarm"
	}
	return ""
}
