// Package embeddings serves a swarm's Satellites over HTTP.
package embeddings

import (
	"cmp"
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
	routes := map[string]reply.Handler{"POST /v1/embeddings": s.serveEmbeddings}
	// LiteLLM picks the path by the kind of server that it is told to expect.
	for _, path := range []string{"/v1/rerank", "/v2/rerank", "/rerank"} {
		routes["POST "+path] = s.serveRerank
	}
	return routes
}

// Embed gives a vector for each text, and counts their tokens if the Satellites do. dimensions may be zero.
// With truncate, a text that is longer than the model's window is cut, instead of windowed or refused.
func (s *Service) Embed(ctx context.Context, model string, dimensions int, texts []string, truncate bool) (fleet.Result, error) {
	model = s.catalog.Resolve(model)
	if model == "" || model == catalog.Auto {
		return fleet.Result{}, reply.Invalid("model", "must name a model of /v1/models: vectors of different models cannot be compared")
	}
	items := make([]wire.Item, len(texts))
	for i, text := range texts {
		items[i] = wire.Item{Text: text, Truncate: truncate}
		if err := items[i].Check(); err != nil {
			return fleet.Result{}, badInput(i, err)
		}
	}
	if dimensions != 0 {
		if own, err := s.pool.Dim(ctx, model); err != nil {
			return fleet.Result{}, s.explain(model, err)
		} else if own != dimensions {
			return fleet.Result{}, reply.Invalid("dimensions", "must be left out: this model's vectors have %d and cannot be shortened", own)
		}
	}
	result, err := s.pool.Embed(ctx, model, items)
	return result, s.explain(model, err)
}

// explain turns an error of the pool into the one that a client gets.
func (s *Service) explain(model string, err error) error {
	refused, isRefused := errors.AsType[*fleet.ItemError](err)
	switch {
	case errors.Is(err, fleet.ErrUnknownModel):
		err = cmp.Or(s.catalog.Node.Caller().CheckTrust(wire.Tool, model), reply.NoSuchModel(model, "embeddings", s.catalog.Names(wire.Tool)))
	case errors.Is(err, fleet.ErrNoSpace):
		// Clients try again after a 409 or a 5xx, and only the operator can mend this.
		err = &reply.Error{Status: http.StatusUnprocessableEntity, Code: "vector_space_mismatch", Param: "model", Message: err.Error()}
	case isRefused:
		err = badInput(refused.Index, refused.Cause)
	}
	return err
}

func badInput(index int, cause error) error {
	return reply.Invalid(fmt.Sprintf("input[%d]", index), "cannot be embedded: %v", cause)
}

type usage struct {
	PromptTokens int `json:"prompt_tokens"`
	TotalTokens  int `json:"total_tokens"`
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
	Usage  usage       `json:"usage"`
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

// readTruncate takes the request for a cut as Ollama and TEI spell it, as NVIDIA does, and as vLLM does.
func readTruncate(fields *body.Object) bool {
	truncate, limit := fields.Get("truncate"), fields.Get("truncate_prompt_tokens")
	switch {
	case limit.Given() && limit.Int32() != -1:
		limit.Unsupported("with a number of tokens; -1 cuts at the model's window")
	case truncate.IsString():
		return truncate.OneOf("NONE", "END") == "END"
	}
	return truncate.Bool() || limit.Given()
}

func (s *Service) serveEmbeddings(w http.ResponseWriter, r *http.Request) error {
	var model, encoding string
	var texts []string
	var dimensions int
	var truncate bool
	err := body.Read(w, r, func(fields *body.Object) {
		model, encoding = fields.Get("model").Text(), fields.Get("encoding_format").OneOf("", "float", "base64")
		texts, dimensions = readInput(fields.Get("input")), int(fields.Get("dimensions").Int32())
		truncate = readTruncate(fields)
		fields.Skip("user")
	})
	if err != nil {
		return err
	}
	reply.RecordOf(w).Model = model
	result, err := s.Embed(r.Context(), model, dimensions, texts, truncate)
	if err != nil {
		return err
	}
	list := embeddingList{Object: "list", Model: model, Data: make([]embedding, len(result.Vectors))}
	for i, vector := range result.Vectors {
		list.Data[i] = embedding{Object: "embedding", Index: i, Embedding: vector}
		if encoding == "base64" {
			list.Data[i].Embedding = space.Vector(vector)
		}
	}
	list.Usage = usage{result.Tokens, result.Tokens}
	reply.RecordOf(w).CreditSatellites(result.Tokens, result.Satellites...)
	reply.JSON(w, http.StatusOK, list)
	return nil
}
