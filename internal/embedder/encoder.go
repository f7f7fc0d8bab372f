package embedder

import (
	"math"
	"slices"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
)

// This file is the forward pass of a BERT encoder. Every token attends to its whole input, so
// inputs share nothing, and a layer projects all of a batch before it attends.

// encoderQueries is how many queries are scored together.
const encoderQueries = 2 * kernel.TileRows

// prepareEncoder makes room for a batch's queries, keys and scores.
func (p *pass) prepareEncoder() {
	// Products read a little past the last input, in whole tiles and vectors.
	p.batchQueries.Stride, p.keys.Stride = padded(p.Hidden), padded(kernel.RoundUp(len(p.nodes), kernel.Lanes)+kernel.Lanes)
	p.batchQueries.Data = grow(p.batchQueries.Data, (len(p.nodes)+kernel.TileRows)*p.batchQueries.Stride)
	p.keys.Data = grow(p.keys.Data, p.Hidden*p.keys.Stride)
	for _, w := range p.workers {
		w.scores = grow(w.scores, encoderQueries*padded(kernel.RoundUp(p.longest, kernel.Lanes)))
	}
}

// addPosition turns a token's row of the embedding table into the input of the first layer.
func (p *pass) addPosition(state []float32, n node) {
	for i, value := range p.tokenTypes.Row(int(n.tokenType), p.Hidden) {
		state[i] += value
	}
	p.layerNorm(state, p.positions.Row(n.position, p.Hidden), p.embeddingNorm)
}

func (p *pass) layerNorm(state, bias []float32, n norm) {
	p.kernels.LayerNorm(state, bias, n.gain, n.shift, float32(p.NormEps))
}

// projectEncoder computes the chunk's queries, keys and values. The keys are stored as columns, already scaled.
func (l *lane) projectEncoder(weights *layer) {
	l.setInputs(l.states.At(l.first, 0), &weights.attentionIn)
	l.multiply(
		product{&weights.query, l.batchQueries.At(l.first, 0), weights.query.bias},
		product{&weights.value, l.values.At(l.first, 0), weights.value.bias})
	scale := l.scoreScale()
	l.each(l.member, weights.key.panels(), func(w *worker, panel int) {
		col := panel * kernel.PanelWidth
		l.arithmetic.multiply(w, &weights.key, panel, l.rows, w.up, weights.key.bias.At(0, col))
		for i := range kernel.PanelWidth {
			keys := l.keys.At(col+i, l.first).Data[:l.rows]
			for row := range keys {
				keys[row] = w.up.Data[row*kernel.PanelWidth+i] * scale
			}
		}
	})
}

// transformEncoder takes the chunk's states through attention and the MLP.
func (l *lane) transformEncoder(weights *layer) {
	states := l.states.At(l.first, 0)
	l.each(l.member, l.Heads, l.attendBothWays)
	l.addAndNormalise(l.mixed, &weights.attentionOut, weights.attentionNorm)

	l.setInputs(states, &weights.mlpIn)
	l.each(l.member, weights.up.panels(), func(w *worker, panel int) {
		col := panel * kernel.PanelWidth
		l.arithmetic.multiply(w, &weights.up, panel, l.rows, w.up, weights.up.bias.At(0, col))
		l.kernels.GELU(l.mlp.At(0, col), w.up.Data[:l.rows*kernel.PanelWidth])
	})
	l.addAndNormalise(l.mlp, &weights.mlpOut, weights.mlpNorm)
}

// addAndNormalise adds x times its operand's matrix, and its bias, to the chunk's states, and applies a layer norm.
func (l *lane) addAndNormalise(x kernel.Rows, o *operand, n norm) {
	states, m := l.states.At(l.first, 0), o.matrices[0]
	l.setInputs(x, o)
	l.multiply(product{m, states, states})
	l.eachRow(l.member, l.rows, func(_ *worker, row int) { l.layerNorm(states.Row(row, l.Hidden), m.bias.Data, n) })
}

// attendBothWays fills one head of the chunk's mixed rows.
func (l *lane) attendBothWays(w *worker, head int) {
	col := head * l.HeadDim
	for first, end := l.first, l.first+l.rows; first < end; {
		input, _ := slices.BinarySearch(l.ends, first)
		start, last := first-l.nodes[first].position, l.ends[input]
		length, queries := last+1-start, min(encoderQueries, min(last+1, end)-first)
		width := kernel.RoundUp(length, kernel.Lanes)
		scores := kernel.Rows{Data: w.scores, Stride: padded(width)}
		l.kernels.MulFloat(scores, l.batchQueries.At(first, col), l.keys.At(col, start), queries, l.HeadDim, width)
		for query := range queries {
			l.kernels.Softmax(scores.Row(query, width), length)
		}
		l.kernels.MulFloat(l.mixed.At(first-l.first, col), scores, l.values.At(start, col), queries, length, l.HeadDim)
		first += queries
	}
}

// classify returns a cross-encoder's score for the state of an input's first token.
func (e *encoderEnds) classify(state []float32) []float32 {
	pooled := e.pooler.apply(state)
	for i, value := range pooled {
		pooled[i] = float32(math.Tanh(float64(value)))
	}
	return e.classifier.apply(pooled)
}

func (d dense) apply(x []float32) []float32 {
	out := slices.Clone(d.bias)
	for i := range out {
		var sum float32
		for j, weight := range d.weights[i*len(x):][:len(x)] {
			sum += weight * x[j]
		}
		out[i] += sum
	}
	return out
}
