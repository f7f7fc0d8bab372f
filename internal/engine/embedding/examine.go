package embedding

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/internal/engine"
)

// A llama-server does not say how it pools, and some settings give wrong vectors with no error.
// So one that we did not start is tested with a few inputs before it is used.

const (
	examLength = 48
	examText   = "Seven geese crossed the frozen river before noon, while the miller counted sacks of barley and his daughter " +
		"repaired a clock. Nobody expected rain in April; yet thunder rolled over the orchard, two horses bolted, and " +
		"the village band stopped playing halfway through a waltz that everyone had known since childhood."
)

func (l *Llama) misconfigured(cause string) error {
	fix := strings.Join(l.options.Args(), " ")
	if l.Native {
		fix = "--embeddings -kvu, and the model's own pooling"
	}
	return &engine.Error{Kind: engine.Refused, Reason: fmt.Sprintf("the engine cannot be used: %s; run llama-server with %s", cause, fix)}
}

// explain turns the server's refusal of a good request into advice.
func (l *Llama) explain(err error) error {
	refusal, ok := errors.AsType[*engine.Error](err)
	if !ok || refusal.Status == 0 {
		return err
	}
	switch refusal.Kind {
	case engine.NotFound:
		return l.misconfigured("it does not serve embeddings")
	case engine.TooLong:
		return l.misconfigured("its batch size is too small")
	case engine.Refused:
		return l.misconfigured("it does not pool")
	}
	return err
}

func (l *Llama) examine(ctx context.Context) error {
	tokens, err := l.Tokenize(ctx, examText)
	if err != nil {
		return err
	}
	if len(tokens) < examLength {
		return l.misconfigured("its tokenizer drops text")
	}
	if !l.Native { // An embedding model pools as the server likes, and the probes show whether that is the usual way.
		if err := l.examinePooling(ctx, tokens[:examLength]); err != nil {
			return err
		}
	}
	return l.examineBatching(ctx, tokens)
}

// examinePooling uses this: under the mean, n times the vector of n tokens less n-1 times that of
// their first n-1 is one hidden state. Under last-token pooling it is many times as long.
func (l *Llama) examinePooling(ctx context.Context, tokens []int32) error {
	var vectors [3][]float32
	n := len(tokens)
	for i, length := range []int{2, n - 1, n} {
		alone, err := l.pooled(ctx, [][]int32{tokens[:length]})
		if err != nil {
			return err
		}
		vectors[i] = alone[0]
	}
	short, prefix, whole := vectors[0], vectors[1], vectors[2]
	ordinary := distance(1, short, 0, short)
	last := distance(float64(n), whole, float64(n-1), prefix) > 5*ordinary
	switch {
	case math.Abs(ordinary-1) < 1e-3 && math.Abs(distance(1, whole, 0, whole)-1) < 1e-3:
		return l.misconfigured("it is too old to give vectors at their raw length, so update it")
	case distance(1, whole, 1, short) < 0.05*ordinary:
		return l.misconfigured("it pools by the first token")
	case last && !l.options.Last:
		return l.misconfigured("it pools by the last token, and Config.Pooling is mean")
	case !last && l.options.Last:
		return l.misconfigured("it pools by the mean, and Config.Pooling is last")
	}
	return nil
}

// examineBatching catches --pooling mean on several slots without -kvu, which mixes up inputs of unequal length.
func (l *Llama) examineBatching(ctx context.Context, tokens []int32) error {
	var inputs [][]int32
	for i, length := range []int{1, 7, 2, 12, 3, 1, 9, 4, 2, 6, 1, 5} {
		inputs = append(inputs, tokens[3*i:3*i+length])
		if l.Native {
			inputs[i] = slices.Concat(l.Prefix, inputs[i], l.Suffix)
		}
	}
	together, err := l.Embed(ctx, inputs)
	if err != nil {
		return err
	}
	for i := range inputs {
		alone, err := l.Embed(ctx, inputs[i:i+1])
		if err != nil {
			return err
		}
		// Rounding moves a vector by a few hundredths of its length.
		if distance(1, together[i], 1, alone[0]) > 0.12*distance(1, alone[0], 0, alone[0]) {
			return l.misconfigured("its vectors change with what else is in a batch, as they do without -kvu")
		}
	}
	return nil
}

// distance is the length of xa - yb.
func distance(x float64, a []float32, y float64, b []float32) float64 {
	var sum float64
	for i := range a {
		d := x*float64(a[i]) - y*float64(b[i])
		sum += d * d
	}
	return math.Sqrt(sum)
}
