package embedder

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"sync"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
)

// A layer's file holds, for each of its operands, the gains as little-endian float32 and then the
// panels of the operand's matrices. All spaces of the model share it.

// mapLayers maps each layer's quantised weights, and first makes those that are missing.
func (p *pass) mapLayers(ctx context.Context, files cache) error {
	name := "layer-%02d"
	if p.kernels.Narrow() {
		name += "-narrow"
	}
	sample := sync.OnceValue(func() error { return p.sampleActivations(ctx) })
	for i := len(p.mapped); i < len(p.layers); i++ {
		l := &p.layers[i]
		if err := ctx.Err(); err != nil {
			return err
		}
		file, err := files.open(ctx, fmt.Sprintf(name, i+1), p.layerBytes(l), func(payload []byte) error {
			if err := sample(); err != nil {
				return err
			}
			return p.placeOperands(l, payload, p.quantise)
		})
		if err != nil {
			return err
		}
		p.mapped = append(p.mapped, file)
		if err := p.placeOperands(l, file[cacheHeader:], readGains); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) matrixBytes(m *matrix) int { return m.panels() * p.kernels.PanelBytes(m.depth) }

func (p *pass) layerBytes(l *layer) (size int) {
	for _, o := range l.operands() {
		size += 4 * o.matrices[0].depth
		for _, m := range o.matrices {
			size += p.matrixBytes(m)
		}
	}
	return size
}

// placeOperands shares a layer's payload out among its matrices, and calls use for each operand.
func (p *pass) placeOperands(l *layer, payload []byte, use func(o *operand, gains []byte) error) error {
	take := func(size int) (part []byte) {
		part, payload = payload[:size], payload[size:]
		return part
	}
	for _, o := range l.operands() {
		gains := take(4 * o.matrices[0].depth)
		for _, m := range o.matrices {
			m.quantised = take(p.matrixBytes(m))
		}
		if err := use(o, gains); err != nil {
			return err
		}
	}
	return nil
}

func readGains(o *operand, gains []byte) error {
	o.gains, o.energy = make([]float32, len(gains)/4), nil
	_, err := binary.Decode(gains, binary.LittleEndian, o.gains)
	return err
}

// quantise fills in an operand's gains and panels.
func (p *pass) quantise(o *operand, gains []byte) error {
	factors, err := o.balance()
	if err != nil {
		return err
	}
	for _, m := range o.matrices {
		size := kernel.PanelWidth * m.depth
		p.each(leader, m.panels(), func(w *worker, panel int) {
			w.panel = grow(w.panel, size)
			if err := m.readPanel(w.panel, panel); err != nil {
				w.err = err
				return
			}
			p.kernels.Pack(m.panel(panel), w.panel[:size], factors)
		})
	}
	for i, factor := range factors {
		gain := 1 / factor
		if o.norm != nil {
			gain *= o.norm[i]
		}
		binary.LittleEndian.PutUint32(gains[4*i:], math.Float32bits(gain))
	}
	return p.takeError()
}
