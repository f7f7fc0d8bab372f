package embedder

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
)

// calibrate gives the pass its lead and its arithmetic, and reports whether that is int8.
//
// The lead's state and the probes' vectors on both paths are kept in one file for each space,
// so only the first start runs the float path.
func (p *pass) calibrate(ctx context.Context, config Config) (quantised bool, err error) {
	files := cache{store: config.Store, log: config.Logger}
	files.folder, p.releaseFolder = config.Store.Folder(ctx, p.checkpoint, "builtin", cacheVersion)
	space := sha256.Sum256(fmt.Appendln(nil, len(p.layers), config.Lead, config.PoolLast, config.Probes))
	leadSize, probesSize := len(p.layers)*2*len(config.Lead)*p.keys.Stride, len(config.Probes)*p.Hidden
	values := make([]float32, leadSize+2*probesSize)
	file, err := files.open(ctx, fmt.Sprintf("space-%x", space[:8]), 4*len(values), func(payload []byte) error {
		config.Logger.Info("quantising the model and checking the result; this happens once", "layers", len(p.layers))
		measured, err := p.measure(ctx, files, config)
		if err == nil {
			_, err = binary.Encode(payload, binary.LittleEndian, measured)
		}
		return err
	})
	if err != nil {
		return false, err
	}
	_, err = binary.Decode(file[cacheHeader:], binary.LittleEndian, values)
	if err := errors.Join(err, file.Unmap()); err != nil {
		return false, err
	}
	p.lead, p.leadState = slices.Clone(config.Lead), values[:leadSize]

	probes := slices.Collect(slices.Chunk(values[leadSize:], p.Hidden))
	if reason := config.Agree(probes[:len(config.Probes)], probes[len(config.Probes):]); reason != nil {
		config.Logger.Warn("8-bit arithmetic changes this model's vectors too much, so it runs unquantised and slower", "reason", reason)
		p.useFloat()
		return false, p.unmap()
	}
	err = p.useInt8(ctx, files)
	for _, w := range p.workers {
		w.panel = nil // float weights are not read again
	}
	return true, err
}

// measure returns the lead's state, the probes' float vectors and their int8 vectors, end to end.
// The lead is computed in float, because every input depends on it and its state has outliers.
func (p *pass) measure(ctx context.Context, files cache, config Config) ([]float32, error) {
	p.useFloat()
	state, err := p.computeLead(config.Lead, ctx.Err)
	if err != nil {
		return nil, err
	}
	p.lead, p.leadState = config.Lead, state
	float, err := p.embed(config.Probes, ctx.Err)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(float, overflowed) {
		return nil, fmt.Errorf("%s gives no finite vectors: its weights are damaged, so get them again", config.Dir)
	}
	if err := p.useInt8(ctx, files); err != nil {
		return nil, err
	}
	quantised, err := p.embed(config.Probes, ctx.Err)
	return slices.Concat(state, slices.Concat(float...), slices.Concat(quantised...)), err
}

func (p *pass) useFloat() {
	for _, l := range p.lanes {
		l.arithmetic = &floatArithmetic{p.weights, p.kernels, newColumns(chunkRows, p.widest())}
	}
}

// useInt8 maps each layer's quantised weights. A layer has a file of its own, which all
// spaces of the model share.
func (p *pass) useInt8(ctx context.Context, files cache) error {
	ones := slices.Repeat([]float32{1}, p.widest())
	for _, l := range p.lanes {
		l.arithmetic = &int8Arithmetic{p.weights, p.kernels.NewInputs(chunkRows, p.widest()), ones}
	}
	for i := len(p.mapped); i < len(p.layers); i++ {
		l := &p.layers[i]
		if err := ctx.Err(); err != nil {
			return err
		}
		file, err := files.open(ctx, fmt.Sprintf("layer-%02d", i+1), l.quantisedBytes(), func(payload []byte) error {
			l.placePanels(payload)
			return p.quantise(l, ones)
		})
		if err != nil {
			return err
		}
		p.mapped = append(p.mapped, file)
		l.placePanels(file[cacheHeader:])
	}
	return nil
}

func (p *pass) quantise(l *layer, ones []float32) error {
	defer p.team.startHelpers()()
	for _, m := range l.matrices() {
		size := kernel.PanelWidth * m.depth
		p.each(leader, m.panels(), func(w *worker, panel int) {
			w.panel = grow(w.panel, size)
			if err := m.readPanel(w.panel, panel); err != nil {
				w.err = err
				return
			}
			p.kernels.Pack(m.panel(panel), w.panel[:size], ones)
		})
	}
	return p.takeError()
}

func (m *matrix) quantisedBytes() int { return m.panels() * kernel.PanelBytes(m.depth) }

func (l *layer) quantisedBytes() (size int) {
	for _, m := range l.matrices() {
		size += m.quantisedBytes()
	}
	return size
}

// placePanels shares a layer's payload out among its matrices.
func (l *layer) placePanels(payload []byte) {
	for _, m := range l.matrices() {
		m.quantised, payload = payload[:m.quantisedBytes()], payload[m.quantisedBytes():]
	}
}
