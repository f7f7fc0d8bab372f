package search

import (
	"context"
	"errors"
	"fmt"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/proto"
)

// DefaultModel reads some fifty languages, and finds a passage in one for a question in another.
const DefaultModel = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

// batchParts is how many parts are embedded in one call, and saved in one write.
const batchParts = 64

// errRefusedText is the model's refusal of a text, which it would repeat if it were asked again.
var errRefusedText = errors.New("the model cannot read a part of it")

// Embedder makes vectors, as an embedsat.Model does.
type Embedder interface {
	WaitReady(ctx context.Context) (space.Space, error)
	Embed(ctx context.Context, items []wire.Item) (wire.Reply, error)
	// Prompts returns what to put before a question and before a passage.
	Prompts() (query, document string)
}

// encoder is an Embedder held to the space that it began in, since vectors of two spaces cannot be compared.
type encoder struct {
	embedder                    Embedder
	space                       space.Space
	label                       space.Label
	queryPrompt, documentPrompt string
}

func newEncoder(ctx context.Context, embedder Embedder) (*encoder, error) {
	first, err := embedder.WaitReady(ctx)
	if err != nil {
		return nil, err
	}
	e := &encoder{embedder: embedder, space: first, label: first.Label()}
	e.queryPrompt, e.documentPrompt = embedder.Prompts()
	return e, nil
}

func (e *encoder) embed(ctx context.Context, prompt string, texts []string) ([]space.Vector, error) {
	items := make([]wire.Item, len(texts))
	for i, text := range texts {
		items[i] = wire.Item{Text: prompt + text}
	}
	reply, err := e.embedder.Embed(ctx, items)
	if err != nil {
		return nil, err
	}
	if reply.Space != e.label { // An outside engine has restarted, perhaps with another model.
		if now, err := e.embedder.WaitReady(ctx); err != nil || now.Label() != reply.Space || e.space.Match(now) != nil {
			return nil, proto.Errorf(proto.UpstreamUnavailable, "the engine's model has changed: restart this Satellite to search with the new one")
		}
	}
	vectors := make([]space.Vector, len(texts))
	for i, result := range reply.Results {
		if result.Err != nil {
			return nil, fmt.Errorf("%w: %w", errRefusedText, result.Err)
		}
		vectors[i] = result.Vector
	}
	return vectors, nil
}

func (e *encoder) question(ctx context.Context, text string) (question, error) {
	text = tidy(text)
	vectors, err := e.embed(ctx, e.queryPrompt, []string{text})
	if err != nil {
		return question{}, forCaller(err)
	}
	return question{text, newQuestionVector(vectors[0])}, nil
}

// fill gives a document the vectors of its parts. It embeds those that the store, which may be nil,
// does not have, and calls progress with their number after each batch.
func (e *encoder) fill(ctx context.Context, d *document, parts []string, store *vectorStore, progress func(int)) error {
	size := packedSize(e.space.Dim)
	d.vectors = make([]byte, size*len(parts))
	vectorOf := func(part int) []byte { return d.vectors[part*size : (part+1)*size] }
	missing, err := store.load(d.keys, vectorOf)
	for err == nil && len(missing) > 0 {
		batch := missing[:min(len(missing), batchParts)]
		missing = missing[len(batch):]
		texts := make([]string, len(batch))
		for i, part := range batch {
			texts[i] = parts[part]
		}
		vectors, err := e.embed(ctx, e.documentPrompt, texts)
		if err != nil {
			return err
		}
		for i, part := range batch {
			pack(vectorOf(part), vectors[i])
		}
		if err := store.save(d.keys, batch, vectorOf); err != nil {
			return err
		}
		progress(len(batch))
	}
	return err
}

// forCaller lets the caller read why its text was refused.
func forCaller(err error) error {
	if errors.Is(err, errRefusedText) {
		return proto.Errorf(proto.InvalidArguments, "%v", err)
	}
	return err
}
