package embedder

import (
	"slices"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
	"github.com/fhsnode/fhsnode/internal/model"
)

// pass is the forward pass and its memory. It runs one batch at a time.
//
// The whole batch goes through each layer before the next, so only one layer's keys and
// values are ever kept.
type pass struct {
	*weights
	kernels  *kernel.Set
	team     *team
	workers  []*worker // one for each member of the team
	lanes    []*lane
	sampling bool // the pass measures its operands
	pooling  string

	lead      []int32
	leadState []float32 // for each layer, the lead's keys and then its values
	rotations []float32 // for each position, RoPE's cosines and then its sines

	batchState
	spare batchState // the memory of batches that interrupt another
}

// batchState is all that a batch keeps from one chunk to the next.
type batchState struct {
	tree
	states, values kernel.Rows // a row for each node
	keys           kernel.Rows // a row for each node of a decoder, and a column for each of an encoder
	batchQueries   kernel.Rows // an encoder's
}

// worker is the memory of one thread.
type worker struct {
	row               []float32
	gate, up          kernel.Rows
	panel, transposed []float32
	attention
	err error
}

func newPass(w *weights, kernels *kernel.Set, threads int, pooling string) *pass {
	empty := batchState{states: newRows(0, padded(w.Hidden)), keys: newRows(0, w.KVHeads*w.HeadDim), values: newRows(0, w.KVHeads*w.HeadDim)}
	if !w.isDecoder() {
		empty.values.Stride = empty.states.Stride
	}
	p := &pass{
		weights: w, kernels: kernels, team: newTeam(threads), pooling: pooling,
		batchState: empty, spare: empty,
	}
	for range threads {
		p.workers = append(p.workers, &worker{
			row:  make([]float32, w.widest()),
			gate: newRows(chunkRows, kernel.PanelWidth), up: newRows(chunkRows, kernel.PanelWidth),
			transposed: make([]float32, kernel.PanelWidth*kernel.RoundUp(chunkRows, kernel.Lanes)),
		})
	}
	for range min(threads, maxLanes) {
		p.lanes = append(p.lanes, newLane(p))
	}
	return p
}

func newRows(count, stride int) kernel.Rows {
	return kernel.Rows{Data: make([]float32, count*stride), Stride: stride}
}

// padded makes a row an odd number of cache lines, so that a column spreads over the whole cache.
func padded(width int) int { return width | kernel.Lanes }

// dim is the length of a result.
func (w *weights) dim() int {
	if w.Classifier {
		return 1
	}
	return w.Hidden
}

// embed returns the inputs' pooled states, or a cross-encoder's scores. It calls checkpoint
// between chunks, and ends if that returns an error.
func (p *pass) embed(inputs []sequence, checkpoint func() error) ([][]float32, error) {
	if err := p.start(inputs); err != nil {
		return nil, err
	}
	for i := range p.layers {
		if err := p.runLayer(i, checkpoint); err != nil {
			return nil, err
		}
	}
	if p.finalNorm != nil {
		p.eachRow(leader, len(p.nodes)-len(p.lead), func(_ *worker, row int) {
			state := p.states.Row(len(p.lead)+row, p.Hidden)
			p.normalise(state, state, p.finalNorm)
		})
	}
	vectors := make([][]float32, len(inputs))
	p.eachRow(leader, len(inputs), func(_ *worker, i int) { vectors[i] = p.pool(p.ends[i]) })
	return vectors, nil
}

// computeLead returns the keys and values of a lead, for a pass that has none yet.
func (p *pass) computeLead(lead []int32, checkpoint func() error) ([]float32, error) {
	if len(lead) == 0 {
		return nil, nil
	}
	if err := p.start([]sequence{{tokens: lead}}); err != nil {
		return nil, err
	}
	var state []float32
	size := len(lead) * p.keys.Stride
	for i := range p.layers {
		if err := p.runLayer(i, checkpoint); err != nil {
			return nil, err
		}
		state = append(append(state, p.keys.Data[:size]...), p.values.Data[:size]...)
	}
	return state, nil
}

// interrupt lets a checkpoint run other batches, after which its own goes on where it was.
func (p *pass) interrupt(run func()) {
	p.batchState, p.spare = p.spare, p.batchState
	run()
	p.batchState, p.spare = p.spare, p.batchState
	p.forgetPaths()
}

func (p *pass) forgetPaths() {
	for _, w := range p.workers {
		w.path = w.path[:0]
	}
}

