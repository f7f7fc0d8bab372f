// Package embedder turns token ids into a model's pooled hidden state or a cross-encoder's score, on the CPU.
//
// It runs one forward pass over many inputs at a time, with weights and activations in int8 as a rule,
// and computes a decoder's shared prefixes once. An input's vector is the same, bit for bit, whatever
// else runs with it and however many threads there are. See docs/embedder.md.
package embedder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
	"github.com/fhsnode/fhsnode/internal/model"
)

const (
	maxInputTokens = 4096
	maxLeadTokens  = 512
)

// errClosed is the error of a call that Close came before or cut short.
var errClosed = errors.New("the embedder is closed")

// Config says which vectors to make, and how.
type Config struct {
	// Dir is a Hugging Face model folder.
	Dir string
	// Store keeps the quantised weights.
	Store model.Store
	// Layer, Lead and PoolLast are for decoders. An encoder follows the recipe in its files.
	//
	// Layer is how many layers run, with no norm after them. Zero, or the model's own number
	// of layers, means all of them and the final norm.
	Layer int
	// Lead runs before every input and is left out of the pooling. It may be empty.
	Lead []int32
	// PoolLast takes the last token's state instead of the mean.
	PoolLast bool

	// Probes run at each precision, and the model gets the fastest for whose vectors Agree
	// returns nil. A cross-encoder has probes and a rule of its own.
	Probes [][]int32
	Agree  func(float, quantised [][]float32) error

	// Log is silent if nil.
	Log *slog.Logger

	// Tests set these. The defaults are GOMAXPROCS and the fastest kernels that the CPU has.
	threads int
	kernel  string
}

// Info describes an open Embedder.
type Info struct {
	Dim       int
	Layer     int // as in Config, but zero whenever the final norm applies
	Vocab     int // ids run from 0 to Vocab-1
	MaxTokens int // in one input
}

// Result is one input's vector, not scaled, or the reason why it has none.
type Result struct {
	Vector []float32
	Err    error
}

// Embedder is a loaded model. It is safe for concurrent use.
type Embedder struct {
	info      Info
	precision precision
	weights   *weights
	queue     *queue
	stop      context.CancelFunc
	stopped   chan struct{}
}

// Open loads a model. The first time, it quantises the weights and checks them on the probes.
// ctx bounds only the loading; the Embedder runs until Close.
func Open(ctx context.Context, config Config) (*Embedder, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	kernels, err := kernel.Choose(config.kernel)
	if err != nil {
		return nil, err
	}
	recipe, err := model.ReadRecipe(config.Dir)
	if err != nil {
		return nil, err
	}
	w, err := openWeights(config.Dir, config.Layer)
	if err != nil {
		return nil, err
	}
	pooling := cmp.Or(recipe.Pooling, model.PoolMean)
	if config.PoolLast {
		pooling = model.PoolLast
	}
	p := newPass(w, kernels, cmp.Or(config.threads, runtime.GOMAXPROCS(0)), pooling)
	e := &Embedder{weights: w, queue: newQueue(len(p.lanes)*chunkRows, w.isDecoder()), stopped: make(chan struct{}), info: Info{
		Dim: w.dim(), Vocab: w.Vocab, MaxTokens: min(maxInputTokens, w.Context-len(config.Lead)),
	}}
	if len(w.layers) < w.Layers {
		e.info.Layer = len(w.layers)
	}
	if err := e.calibrate(ctx, p, config, recipe); err != nil {
		return nil, errors.Join(err, w.close())
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	e.stop = stop
	go func() {
		defer close(e.stopped)
		e.queue.serve(running, p)
	}()
	return e, nil
}

// calibrate checks the settings against the model, and then the quantised model against the probes.
func (e *Embedder) calibrate(ctx context.Context, p *pass, config Config, recipe model.Recipe) (err error) {
	probes := asSequences(config.Probes)
	if p.Classifier {
		config.Agree = logitsAgree
		probes, err = scoringProbes(config.Dir, recipe.Window)
	}
	if err := cmp.Or(err, e.checkConfig(config, probes)); err != nil {
		return err
	}
	e.precision, err = p.calibrate(ctx, config, probes)
	return err
}

func asSequences(inputs [][]int32) []sequence {
	sequences := make([]sequence, len(inputs))
	for i, tokens := range inputs {
		sequences[i].tokens = tokens
	}
	return sequences
}

func (e *Embedder) checkConfig(config Config, probes []sequence) error {
	if len(probes) == 0 || config.Agree == nil {
		return errors.New("the embedder needs probes and a rule to check its quantisation by")
	}
	if !e.weights.isDecoder() && (len(config.Lead) > 0 || config.PoolLast) {
		return errors.New("an encoder's special tokens and pooling come from its own files: give it no lead and no pooling")
	}
	if limit := min(maxLeadTokens, e.weights.Context-1); len(config.Lead) > limit {
		return fmt.Errorf("the lead has %d tokens: give Config.Lead at most %d", len(config.Lead), limit)
	}
	if err := e.checkIDs(config.Lead); err != nil {
		return fmt.Errorf("the lead does not fit the model: %w", err)
	}
	for _, probe := range probes {
		if err := e.check(probe); err != nil {
			return fmt.Errorf("a probe does not fit the model: %w", err)
		}
	}
	return nil
}

// Info describes the model and its limits.
func (e *Embedder) Info() Info { return e.info }

// check returns the reason why Embed would refuse an input, if it would.
func (e *Embedder) check(input sequence) error {
	switch {
	case len(input.tokens) == 0:
		return errors.New("the input has no tokens")
	case len(input.tokens) > e.info.MaxTokens:
		return fmt.Errorf("the input has %d tokens: split it into parts of at most %d", len(input.tokens), e.info.MaxTokens)
	case input.second > 0 && e.weights.TokenTypes < 2:
		return errors.New("the input has a second type of token, and the model has only one")
	}
	return e.checkIDs(input.tokens)
}

func (e *Embedder) checkIDs(ids []int32) error {
	for _, id := range ids {
		if id < 0 || int(id) >= e.info.Vocab {
			return fmt.Errorf("token id %d is out of range: this model's ids run from 0 to %d", id, e.info.Vocab-1)
		}
	}
	return nil
}

// Embed returns one result for each input, in order. An input that is refused does not affect
// the others. Calls that run at the same time share batches, and take turns in them.
// An encoder's inputs must have their special tokens.
func (e *Embedder) Embed(ctx context.Context, inputs [][]int32) ([]Result, error) {
	if e.weights.Classifier {
		return nil, errors.New("this model is a cross-encoder: it scores pairs of texts, and gives no vectors")
	}
	return e.run(ctx, asSequences(inputs))
}

func (e *Embedder) run(ctx context.Context, inputs []sequence) ([]Result, error) {
	select {
	case <-e.stopped:
		return nil, errClosed
	default:
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r := newRequest(ctx, inputs, e.check)
	if len(r.waiting) == 0 {
		return r.results, nil
	}
	e.queue.add(r)
	select {
	case <-r.done:
		return r.results, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-e.stopped:
		return nil, errClosed
	}
}

// Close ends the calls that are running and releases the model.
func (e *Embedder) Close() error {
	e.stop()
	<-e.stopped
	return e.weights.close()
}
