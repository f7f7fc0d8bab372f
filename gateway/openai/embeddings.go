package openai

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"

	"github.com/fhsnode/fhsnode/embedsat/wire"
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
	case b.Model == "" || b.Model == anyModel:
		return nil, invalid("model", "must name a model of /v1/models: vectors of different models cannot be compared")
	case b.EncodingFormat != "" && b.EncodingFormat != "float" && b.EncodingFormat != "base64":
		return nil, invalid("encoding_format", `must be "float" or "base64"`)
	case tokenInput.Match(b.Input):
		// Clients that send ids use OpenAI's tokenizer, whatever the model, and would get vectors of nonsense.
		return nil, unsupported("input", "as token ids, which may be another model's; send text (in LangChain, set check_embedding_ctx_length=False)")
	}
	texts, err := oneOrMore(b.Input, "input", maxInputs)
	if err != nil {
		return nil, err
	}
	if len(texts) == 0 {
		return nil, invalid("input", "must be a string, or a list of at least one")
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
	return invalid(fmt.Sprintf("input[%d]", index), "cannot be embedded: %v", cause)
}

func (a *API) embed(w http.ResponseWriter, r *http.Request) error {
	var body embeddingsBody
	if err := readBody(r, &body); err != nil {
		return err
	}
	items, err := body.items()
	if err != nil {
		return err
	}
	a.awaitRoster(r.Context())
	results, satellites, err := a.vectors.Embed(r.Context(), body.Model, body.Dimensions, items)
	if errors.Is(err, vectors.ErrUnknownModel) {
		return a.noSuchModel(body.Model, servesEmbeddings)
	} else if err != nil {
		return err
	}
	list := embeddingList{Object: "list", Model: body.Model, Data: make([]embedding, len(results))}
	for i, result := range results {
		if result.Err != nil {
			return badInput(i, result.Err)
		}
		list.Data[i] = embedding{Object: "embedding", Index: i, Embedding: []float32(result.Vector)}
		if body.EncodingFormat == "base64" {
			list.Data[i].Embedding = result.Vector
		}
	}
	for _, did := range satellites {
		w.Header().Add(headerProvider, string(did))
	}
	reply.JSON(w, http.StatusOK, list)
	return nil
}