// start lays out a batch and looks up its tokens.
func (p *pass) start(inputs []sequence) error {
	if p.isDecoder() {
		p.tree = newTree(p.lead, inputs)
		p.keys.Data = grow(p.keys.Data, len(p.nodes)*p.keys.Stride)
		p.prepareAttention()
	} else {
		p.tree = newChains(inputs)
		p.prepareEncoder()
	}
	for _, rows := range []*kernel.Rows{&p.states, &p.values} {
		rows.Data = grow(rows.Data, len(p.nodes)*rows.Stride)
	}
	p.eachRow(leader, len(p.nodes)-len(p.lead), func(w *worker, row int) {
		n, state := p.nodes[len(p.lead)+row], p.states.Row(len(p.lead)+row, p.Hidden)
		if err := p.embedding.ReadFloats(state, int(n.token)*p.Hidden); err != nil {
			w.err = err
		} else if !p.isDecoder() {
			p.addPosition(state, n)
		}
	})
	return p.takeError()
}

func (p *pass) runLayer(index int, checkpoint func() error) error {
	weights := &p.layers[index]
	if !p.isDecoder() {
		if err := p.sweep(weights, checkpoint, (*lane).projectEncoder); err != nil {
			return err
		}
		return p.sweep(weights, checkpoint, (*lane).transformEncoder)
	}
	size := len(p.lead) * p.keys.Stride
	lead := p.leadState[2*index*size:]
	copy(p.keys.Data, lead[:size])
	copy(p.values.Data, lead[size:2*size])
	p.forgetPaths()
	// A lane attends to the keys of those before it, so all of them project first.
	return p.sweep(weights, checkpoint, (*lane).project, (*lane).transform)
}

// sweep takes the batch through steps, a chunk for each lane at a time.
func (p *pass) sweep(weights *layer, checkpoint func() error, steps ...func(*lane, *layer)) error {
	// Chunks are of one size, so that the last is not left with a few rows.
	total := len(p.nodes) - len(p.lead)
	lanes := min(len(p.lanes), max(1, total/leastLaneRows))
	rows := kernel.RoundUp(divideUp(total, lanes*divideUp(total, lanes*chunkRows)), kernel.TileRows)
	for first := len(p.lead); first < len(p.nodes); first += lanes * rows {
		if err := checkpoint(); err != nil {
			return err
		}
		for _, step := range steps {
			p.team.eachLane(min(lanes, divideUp(len(p.nodes)-first, rows)), func(member, i int) {
				l := p.lanes[i]
				l.member, l.first = member, first+i*rows
				l.rows = min(rows, len(p.nodes)-l.first)
				step(l, weights)
			})
		}
		if err := p.takeError(); err != nil {
			return err
		}
	}
	return nil
}

// pool returns the result of the input that ends at a node.
func (p *pass) pool(end int) []float32 {
	if p.Classifier {
		return p.classify(p.states.Row(end-p.nodes[end].position, p.Hidden))
	}
	if p.pooling == model.PoolCLS {
		return slices.Clone(p.states.Row(end-p.nodes[end].position, p.Hidden))
	}
	vector := slices.Clone(p.states.Row(end, p.Hidden))
	if p.pooling == model.PoolLast {
		return vector
	}
	for n := p.nodes[end].parent; n >= len(p.lead); n = p.nodes[n].parent {
		for i, value := range p.states.Row(n, len(vector)) {
			vector[i] += value
		}
	}
	share := 1 / float32(p.nodes[end].position+1-len(p.lead))
	for i := range vector {
		vector[i] *= share
	}
	return vector
}

// each runs a parallel loop on behalf of a member of the team.
func (p *pass) each(member, count int, task func(w *worker, index int)) {
	p.team.each(member, count, func(member, index int) { task(p.workers[member], index) })
}

// eachRow is each for tasks too small to hand out one by one.
func (p *pass) eachRow(member, rows int, task func(w *worker, row int)) {
	p.each(member, divideUp(rows, kernel.TileRows), func(w *worker, tile int) {
		for row := tile * kernel.TileRows; row < min(rows, (tile+1)*kernel.TileRows); row++ {
			task(w, row)
		}
	})
}

func (p *pass) takeError() (err error) {
	for _, w := range p.workers {
		if w.err != nil {
			err, w.err = w.err, nil
		}
	}
	return err
}

func divideUp(n, divisor int) int { return (n + divisor - 1) / divisor }
