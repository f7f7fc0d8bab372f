package embedder

import (
	"context"
	"math"
	"math/rand/v2"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
	"github.com/fhsnode/fhsnode/internal/model"
)

// A few channels of a model's activations are far larger than the rest, and so set the step that all
// are rounded to. Dividing such a channel and multiplying its weights by the same number leaves the
// product as it was. The error of both roundings is least if each channel then has the same size on both sides.

// sampleActivations measures each operand's channels, in float. Which channels are large depends
// little on the text, so it runs a fixed draw of tokens, which serves every language and space.
func (p *pass) sampleActivations(ctx context.Context) error {
	sampler := newPass(p.weights, p.kernels, len(p.workers), model.PoolMean)
	sampler.lanes, sampler.sampling = sampler.lanes[:1], true
	sampler.lanes[0].arithmetic = p.newFloatArithmetic()
	random := rand.NewPCG(1, 1)
	var inputs []sequence
	for _, length := range []int{2, 2, 4, 4, 4, 8, 8, 16, 32, 112} {
		tokens := make([]int32, min(length, p.Context))
		for i := range tokens {
			tokens[i] = int32(random.Uint64() % uint64(p.Vocab))
		}
		inputs = append(inputs, sequence{tokens: tokens})
	}
	defer sampler.team.startHelpers()()
	_, err := sampler.embed(inputs, ctx.Err)
	return err
}

// sample adds a row to the operand's energy. Every row counts the same, as each has its own scale.
func (o *operand) sample(x, scratch []float32) {
	o.energy = grow(o.energy, len(x))[:len(x)]
	for i, value := range x {
		if o.norm != nil {
			value *= o.norm[i]
		}
		scratch[i] = value
	}
	addEnergy(o.energy, scratch[:len(x)])
}

// addEnergy adds each value's share of the row's sum of squares.
func addEnergy(energy, row []float32) {
	var total float32
	for _, value := range row {
		total += value * value
	}
	if total > 1e-30 && total <= math.MaxFloat32 {
		share := 1 / total
		for i, value := range row {
			energy[i] += value * value * share
		}
	}
}

// balance returns what to multiply each channel's weights by.
func (o *operand) balance() ([]float32, error) {
	depth := o.matrices[0].depth
	weights, panel := make([]float32, depth), make([]float32, kernel.PanelWidth*depth)
	for _, m := range o.matrices {
		for i := range m.panels() {
			if err := m.readPanel(panel, i); err != nil {
				return nil, err
			}
			for row := range kernel.PanelWidth {
				addEnergy(weights, panel[row*depth:][:depth])
			}
		}
	}
	factors, divisors := levels(o.energy), levels(weights)
	for i := range factors {
		factors[i] = float32(math.Sqrt(math.Sqrt(float64(factors[i] / divisors[i]))))
	}
	return factors, nil
}

// levels gives each channel's energy as a multiple of the mean. A channel that was quiet in the
// sample may not always be, so each has a floor.
func levels(energy []float32) []float32 {
	const floor = 0.01
	total := float32(math.SmallestNonzeroFloat32)
	for _, value := range energy {
		total += value
	}
	all := make([]float32, len(energy))
	for i, value := range energy {
		all[i] = value/total*float32(len(energy)) + floor
	}
	return all
}
