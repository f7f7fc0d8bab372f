package embedder

import (
	"math"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
)

const (
	// attentionSpan is how many nodes make one task.
	attentionSpan = 2 * kernel.TileRows
	// chainQueries is about how many query heads are scored together.
	chainQueries = 2 * kernel.TileRows
)

// attention is one thread's view of the tree: one head's keys and values along the path from
// the root to a node. Nodes come in depth-first order, so the path changes little between them.
type attention struct {
	head       int
	path       []int
	pathKeys   columns
	pathValues []float32

	heads  []float32 // the queries of a chain, and then what they gather
	scores []float32
}

// group is the number of query heads that share a key head.
func (w *weights) group() int { return w.Heads / w.KVHeads }

func (w *weights) chainLength() int { return max(1, chainQueries/w.group()) }

// scoreScale is the usual scale of attention scores, adjusted for a softmax that works in powers of two.
func (w *weights) scoreScale() float32 { return float32(math.Log2E / math.Sqrt(float64(w.HeadDim))) }

// prepareAttention makes room for the tree's longest path.
func (p *pass) prepareAttention() {
	positions := kernel.RoundUp(p.longest, columnBlock)
	queries := kernel.RoundUp(p.chainLength()*p.group(), kernel.TileRows)
	for _, w := range p.workers {
		if len(w.pathValues) < positions*p.HeadDim {
			w.attention = attention{
				path: make([]int, 0, positions), pathKeys: newColumns(positions, p.HeadDim), pathValues: make([]float32, positions*p.HeadDim),
				heads: make([]float32, queries*p.HeadDim), scores: make([]float32, queries*padded(positions)),
			}
		}
	}
	half := p.HeadDim / 2
	for position := len(p.rotations) / p.HeadDim; position < p.longest; position++ {
		rotation := make([]float32, p.HeadDim)
		for i := range half {
			// The angle is rounded to float32, as it was when the model was trained.
			frequency := 1 / float32(math.Pow(p.RopeTheta, float64(i)/float64(half)))
			sin, cos := math.Sincos(float64(float32(position) * frequency))
			rotation[i], rotation[half+i] = float32(cos), float32(sin)
		}
		p.rotations = append(p.rotations, rotation...)
	}
}

func (p *pass) rotation(position int) []float32 { return p.rotations[position*p.HeadDim:][:p.HeadDim] }

// attend fills the chunk's mixed rows from its queries.
func (l *lane) attend() {
	first, rows := l.first, l.rows
	spans, longest := divideUp(rows, attentionSpan), l.chainLength()
	l.each(l.member, l.KVHeads*spans, func(w *worker, task int) {
		head, row := task/spans, task%spans*attentionSpan
		for end := min(row+attentionSpan, rows); row < end; {
			length := 1
			for length < longest && row+length < end && l.nodes[first+row+length].parent == first+row+length-1 {
				length++
			}
			l.attendChain(w, head, row, l.nodes[first+row:][:length], first+row+length-1)
			row += length
		}
	})
}

// attendChain handles nodes that follow one another in an input and end at the node last.
// Positions after a query's own get a weight of zero, which leaves its sums as they were.
func (l *lane) attendChain(w *worker, head, row int, chain []node, last int) {
	l.loadPath(w, head, last)
	group, positions := l.group(), len(w.path)
	width, queries := group*l.HeadDim, group*len(chain)
	heads := kernel.Rows{Data: w.heads, Stride: l.HeadDim}
	scores := kernel.Rows{Data: w.scores, Stride: padded(kernel.RoundUp(positions, kernel.Lanes))}

	scale := l.scoreScale()
	for i, n := range chain {
		l.kernels.RoPE(w.heads[i*width:], l.queries.At(row+i, head*width).Data[:width], l.rotation(n.position), scale)
	}
	w.pathKeys.multiply(l.kernels, scores, heads, queries, l.HeadDim, positions)
	for i, n := range chain {
		for query := i * group; query < (i+1)*group; query++ {
			l.kernels.Softmax(scores.Row(query, kernel.RoundUp(positions, kernel.Lanes)), n.position+1)
		}
	}
	l.kernels.MulFloat(heads, scores, kernel.Rows{Data: w.pathValues, Stride: l.HeadDim}, queries, positions, l.HeadDim)
	for i := range chain {
		copy(l.mixed.At(row+i, head*width).Data, w.heads[i*width:][:width])
	}
}

// loadPath makes the worker's path end at a node, and keeps the part that is already right.
func (p *pass) loadPath(w *worker, head, n int) {
	known := len(w.path)
	if w.head != head {
		w.head, known = head, 0
	}
	w.path = w.path[:p.nodes[n].position+1]
	key := w.row[:p.HeadDim]
	for position := len(w.path) - 1; position >= known || position >= 0 && w.path[position] != n; position-- {
		w.path[position] = n
		p.kernels.RoPE(key, p.keys.At(n, head*p.HeadDim).Data[:p.HeadDim], p.rotation(position), 1)
		w.pathKeys.set(position, key)
		copy(w.pathValues[position*p.HeadDim:], p.values.At(n, head*p.HeadDim).Data[:p.HeadDim])
		n = p.nodes[n].parent
	}
}
