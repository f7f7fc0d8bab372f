// Package embeddings serves a swarm's Satellites over HTTP.
package embeddings

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/catalog"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/proto"
)

// maxInputs is OpenAI's own limit, to which its clients' users already keep.
const maxInputs = 2048

// Service has the routes of a pool of Satellites.
type Service struct {
	pool    *fleet.Models
	catalog catalog.Catalog
}

// New returns a Service.
func New(pool *fleet.Models, models catalog.Catalog) *Service { return &Service{pool, models} }

// Routes returns the service's handlers by pattern.
func (s *Service) Routes() map[string]reply.Handler {
	return map[string]reply.Handler{"POST /v1/embeddings": s.serveEmbeddings}
}

// Embed gives a vector for each text, and counts their tokens if the Satellites do. dimensions may be zero.
func (s *Service) Embed(ctx context.Context, model string, dimensions int, texts []string, truncate bool) ([][]float32, int, error) {
	embedded, _, err := s.embed(ctx, model, dimensions, texts, truncate)
	return embedded, 0, err
}

func (s *Service) embed(ctx context.Context, model string, dimensions int, texts []string, truncate bool) ([][]float32, []proto.DID, error) {
	model = s.catalog.Resolve(model)
	if model == "" || model == catalog.Auto {
		return nil, nil, reply.Invalid("model", "must name a model of /v1/models: vectors of different models cannot be compared")
	}
	items := make([]wire.Item, len(texts))
	for i, text := range texts {
		items[i] = wire.Item{Text: text, Truncate: truncate}
		if err := items[i].Check(); err != nil {
			return nil, nil, badInput(i, err)
		}
	}
	result, err := s.pool.Embed(ctx, model, items)
	refused, isRefused := errors.AsType[*fleet.ItemError](err)
	switch {
	case errors.Is(err, fleet.ErrUnknownModel):
		return nil, nil, reply.NoSuchModel(model, wire.Tool, s.catalog.Names(wire.Tool))
	case errors.Is(err, fleet.ErrNoSpace):
		// Clients try again after a 409 or a 5xx, and only the operator can mend this.
		return nil, nil, &reply.Error{Status: http.StatusUnprocessableEntity, Code: "vector_space_mismatch", Param: "model", Message: err.Error()}
	case isRefused:
		return nil, nil, badInput(refused.Index, refused.Cause)
	case err != nil:
		return nil, nil, err
	case dimensions != 0 && dimensions != len(result.Vectors[0]):
		return nil, nil, reply.Invalid("dimensions", "must be left out: this model's vectors have %d and cannot be shortened", len(result.Vectors[0]))
	}
	return result.Vectors, result.Satellites, nil
}

func badInput(index int, cause error) error {
	return reply.Invalid(fmt.Sprintf("input[%d]", index), "cannot be embedded: %v", cause)
}

type embedding struct {
	Object string `json:"object"`
	Index  int    `json:"index"`
	// Embedding is a list of numbers, or base64.
	Embedding any `json:"embedding"`
}

type embeddingList struct {
	Object string      `json:"object"`
	Model  string      `json:"model"`
	Data   []embedding `json:"data"`
	// Usage stays zero, as Satellites do not count tokens. Some clients fail without it.
	Usage struct {
		PromptTokens int `json:"prompt_tokens"`
		TotalTokens  int `json:"total_tokens"`
	} `json:"usage"`
}

func readInput(input body.Value) (texts []string) {
	if input.IsString() {
		return []string{input.Text()}
	}
	for item := range input.Items(maxInputs) {
		if !item.IsString() {
			// Clients that send ids use OpenAI's tokenizer, whatever the model, and would get vectors of nonsense.
			input.Unsupported("as token ids, which may be another model's; send text (in LangChain, set check_embedding_ctx_length=False)")
		}
		texts = append(texts, item.Text())
	}
	if len(texts) == 0 {
		input.Invalid("must be a string, or a list of at least one")
	}
	return texts
}

func (s *Service) serveEmbeddings(w http.ResponseWriter, r *http.Request) error {
	var model, encoding string
	var texts []string
	var dimensions int
	err := body.Read(w, r, func(fields *body.Object) {
		model, encoding = fields.Get("model").Text(), fields.Get("encoding_format").OneOf("", "float", "base64")
		texts, dimensions = readInput(fields.Get("input")), int(fields.Get("dimensions").Int32())
		fields.Skip("user")
	})
	if err != nil {
		return err
	}
	reply.RecordOf(w).Model = model
	embedded, satellites, err := s.embed(r.Context(), model, dimensions, texts, false)
	if err != nil {
		return err
	}
	list := embeddingList{Object: "list", Model: model, Data: make([]embedding, len(embedded))}
	for i, vector := range embedded {
		list.Data[i] = embedding{Object: "embedding", Index: i, Embedding: vector}
		if encoding == "base64" {
			list.Data[i].Embedding = space.Vector(vector)
		}
	}
	for _, did := range satellites {
		w.Header().Add(reply.HeaderProvider, string(did))
		reply.RecordOf(w).Provider = did
	}
	reply.JSON(w, http.StatusOK, list)
	return nil
}
