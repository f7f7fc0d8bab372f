package star

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	firstProbeRetry = 2 * time.Second
	lastProbeRetry  = 30 * time.Minute
)

// backend is the engine as it was last seen, with what has been proved about it. It is never changed.
type backend struct {
	*chat.Engine
	// tokenizer is the tokenizer's fingerprint. It is empty when the cache is off or cannot work with this engine.
	tokenizer  string
	callsTools *finding[bool]
	paris      *finding[parisResult]
}

func (b *backend) status(config Config) mission.Status {
	model := &proto.ModelDescriptor{
		Id: b.Model, DisplayName: b.Model, ContextWindow: int32(cmp.Or(b.ContextTokens, defaultContextTokens)),
		Capabilities: []proto.ModelCapability{proto.ModelCapability_MODEL_CAPABILITY_CHAT},
	}
	ids := []string{proto.CapabilityChat, proto.CapabilityChatOptions}
	if b.callsTools.latest() {
		model.ToolCalling = true
		model.Capabilities = append(model.Capabilities, proto.ModelCapability_MODEL_CAPABILITY_TOOL_CALLING)
		ids = append(ids, proto.CapabilityChatTools)
	}
	for _, option := range b.Kind.Options() {
		ids = append(ids, proto.OptionCapability(option))
	}
	status := mission.Status{
		Ready: true, Slots: cmp.Or(config.Slots, b.Slots, defaultSlots), Models: []*proto.ModelDescriptor{model},
		Retention: proto.RetentionPolicy_RETENTION_NONE,
	}
	for _, id := range ids {
		status.Capabilities = append(status.Capabilities, &proto.CapabilityDescriptor{Id: id})
	}
	if config.Cache != nil && b.Kind.CanTokenize() {
		status.Retention = proto.RetentionPolicy_RETENTION_PERSISTENT
	}
	return status
}

// finding is the result of a probe that runs in the background.
type finding[T any] struct {
	tried chan struct{} // Closed after the first attempt.

	mu    sync.Mutex
	value T
}

func newFinding[T any]() *finding[T] { return &finding[T]{tried: make(chan struct{})} }

// establish repeats the probe until it gives a result or ctx ends, and reports which.
func (f *finding[T]) establish(ctx context.Context, probe func(context.Context) (T, error)) bool {
	tried := sync.OnceFunc(func() { close(f.tried) })
	for delay := firstProbeRetry; ; delay = min(2*delay, lastProbeRetry) {
		value, err := probe(ctx)
		if err == nil {
			f.mu.Lock()
			f.value = value
			f.mu.Unlock()
		}
		tried()
		if err == nil {
			return true
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return false
		}
	}
}

// latest is the zero value until the probe has given a result.
func (f *finding[T]) latest() T {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.value
}

// wait is latest, once the first attempt or ctx has ended.
func (f *finding[T]) wait(ctx context.Context) T {
	select {
	case <-f.tried:
	case <-ctx.Done():
	}
	return f.latest()
}
