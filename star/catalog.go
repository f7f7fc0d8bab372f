package star

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// backend is one model as it was last seen, with what has been found out about it. It is never changed.
type backend struct {
	namedModel
	// callsTools and readsImages last for as long as the model's identity does.
	callsTools, readsImages *finding[bool]
	// serving ends when the model has gone from the engine, or the engine has.
	serving context.Context //nolint:containedctx // It is the model's lifetime, which missions watch.
	leave   context.CancelFunc
	// load is nil while the model is not loaded.
	load *modelLoad
}

// modelLoad is one stay of a model in the engine's memory. The weights may be other ones in the next.
type modelLoad struct {
	probing    context.Context //nolint:containedctx // It is the stay's lifetime, for probes that start later.
	stopProbes context.CancelFunc
	// gate is what the cache needs to know. It is probed once there is a cache.
	gate *finding[gateResult]
}

// catalog is the models that the Star serves, best first. It is never changed, and never empty.
type catalog struct {
	models     []*backend
	onInternet bool
}

// newCatalog puts first what a request for any model should get: a model of our own, loaded, and large.
func newCatalog(models []*backend, onInternet bool) *catalog {
	rank := func(b *backend) int {
		switch {
		case b.Relayed:
			return 2
		case !b.Loaded:
			return 1
		}
		return 0
	}
	slices.SortFunc(models, func(a, b *backend) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(b.Parameters, a.Parameters), strings.Compare(a.name, b.name))
	})
	return &catalog{models, onInternet}
}

func isAnyModel(name string) bool { return name == "" || name == "auto" }

// pick returns the model that is to answer a request.
func (c *catalog) pick(request *proto.ChatRequestMessage) (*backend, error) {
	if isAnyModel(request.GetModel()) {
		// A stock Navigator's tools are only an offer, and not worth loading another model for.
		needsTools, needsImages := len(request.GetTools()) > 0 && request.GetOptions() != nil, request.HasImages()
		at := slices.IndexFunc(c.models, func(b *backend) bool {
			return (!needsTools || b.callsTools.latest()) && (!needsImages || b.readsImages.latest()) && b.Relayed == c.models[0].Relayed
		})
		return c.models[max(at, 0)], nil
	}
	at := findModel(c.models, request.GetModel(), func(b *backend) string { return b.name })
	if at < 0 {
		return nil, proto.Errorf(proto.UnsupportedCapability, "this Star serves only %s", strings.Join(c.names(), ", "))
	}
	return c.models[at], nil
}

func (c *catalog) names() []string {
	var names []string
	for _, b := range c.models {
		names = append(names, b.name)
	}
	return names
}

func (c *catalog) status(config Config, caching bool) mission.Status {
	status := mission.Status{
		Ready: true, ModelDetails: map[string]beacon.ModelDetail{},
		Retention: proto.RetentionPolicy_RETENTION_NONE,
	}
	kind := c.models[0].Kind
	ids := []string{proto.CapabilityChat, proto.CapabilityChatOptions}
	for _, option := range kind.Options() {
		ids = append(ids, proto.OptionCapability(option))
	}
	for _, b := range c.models {
		model := &proto.ModelDescriptor{
			Id: b.name, DisplayName: b.name, ContextWindow: int32(cmp.Or(b.ContextTokens, defaultContextTokens)),
			Capabilities: []proto.ModelCapability{proto.ModelCapability_MODEL_CAPABILITY_CHAT}, ToolCalling: b.callsTools.latest(),
		}
		if model.ToolCalling {
			model.Capabilities = append(model.Capabilities, proto.ModelCapability_MODEL_CAPABILITY_TOOL_CALLING)
			ids = append(ids, proto.CapabilityChatTools)
		}
		if b.readsImages.latest() {
			model.Capabilities = append(model.Capabilities, proto.ModelCapability_MODEL_CAPABILITY_VISION)
			ids = append(ids, proto.CapabilityChatImages)
		}
		detail := beacon.ModelDetail{Slots: cmp.Or(config.Slots, b.Slots, defaultSlots), Parameters: b.Parameters, Unloaded: !b.Loaded}
		if b.Relayed { // A caller that names no model must not prefer it.
			detail.Parameters, detail.Unloaded = 0, true
		}
		if b.Loaded || status.Slots == 0 {
			status.Slots = cmp.Or(config.Slots, status.Slots+detail.Slots)
		}
		status.Models, status.ModelDetails[b.name] = append(status.Models, model), detail
		status.RetentionUnknown = status.RetentionUnknown || b.Relayed || c.onInternet
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		status.Capabilities = append(status.Capabilities, &proto.CapabilityDescriptor{Id: id})
	}
	switch {
	case caching && kind.CanTokenize():
		status.Retention = proto.RetentionPolicy_RETENTION_PERSISTENT
	case status.RetentionUnknown:
		status.Retention = proto.RetentionPolicy_RETENTION_UNSPECIFIED
	}
	return status
}

// expectedCatalog describes the model of the Star's own engine before that has started.
func expectedCatalog(config Config) *catalog {
	model := &chat.Model{Info: chat.Info{Kind: chat.LlamaCPP, Loaded: true, ContextTokens: config.ContextTokens}}
	name := cmp.Or(config.ModelID, proto.ModelKey(config.ModelFile))
	return &catalog{models: []*backend{{namedModel: namedModel{model, name}, callsTools: newFinding(true), readsImages: newFinding(true)}}}
}
