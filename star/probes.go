package star

import (
	"context"

	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/internal/wake"
)

// newBackend carries over from previous, which may be nil, all that still holds for the model.
func newBackend(ctx context.Context, model namedModel, previous *backend) *backend {
	// A model that is not loaded cannot be probed, so it is offered whatever it may be able to do.
	b := &backend{namedModel: model, callsTools: newFinding(!model.Loaded), readsImages: newFinding(!model.Loaded)}
	if previous != nil {
		b.callsTools, b.readsImages = previous.callsTools, previous.readsImages
	}
	if previous != nil && previous.serving.Err() == nil {
		b.serving, b.leave, b.load = previous.serving, previous.leave, previous.load
	} else {
		b.serving, b.leave = context.WithCancel(ctx)
	}
	if b.load != nil && (!model.Loaded || model.Process != previous.Process) {
		b.load.stopProbes()
		b.load = nil
	}
	if b.load == nil && model.Loaded {
		b.load = &modelLoad{gate: newFinding(gateResult{})}
		b.load.probing, b.load.stopProbes = context.WithCancel(b.serving)
	}
	if model.Tools != chat.Unknown {
		b.callsTools.settle(model.Tools == chat.Supported)
	}
	if model.Images != chat.Unknown {
		b.readsImages.settle(model.Images == chat.Supported)
	}
	return b
}

// startProbes tests what the engine does not tell of a loaded model. It works in the background, so that a slow
// model does not delay the first advert.
func (w *watcher) startProbes(b *backend) {
	if b.load == nil {
		return
	}
	ctx, log := b.load.probing, w.star.log.With("model", b.name)
	b.callsTools.start(ctx, &w.probes, b.ProbeTools, func(calls bool) {
		if calls {
			log.Info("the model calls tools")
		} else {
			log.Info("the model did not call a tool when offered one, so tool calling is not declared")
		}
		wake.Signal(w.probed)
	})
	b.readsImages.start(ctx, &w.probes, b.ProbeImages, func(bool) { wake.Signal(w.probed) })
	if !w.star.hasCache() || !b.Kind.CanTokenize() {
		return
	}
	b.load.gate.start(ctx, &w.probes, func(ctx context.Context) (gateResult, error) { return probeGate(ctx, b.Model) }, func(gate gateResult) {
		if !gate.pass {
			log.Warn("the model failed the PARIS test, so its answers are not written to the cache")
		}
	})
}
