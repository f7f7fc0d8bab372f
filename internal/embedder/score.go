package embedder

import (
	"context"
	"fmt"
	"math"

	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

// maxLogitError is how far quantisation may move a cross-encoder's score for a probe.
const maxLogitError = 0.3

// Score returns a cross-encoder's logit for each pair, in order. A higher one is a better match.
func (e *Embedder) Score(ctx context.Context, pairs []tokenizer.Pair) ([]float32, error) {
	if kind := e.weights.Kind(); kind != model.CrossEncoder {
		return nil, fmt.Errorf("only a cross-encoder scores pairs of texts, and this model's kind is %s", kind)
	}
	inputs := make([]sequence, len(pairs))
	for i, pair := range pairs {
		inputs[i] = sequence{pair.Tokens, pair.Second}
	}
	results, err := e.run(ctx, inputs)
	if err != nil {
		return nil, err
	}
	logits := make([]float32, len(results))
	for i, result := range results {
		if result.Err != nil {
			return nil, fmt.Errorf("pair %d: %w", i, result.Err)
		}
		logits[i] = result.Vector[0]
	}
	return logits, nil
}

// scoringProbes returns pairs that match well and badly, to check a cross-encoder's quantisation by.
func scoringProbes(dir string, window int) (probes []sequence, err error) {
	words, err := tokenizer.Load(dir)
	if err != nil {
		return nil, err
	}
	for _, query := range []string{"When did the ferries leave?", "What do leaves make from sunlight?"} {
		for _, document := range []string{"The 3 ferries left the harbour at dawn.", "In photosynthesis a plant turns light into sugar."} {
			pair := words.Pair(words.Encode(query), words.Encode(document), window)
			probes = append(probes, sequence{pair.Tokens, pair.Second})
		}
	}
	return probes, nil
}

func logitsAgree(float, quantised [][]float32) error {
	for i := range float {
		if change := math.Abs(float64(float[i][0] - quantised[i][0])); !(change <= maxLogitError) {
			return fmt.Errorf("a score changes by %.2f, and at most %v is allowed", change, maxLogitError)
		}
	}
	return nil
}
