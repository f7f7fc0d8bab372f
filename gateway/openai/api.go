// Package openai serves a swarm as OpenAI's API: models, chat completions and embeddings.
package openai

import (
	"context"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/fhsnode/fhsnode/gateway/embeddings"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/gateway/vectors"
	"github.com/fhsnode/fhsnode/node"
)

// Prefix starts the path of every route.
const Prefix = "/v1/"

const (
	headerProvider = reply.HeaderProvider
	headerCache    = "X-FHS-Cache"
	headerProducer = "X-FHS-Producer"
	headerEntry    = "X-FHS-Cache-Entry"

	maxBodyBytes     = 16 << 20
	rememberedModels = 256
	joinPatience     = 3 * time.Second
)

// API is an http.Handler. It works while Run does.
type API struct {
	http.Handler
	node     *node.Node
	affinity *affinity
	// bidModels are those that a Star has bid with. One of them that draws no bid is busy or down, not misspelt.
	bidModels *lru.Cache[string, struct{}]
	started   time.Time
	// acquainted is closed once the swarm's providers have had time to advertise.
	acquainted chan struct{}
}

// New returns an API that sends its missions through the node, and takes its embeddings from the pool.
func New(n *node.Node, pool *vectors.Pool) *API {
	bidModels, _ := lru.New[string, struct{}](rememberedModels) // It fails only for a size below one.
	mux := http.NewServeMux()
	api := &API{Handler: http.MaxBytesHandler(mux, maxBodyBytes), node: n, affinity: newAffinity(), bidModels: bidModels, started: time.Now(), acquainted: make(chan struct{})}
	mux.Handle("GET /v1/models", route(api.listModels))
	mux.Handle("GET /v1/models/{id...}", route(api.showModel))
	mux.Handle("POST /v1/chat/completions", route(api.chat))
	embedder := embeddings.Service{Pool: pool, Models: func() []string { return api.modelNames(servesEmbeddings) }}
	mux.Handle("POST /v1/embeddings", route(func(w http.ResponseWriter, r *http.Request) error {
		api.awaitRoster(r.Context())
		return embedder.ServeEmbeddings(w, r)
	}))
	mux.Handle("/", route(func(http.ResponseWriter, *http.Request) error {
		return &reply.Error{Status: http.StatusNotFound, Code: "unknown_url", Message: "this gateway serves GET /v1/models, POST /v1/chat/completions and POST /v1/embeddings"}
	}))
	return api
}

// Run returns once the node has had time to learn who is in its swarm. Until then, models are not listed.
func (a *API) Run(ctx context.Context) error {
	defer close(a.acquainted)
	joining, cancel := context.WithTimeout(ctx, joinPatience)
	defer cancel()
	if a.node.WaitJoined(joining) == nil {
		a.node.WaitRoster(ctx)
	}
	return nil
}

func (a *API) awaitRoster(ctx context.Context) {
	select {
	case <-a.acquainted:
	case <-ctx.Done():
	}
}

// route is a handler that returns an error only if it has written nothing.
type route func(http.ResponseWriter, *http.Request) error

func (serve route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := serve(w, r); err != nil {
		reply.Fail(w, reply.Explain(err))
	}
}
