package ollama

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

// maxInputs is far above what apps send, since Ollama has no limit of its own.
const maxInputs = 16_384

type embedReply struct {
	Model           string        `json:"model"`
	Embeddings      [][]float32   `json:"embeddings"`
	TotalDuration   time.Duration `json:"total_duration"`
	PromptEvalCount int           `json:"prompt_eval_count"`
}

// embedField embeds the texts of one field of the request.
func (a api) embedField(w http.ResponseWriter, r *http.Request, name string) (*embedReply, error) {
	result, began := &embedReply{Embeddings: [][]float32{}}, time.Now()
	var texts []string
	var dimensions int
	var truncate, mayTruncate bool
	err := body.Read(w, r, func(fields *body.Object) {
		result.Model, texts = fields.Get("model").Required(), fields.Get(name).Texts(maxInputs)
		dimensions = int(fields.Get("dimensions").Int32())
		truncate, mayTruncate = fields.Get("truncate").Bool(), !fields.Get("truncate").Given()
		fields.Skip("keep_alive", "options")
	})
	if err != nil {
		return nil, err
	}
	reply.RecordOf(w).Model = result.Model
	if len(texts) == 0 || slices.Equal(texts, []string{""}) { // Such a request only asks Ollama to load the model.
		_, err = a.find(result.Model)
		return result, err
	}
	embedded, err := a.embedder.Embed(r.Context(), result.Model, dimensions, texts, truncate)
	// Ollama cuts a long input by default. Most Satellites can read it whole, so it is cut only if they refuse it.
	if refusal, ok := errors.AsType[*reply.Error](err); ok && mayTruncate && strings.HasPrefix(refusal.Param, "input[") {
		reply.RecordOf(w).LeaveOut(name + ".overflow")
		embedded, err = a.embedder.Embed(r.Context(), result.Model, dimensions, texts, true)
	}
	result.Embeddings, result.PromptEvalCount, result.TotalDuration = embedded.Vectors, embedded.Tokens, time.Since(began)
	reply.RecordOf(w).CreditSatellites(embedded.Tokens, embedded.Satellites...)
	return result, err
}

func (a api) embed(w http.ResponseWriter, r *http.Request) error {
	result, err := a.embedField(w, r, "input")
	if err == nil {
		reply.JSON(w, http.StatusOK, result)
	}
	return err
}

// embedOne is Ollama's older route, which takes one text.
func (a api) embedOne(w http.ResponseWriter, r *http.Request) error {
	result, err := a.embedField(w, r, "prompt")
	if err != nil {
		return err
	}
	if len(result.Embeddings) > 1 {
		return reply.Invalid("prompt", "must be one string; /api/embed takes a list")
	}
	reply.JSON(w, http.StatusOK, map[string][]float32{"embedding": append([]float32{}, slices.Concat(result.Embeddings...)...)})
	return nil
}
