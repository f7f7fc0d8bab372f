package embedding

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine"
)

const (
	// A batch takes minutes on the slowest boxes; anything else is quick.
	batchTimeout = 5 * time.Minute
	askTimeout   = 30 * time.Second
)

// embeddingsRequest is the body of POST /v1/embeddings.
type embeddingsRequest[Input string | []int32] struct {
	Model    string  `json:"model,omitempty"`
	Input    []Input `json:"input"`
	Encoding string  `json:"encoding_format"`
	// Normalize is known only to llama-server, where -1 leaves vectors at their own length.
	Normalize int `json:"embd_normalize,omitempty"`
}

// jsonVector is base64 of little-endian f32, or a list of numbers from an engine that ignores encoding_format.
type jsonVector []float32

func (v *jsonVector) UnmarshalJSON(text []byte) error {
	if text[0] != '"' {
		return json.Unmarshal(text, (*[]float32)(v))
	}
	var raw []byte
	if json.Unmarshal(text, &raw) != nil || len(raw)%4 != 0 {
		return errors.New("not base64 of f32 values")
	}
	*v = make(jsonVector, len(raw)/4)
	_, err := binary.Decode(raw, binary.LittleEndian, []float32(*v))
	return err
}

// postEmbeddings returns one vector for each input, and how many tokens the engine says that it read, if it says.
// A dim of zero takes vectors of any length.
func postEmbeddings[Input string | []int32](ctx context.Context, client *engine.Client, request embeddingsRequest[Input], dim int) ([][]float32, int, error) {
	var reply struct {
		Data []struct {
			Index     int        `json:"index"`
			Embedding jsonVector `json:"embedding"`
		} `json:"data"`
		Usage struct {
			Tokens int `json:"prompt_tokens"`
		} `json:"usage"`
	}
	ctx, cancel := within(ctx, batchTimeout)
	defer cancel()
	request.Encoding = "base64"
	if err := client.Post(ctx, "/v1/embeddings", request, &reply); err != nil {
		return nil, 0, err
	}
	garbled := &engine.Error{Kind: engine.Failed, Reason: "the engine's reply does not hold one vector for each input"}
	if len(reply.Data) != len(request.Input) {
		return nil, 0, garbled
	}
	vectors := make([][]float32, len(request.Input))
	for _, item := range reply.Data {
		if item.Index < 0 || item.Index >= len(vectors) || vectors[item.Index] != nil || len(item.Embedding) == 0 || dim > 0 && len(item.Embedding) != dim {
			return nil, 0, garbled
		}
		vectors[item.Index] = item.Embedding
	}
	return vectors, max(reply.Usage.Tokens, 0), nil
}

func within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, limit, &engine.Error{Kind: engine.Timeout, Reason: fmt.Sprintf("the engine gave no answer in %s", limit)})
}
