package embedder

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/fhsnode/fhsnode/internal/model/safetensors"
)

// precision is the arithmetic of the matrix products.
type precision string

// The precisions, from the fastest to the most exact.
const (
	int8Precision precision = "int8"
	// int16Precision has 16-bit activations on the same 8-bit weights, at up to twice the time.
	int16Precision precision = "int16"
	// floatPrecision reads the model's own weights for every batch.
	floatPrecision precision = "float"
)

// calibrate gives the pass its lead, and the fastest precision whose vectors for the probes agree with those in float.
//
// The lead's state and the probes' vectors at each precision are kept in one file for each space,
// so only the first start runs in float.
func (p *pass) calibrate(ctx context.Context, config Config, probes []sequence) (precision, error) {
	files := cache{store: config.Store, log: config.Log}
	files.folder, p.releaseFolder = config.Store.Folder(ctx, p.checkpoint, "builtin", cacheVersion)
	precisions := []precision{floatPrecision, int8Precision, int16Precision}
	space := sha256.Sum256(fmt.Appendln(nil, len(p.layers), config.Lead, p.pooling, probes, precisions, p.kernels.Narrow()))
	leadSize, probesSize := len(p.layers)*2*len(config.Lead)*p.values.Stride, len(probes)*p.dim()
	values := make([]float32, leadSize+len(precisions)*probesSize)
	file, err := files.open(ctx, fmt.Sprintf("space-%x", space[:8]), 4*len(values), func(payload []byte) error {
		config.Log.Info("quantising the model and checking the result; this happens once", "layers", len(p.layers))
		measured, err := p.measure(ctx, files, config, probes, precisions)
		if err == nil {
			_, err = binary.Encode(payload, binary.LittleEndian, measured)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	_, err = binary.Decode(file[cacheHeader:], binary.LittleEndian, values)
	if err := errors.Join(err, file.Unmap()); err != nil {
		return "", err
	}
	p.lead, p.leadState = slices.Clone(config.Lead), values[:leadSize]

	vectors := slices.Collect(slices.Chunk(slices.Collect(slices.Chunk(values[leadSize:], p.dim())), len(probes)))
	reason := config.Agree(vectors[0], vectors[1])
	if reason == nil {
		return int8Precision, p.use(ctx, files, int8Precision)
	}
	if config.Agree(vectors[0], vectors[2]) == nil {
		config.Log.Warn("8-bit arithmetic changes this model's vectors too much, so it runs with 16-bit activations, at about half the speed", "reason", reason)
		return int16Precision, p.use(ctx, files, int16Precision)
	}
	config.Log.Warn("8-bit weights change this model's vectors too much, so it runs unquantised, several times slower, and needs memory for its whole file", "reason", reason)
	return floatPrecision, errors.Join(p.use(ctx, files, floatPrecision), p.unmap())
}

// measure returns the lead's state and then the probes' vectors at each precision, end to end.
// The lead is computed in float, because every input depends on it and its state has outliers.
func (p *pass) measure(ctx context.Context, files cache, config Config, probes []sequence, precisions []precision) ([]float32, error) {
	defer p.team.startHelpers()()
	if err := p.use(ctx, files, floatPrecision); err != nil {
		return nil, err
	}
	measured, err := p.computeLead(config.Lead, ctx.Err)
	if err != nil {
		return nil, err
	}
	p.lead, p.leadState = config.Lead, measured
	for _, precision := range precisions {
		if err := p.use(ctx, files, precision); err != nil {
			return nil, err
		}
		vectors, err := p.embed(probes, ctx.Err)
		if err != nil {
			return nil, err
		}
		if precision == floatPrecision && slices.ContainsFunc(vectors, safetensors.HasNonFinite) {
			return nil, fmt.Errorf("%s gives no finite vectors: its weights are damaged, so get them again", config.Dir)
		}
		measured = append(measured, slices.Concat(vectors...)...)
	}
	return measured, nil
}

// use gives the lanes the arithmetic of a precision.
func (p *pass) use(ctx context.Context, files cache, chosen precision) error {
	for _, l := range p.lanes {
		if chosen == floatPrecision {
			l.arithmetic = p.newFloatArithmetic()
		} else {
			l.arithmetic = &int8Arithmetic{p.weights, p.kernels.NewInputs(chunkRows, p.widest(), chosen == int16Precision)}
		}
	}
	if chosen == floatPrecision {
		return nil
	}
	err := p.mapLayers(ctx, files)
	for _, w := range p.workers {
		w.panel = nil // Float weights are not read again.
	}
	return err
}
