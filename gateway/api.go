package gateway

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/gateway/internal/catalog"
	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/gateway/internal/dialect/anthropic"
	"github.com/fhsnode/fhsnode/gateway/internal/dialect/completions"
	"github.com/fhsnode/fhsnode/gateway/internal/dialect/ollama"
	"github.com/fhsnode/fhsnode/gateway/internal/dialect/openai"
	"github.com/fhsnode/fhsnode/gateway/internal/dialect/responses"
	"github.com/fhsnode/fhsnode/gateway/internal/embeddings"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/node"
)

const joinPatience = 3 * time.Second

// APIConfig sets up an API.
type APIConfig struct {
	// Node sends the missions.
	Node *node.Node
	// Pool computes the embeddings.
	Pool *fleet.Models
	// Aliases maps a model's name that an app insists on to the model that serves it.
	Aliases map[string]string
}

// API serves a swarm in the APIs that apps speak: OpenAI's, Anthropic's and Ollama's. It works once Run has been called.
type API struct {
	node *node.Node
	// acquainted is closed once the swarm's providers have had time to advertise.
	acquainted chan struct{}
}

// MountAPI adds the routes to mux.
func MountAPI(mux *http.ServeMux, config APIConfig) *API {
	api := &API{node: config.Node, acquainted: make(chan struct{})}
	models := catalog.Catalog{Node: config.Node, Aliases: config.Aliases}
	stars, satellites := chat.NewService(models), embeddings.New(config.Pool, models)
	mount := func(routes map[string]reply.Handler, errorShape func(*reply.Error) json.RawMessage) {
		for pattern, serve := range routes {
			mux.Handle(pattern, &route{api, serve, errorShape})
		}
	}
	mount(openai.Routes(stars), nil)
	mount(responses.Routes(stars), nil)
	mount(completions.Routes(stars), nil)
	mount(satellites.Routes(), nil)
	mount(anthropic.Routes(stars), anthropic.ErrorShape)
	mount(ollama.Routes(stars, satellites), ollama.ErrorShape)
	mount(map[string]reply.Handler{"/v1/": unknownRoute}, nil)
	return api
}

func unknownRoute(http.ResponseWriter, *http.Request) error {
	return &reply.Error{
		Status: http.StatusNotFound, Code: "unknown_url",
		Message: "under /v1, this gateway serves GET models, and POST chat/completions, responses, completions, messages, embeddings and rerank",
	}
}

// Run returns once the node has had time to learn who is in its swarm. Until then, requests wait.
func (a *API) Run(ctx context.Context) error {
	defer close(a.acquainted)
	joining, cancel := context.WithTimeout(ctx, joinPatience)
	defer cancel()
	if a.node.WaitJoined(joining) == nil {
		a.node.WaitRoster(ctx)
	}
	return nil
}

// route is a handler of an API, with the shape that its clients expect of an error. Nil is OpenAI's.
type route struct {
	api        *API
	serve      reply.Handler
	errorShape func(*reply.Error) json.RawMessage
}

func (t *route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case <-t.api.acquainted:
	case <-r.Context().Done():
	}
	record := reply.RecordOf(w)
	record.ErrorShape = t.errorShape
	if err := t.serve(record, r); err != nil {
		reply.Fail(record, reply.Explain(err))
	}
}
