// Package embeddings serves a swarm's Satellites over HTTP.
package embeddings

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/gateway/vectors"
)

// maxInputs is OpenAI's own limit, to which its clients' users already keep.
const maxInputs = 2048

// tokenInput matches a list of numbers, or of lists.
var tokenInput = regexp.MustCompile(`^\[\s*[\[0-9]`)

type embeddingsBody struct {
	Model          string          `json:"model"`
	Input          json.RawMessage `json:"input"`
	EncodingFormat string          `json:"encoding_format"`
	Dimensions     int             `json:"dimensions"`
	// User has no bearing on a vector, here or at OpenAI.
	User string `json:"user"`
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

func (b *embeddingsBody) items() ([]wire.Item, error) {
	switch {
	case b.Model == "" || b.Model == "auto":
		return nil, reply.Invalid("model", "must name a model of /v1/models: vectors of different models cannot be compared")
	case b.EncodingFormat != "" && b.EncodingFormat != "float" && b.EncodingFormat != "base64":
		return nil, reply.Invalid("encoding_format", `must be "float" or "base64"`)
	case tokenInput.Match(b.Input):
		// Clients that send ids use OpenAI's tokenizer, whatever the model, and would get vectors of nonsense.
		return nil, reply.Unsupported("input", "as token ids, which may be another model's; send text (in LangChain, set check_embedding_ctx_length=False)")
	}
	texts, err := body.OneOrMore(b.Input, "input", maxInputs)
	if err != nil {
		return nil, err
	}
	if len(texts) == 0 {
		return nil, reply.Invalid("input", "must be a string, or a list of at least one")
	}
	items := make([]wire.Item, len(texts))
	for i, text := range texts {
		items[i].Text = text
		if err := items[i].Check(); err != nil {
			return nil, badInput(i, err)
		}
	}
	return items, nil
}

func badInput(index int, cause error) error {
	return reply.Invalid(fmt.Sprintf("input[%d]", index), "cannot be embedded: %v", cause)
}

// Service has the routes of a pool of Satellites.
type Service struct {
	Pool *vectors.Pool
	// Models lists, sorted, the names of the models that embed.
	Models func() []string
}

// ServeEmbeddings is POST /v1/embeddings. It returns an error only if it has written nothing.
func (s Service) ServeEmbeddings(w http.ResponseWriter, r *http.Request) error {
	var given embeddingsBody
	if err := body.Read(r, &given); err != nil {
		return err
	}
	items, err := given.items()
	if err != nil {
		return err
	}
	results, satellites, err := s.Pool.Embed(r.Context(), given.Model, given.Dimensions, items)
	switch {
	case errors.Is(err, vectors.ErrUnknownModel):
		return reply.NoSuchModel(given.Model, wire.Tool, s.Models())
	case errors.Is(err, vectors.ErrNoSpace):
		// Clients try again after a 409 or a 5xx, and only the operator can mend this.
		return &reply.Error{Status: http.StatusUnprocessableEntity, Code: "vector_space_mismatch", Param: "model", Message: err.Error()}
	case err != nil:
		return err
	}
	list := embeddingList{Object: "list", Model: given.Model, Data: make([]embedding, len(results))}
	for i, result := range results {
		if result.Err != nil {
			return badInput(i, result.Err)
		}
		list.Data[i] = embedding{Object: "embedding", Index: i, Embedding: []float32(result.Vector)}
		if given.EncodingFormat == "base64" {
			list.Data[i].Embedding = result.Vector
		}
	}
	for _, did := range satellites {
		w.Header().Add(reply.HeaderProvider, string(did))
	}
	reply.JSON(w, http.StatusOK, list)
	return nil
}
