package embedding

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"

	"github.com/fhsnode/fhsnode/internal/engine"
)

const (
	// No embedding model reads fewer tokens than this, so a shorter text is never cut.
	smallestWindow = 100
	// specialTokens is the most that a model adds to a text, which otherwise has no more tokens than bytes.
	specialTokens = 4
)

// OpenAI is one model behind any /v1/embeddings, such as Ollama's or vLLM's. It is safe for concurrent use.
//
// Such an engine tokenizes for itself and states no window, and some cut a long text without a word.
// So before OpenAI passes on the vector of a text that is longer than any before, it tests whether
// the engine reads that far.
type OpenAI struct {
	// Model is the engine's own name for the model.
	Model string
	Dim   int

	client *engine.Client

	mu sync.Mutex
	// The engine is known to read or refuse a text of up to readsWhole tokens, and to cut one of cutsFrom or more.
	readsWhole, cutsFrom int
}

// Text is an input of [OpenAI.Embed], and then its result.
type Text struct {
	Text string
	// Truncate lets the engine cut the text.
	Truncate bool

	Vector []float32
	// Tokens is the text's share of the count that the engine gave for its batch. Set it beforehand if it is known.
	Tokens int
	// Err is set if the engine would have cut the text.
	Err error
}

// ConnectOpenAI tries the model, which may be unnamed if the engine has only one.
// An error of the kind [engine.Refused] means that the operator must name another.
func ConnectOpenAI(ctx context.Context, client *engine.Client, model string) (*OpenAI, error) {
	o := &OpenAI{Model: model, client: client, readsWhole: smallestWindow, cutsFrom: math.MaxInt}
	listed, err := o.modelNames(ctx)
	if err != nil {
		return nil, err
	}
	if model == "" && len(listed) == 1 {
		o.Model = listed[0]
	}
	refuse := func(cause string) error {
		return &engine.Error{Kind: engine.Refused, Reason: fmt.Sprintf("%s: set Config.Model to one of its embedding models (it lists %.60q)", cause, listed[:min(len(listed), 20)])}
	}
	if o.Model == "" {
		return nil, refuse("the engine does not have exactly one model")
	}
	vectors, _, err := o.post(ctx, "water")
	if kind := engine.KindOf(err); kind == engine.NotFound || kind == engine.Refused {
		return nil, refuse(fmt.Sprintf("the engine gives no embeddings for %q", o.Model))
	} else if err != nil {
		return nil, err
	}
	o.Dim = len(vectors[0])
	return o, nil
}

// modelNames returns nothing, and no error, for an engine that has no list.
func (o *OpenAI) modelNames(ctx context.Context) ([]string, error) {
	ctx, cancel := within(ctx, askTimeout)
	defer cancel()
	models, err := o.client.Models(ctx)
	if err != nil && !lacksRoute(err) {
		return nil, err
	}
	var names []string
	for _, model := range models {
		names = append(names, model.ID)
	}
	return names, nil
}

// lacksRoute reports whether the engine answered, but not with what was asked for.
func lacksRoute(err error) bool {
	kind := engine.KindOf(err)
	return kind == engine.NotFound || kind == engine.Refused || kind == engine.Failed
}

// Check returns an error if the engine is gone. It embeds nothing, so that an idle engine may unload the model.
func (o *OpenAI) Check(ctx context.Context) error {
	_, err := o.modelNames(ctx)
	return err
}

func (o *OpenAI) post(ctx context.Context, texts ...string) ([][]float32, int, error) {
	return postEmbeddings(ctx, o.client, embeddingsRequest[string]{Model: o.Model, Input: texts}, o.Dim)
}

func (o *OpenAI) limits() (readsWhole, cutsFrom int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.readsWhole, o.cutsFrom
}

// Embed gives each text its result. One text that the engine refuses fails them all.
func (o *OpenAI) Embed(ctx context.Context, texts []*Text) error {
	var safe []*Text
	for _, text := range texts {
		if readsWhole, _ := o.limits(); text.Truncate || len(text.Text)+specialTokens <= readsWhole {
			safe = append(safe, text)
		} else if err := o.embedLong(ctx, text); err != nil {
			return err
		}
	}
	return o.embedTogether(ctx, safe)
}

func (o *OpenAI) embedTogether(ctx context.Context, texts []*Text) error {
	if len(texts) == 0 {
		return nil
	}
	inputs := make([]string, len(texts))
	for i, text := range texts {
		inputs[i] = text.Text
	}
	vectors, tokens, err := o.post(ctx, inputs...)
	if err != nil {
		return err
	}
	bytes := 0
	for i, text := range texts {
		text.Vector, tokens = vectors[i], max(tokens-text.Tokens, 0)
		if text.Tokens == 0 {
			bytes += len(text.Text)
		}
	}
	for _, text := range texts {
		if text.Tokens == 0 {
			text.Tokens = int(int64(tokens) * int64(len(text.Text)) / int64(max(bytes, 1)))
			tokens, bytes = tokens-text.Tokens, bytes-len(text.Text)
		}
	}
	return nil
}

// embedLong sends a text alone, to learn its number of tokens.
func (o *OpenAI) embedLong(ctx context.Context, text *Text) error {
	if err := o.embedTogether(ctx, []*Text{text}); err != nil {
		return err
	}
	whole, err := o.readsPast(ctx, cmp.Or(text.Tokens, len(text.Text)))
	if err == nil && !whole {
		text.Vector, text.Err = nil, errors.New("the engine would read only the start of this input: split it, or ask for it to be truncated")
	}
	return err
}

// readsPast reports whether the engine would not cut a text of that many tokens.
// It sends two texts that differ only after so many tokens: an engine that cuts gives them one vector.
func (o *OpenAI) readsPast(ctx context.Context, tokens int) (bool, error) {
	if readsWhole, cutsFrom := o.limits(); tokens <= readsWhole || tokens >= cutsFrom {
		return tokens <= readsWhole, nil
	}
	// One test at twice the length saves one for each slightly longer text.
	for _, length := range []int{2 * tokens, tokens} {
		if _, cutsFrom := o.limits(); length >= cutsFrom {
			continue
		}
		known, err := o.testLength(ctx, length)
		if engine.KindOf(err) == engine.Failed && length > tokens {
			continue // Some engines report a text that is too long as their own failure.
		} else if err != nil {
			return false, err
		}
		o.mu.Lock()
		o.readsWhole = max(o.readsWhole, known)
		if known == 0 {
			o.cutsFrom = min(o.cutsFrom, length)
		}
		o.mu.Unlock()
		if known > 0 {
			return true, nil
		}
	}
	return false, nil
}

// testLength returns up to how many tokens the engine is now known not to cut, or zero if it cuts at this length.
func (o *OpenAI) testLength(ctx context.Context, length int) (int, error) {
	var vectors [2][]float32
	for i, ending := range []string{" cat", " tax"} {
		// Each goes alone, since its place in a batch can change a vector slightly.
		alone, _, err := o.post(ctx, "a"+strings.Repeat(" a", length-1)+strings.Repeat(ending, 2+length/32))
		if kind := engine.KindOf(err); kind == engine.TooLong || kind == engine.Refused {
			return math.MaxInt, nil // This engine refuses what it cannot read.
		} else if err != nil {
			return 0, err
		}
		vectors[i] = alone[0]
	}
	if distance(1, vectors[0], 1, vectors[1]) < 0.02*distance(1, vectors[0], 0, vectors[0]) {
		return 0, nil
	}
	return length, nil
}
