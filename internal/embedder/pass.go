package embedder

import (
	"math"
	"slices"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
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
	poolLast bool

	lead      []int32
	leadState []float32 // for each layer, the lead's keys and then its values
	rotations []float32 // for each position, RoPE's cosines and then its sines

	tree
	states, keys, values kernel.Rows // a row for each node
}

// worker is the memory of one thread.
type worker struct {
	row               []float32
	gate, up          kernel.Rows
	panel, transposed []float32
	attention
	err error
}

func newPass(w *weights, kernels *kernel.Set, config Config) *pass {
	p := &pass{
		weights: w, kernels: kernels, team: newTeam(config.Threads), poolLast: config.PoolLast,
		states: newRows(0, padded(w.Hidden)), keys: newRows(0, w.KVHeads*w.HeadDim), values: newRows(0, w.KVHeads*w.HeadDim),
	}
	for range config.Threads {
		p.workers = append(p.workers, &worker{
			row:  make([]float32, w.widest()),
			gate: newRows(chunkRows, kernel.PanelWidth), up: newRows(chunkRows, kernel.PanelWidth),
			transposed: make([]float32, kernel.PanelWidth*kernel.RoundUp(chunkRows, kernel.Lanes)),
		})
	}
	for range min(config.Threads, maxLanes) {
		p.lanes = append(p.lanes, newLane(p))
	}
	return p
}

func newRows(count, stride int) kernel.Rows {
	return kernel.Rows{Data: make([]float32, count*stride), Stride: stride}
}

// padded makes a row an odd number of cache lines, so that a column spreads over the whole cache.
func padded(width int) int { return width | kernel.Lanes }

// embed returns the inputs' pooled states, unless stop returns an error first.
func (p *pass) embed(inputs [][]int32, stop func() error) ([][]float32, error) {
	defer p.team.startHelpers()()
	if err := p.start(inputs); err != nil {
		return nil, err
	}
	for i := range p.layers {
		if err := p.runLayer(i, stop); err != nil {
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
func (p *pass) computeLead(lead []int32, stop func() error) ([]float32, error) {
	if len(lead) == 0 {
		return nil, nil
	}
	defer p.team.startHelpers()()
	if err := p.start([][]int32{lead}); err != nil {
		return nil, err
	}
	var state []float32
	size := len(lead) * p.keys.Stride
	for i := range p.layers {
		if err := p.runLayer(i, stop); err != nil {
			return nil, err
		}
		state = append(append(state, p.keys.Data[:size]...), p.values.Data[:size]...)
	}
	return state, nil
}

// start lays out a batch and looks up its tokens.
func (p *pass) start(inputs [][]int32) error {
	p.tree = newTree(p.lead, inputs)
	for _, rows := range []*kernel.Rows{&p.states, &p.keys, &p.values} {
		rows.Data = grow(rows.Data, len(p.nodes)*rows.Stride)
	}
	p.prepareAttention()
	p.eachRow(leader, len(p.nodes)-len(p.lead), func(w *worker, row int) {
		row += len(p.lead)
		if err := p.embedding.ReadFloats(p.states.Row(row, p.Hidden), int(p.nodes[row].token)*p.Hidden); err != nil {
			w.err = err
		}
	})
	return p.takeError()
}

func (p *pass) runLayer(index int, stop func() error) error {
	size := len(p.lead) * p.keys.Stride
	lead := p.leadState[2*index*size:]
	copy(p.keys.Data, lead[:size])
	copy(p.values.Data, lead[size:2*size])
	for _, w := range p.workers {
		w.path = w.path[:0]
	}
	// Chunks are of one size, so that the last is not left with a few rows.
	total := len(p.nodes) - len(p.lead)
	lanes := min(len(p.lanes), max(1, total/leastLaneRows))
	rows := kernel.RoundUp(divideUp(total, lanes*divideUp(total, lanes*chunkRows)), kernel.TileRows)
	for first := len(p.lead); first < len(p.nodes); first += lanes * rows {
		if err := stop(); err != nil {
			return err
		}
		// A lane attends to the keys of those before it, so all of them project first.
		for _, step := range []func(*lane, *layer){(*lane).project, (*lane).transform} {
			p.team.eachLane(min(lanes, divideUp(len(p.nodes)-first, rows)), func(member, i int) {
				l := p.lanes[i]
				l.member, l.first = member, first+i*rows
				l.rows = min(rows, len(p.nodes)-l.first)
				step(l, &p.layers[index])
			})
		}
		if err := p.takeError(); err != nil {
			return err
		}
	}
	return nil
}

// pool returns the vector of the input that ends at a node.
func (p *pass) pool(end int) []float32 {
	vector := slices.Clone(p.states.Row(end, p.Hidden))
	if p.poolLast {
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

func overflowed(vector []float32) bool {
	const exponent = 0x7f800000
	return slices.ContainsFunc(vector, func(value float32) bool { return math.Float32bits(value)&exponent == exponent })
}
