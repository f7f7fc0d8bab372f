package embedder

import "github.com/fhsnode/fhsnode/internal/embedder/kernel"

const (
	// chunkRows is how many tokens go through a layer together: enough to pay for fetching
	// its weights, and few enough to stay in the cache.
	chunkRows = 16 * kernel.TileRows
	// leastLaneRows is where a lane of its own serves a thread better than a share of the weights.
	leastLaneRows = 3 * kernel.TileRows
	// maxLanes bounds memory. Further threads help within the lanes.
	maxLanes = 8
)

// lane takes a chunk of consecutive nodes through a layer.
type lane struct {
	*pass
	arithmetic          arithmetic
	queries, mixed, mlp kernel.Rows // a row for each node of the chunk

	member      int // who runs the lane at present
	first, rows int // the chunk
}

func newLane(p *pass) *lane {
	l := &lane{pass: p, mixed: newRows(chunkRows, padded(p.Heads*p.HeadDim)), mlp: newRows(chunkRows, padded(p.Intermediate))}
	if p.isDecoder() {
		l.queries = newRows(chunkRows, l.mixed.Stride)
	}
	return l
}

// project computes a decoder chunk's queries, keys and values.
func (l *lane) project(weights *layer) {
	l.setInputs(l.states.At(l.first, 0), &weights.attentionIn)
	l.multiply(
		product{&weights.query, l.queries, weights.query.bias},
		product{&weights.key, l.keys.At(l.first, 0), weights.key.bias},
		product{&weights.value, l.values.At(l.first, 0), weights.value.bias})
}

// transform adds the results of attention and of the MLP to a decoder chunk's states.
func (l *lane) transform(weights *layer) {
	states := l.states.At(l.first, 0)
	l.attend()
	l.setInputs(l.mixed, &weights.attentionOut)
	l.multiply(product{&weights.out, states, states})

	l.setInputs(states, &weights.mlpIn)
	l.each(l.member, weights.gate.panels(), func(w *worker, panel int) {
		l.arithmetic.multiply(w, &weights.gate, panel, l.rows, w.gate, weights.gate.bias)
		l.arithmetic.multiply(w, &weights.up, panel, l.rows, w.up, weights.up.bias)
		l.kernels.SwiGLU(l.mlp.At(0, panel*kernel.PanelWidth), w.gate.Data[:l.rows*kernel.PanelWidth], w.up.Data)
	})
	l.setInputs(l.mlp, &weights.mlpOut)
	l.multiply(product{&weights.down, states, states})
}

func (l *lane) setInputs(x kernel.Rows, o *operand) {
	depth := o.matrices[0].depth
	for row := 0; l.sampling && row < l.rows; row++ {
		o.sample(x.Row(row, depth), l.workers[l.member].row)
	}
	l.eachRow(l.member, l.rows, func(w *worker, row int) { l.arithmetic.setInput(w, row, x.Row(row, depth), o) })
}

// product stands for out = add + inputs*matrix.
type product struct {
	*matrix
	out, add kernel.Rows
}

func (l *lane) multiply(products ...product) {
	panels := 0
	for _, product := range products {
		panels += product.panels()
	}
	l.each(l.member, panels, func(w *worker, panel int) {
		rest := products
		for ; panel >= rest[0].panels(); rest = rest[1:] {
			panel -= rest[0].panels()
		}
		col := panel * kernel.PanelWidth
		l.arithmetic.multiply(w, rest[0].matrix, panel, l.rows, rest[0].out.At(0, col), rest[0].add.At(0, col))
	})
}
