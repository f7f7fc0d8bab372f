// Package catalog tells which models a gateway can offer, from its roster and its operator's aliases.
package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// Auto is the name that leaves the choice of a chat model to the swarm.
const Auto = "auto"

// Model is the most that any trusted provider declares of one model.
type Model struct {
	Name string
	// Purpose is proto.CapabilityChat, wire.Tool or wire.RerankTool.
	Purpose               string
	ContextTokens         int32
	Parameters            int64
	Tools, Images, Loaded bool
}

func (m *Model) include(other Model) {
	m.ContextTokens, m.Parameters = max(m.ContextTokens, other.ContextTokens), max(m.Parameters, other.Parameters)
	m.Tools, m.Images, m.Loaded = m.Tools || other.Tools, m.Images || other.Images, m.Loaded || other.Loaded
}

// Catalog lists the models of the providers that a node trusts, also while those are busy or loading.
type Catalog struct {
	Node *node.Node
	// Aliases maps a name that apps send to the model that serves it.
	Aliases map[string]string
}

// withoutDefaultTag drops what Ollama's clients add to a name that has no tag.
func withoutDefaultTag(name string) string {
	return strings.TrimSuffix(strings.ToLower(name), ":latest")
}

// Resolve returns the model that an app means by a name.
func (c Catalog) Resolve(name string) string {
	for alias, model := range c.Aliases {
		if withoutDefaultTag(alias) == withoutDefaultTag(name) {
			name = model
			break
		}
	}
	if withoutDefaultTag(name) == Auto {
		return Auto
	}
	return name
}

func (c Catalog) providers(capability string) []beacon.Peer {
	return slices.DeleteFunc(c.Node.Roster().Peers(), func(peer beacon.Peer) bool {
		return !peer.Provides() || !peer.Beacon.Offers(capability) || !c.Node.Caller().Trusts(peer.DID)
	})
}

// Stars returns the Stars that have the model, or all of them for Auto.
func (c Catalog) Stars(name string) []beacon.Peer {
	return slices.DeleteFunc(c.providers(proto.CapabilityChat), func(star beacon.Peer) bool {
		return name != Auto && !slices.ContainsFunc(star.Models, func(model beacon.Model) bool { return proto.SameModel(model.GetId(), name) })
	})
}

// modelsFor lists, sorted, the models of the providers that have a capability.
func (c Catalog) modelsFor(purpose string) []Model {
	var declared, models []Model
	for _, peer := range c.providers(purpose) {
		reranks := wire.RerankModels(peer.Beacon.GetModels())
		for _, model := range peer.Models {
			if peer.Beacon.Offers(wire.RerankTool) && slices.Contains(reranks, model.ModelDescriptor) != (purpose == wire.RerankTool) {
				continue // A Satellite's models either embed or rerank.
			}
			declared = append(declared, Model{
				Name: model.GetId(), Purpose: purpose, ContextTokens: model.GetContextWindow(), Parameters: model.Parameters,
				Tools: model.GetToolCalling(), Images: model.ReadsImages(), Loaded: !model.Unloaded && peer.State != beacon.Loading && peer.State != beacon.Down,
			})
		}
	}
	slices.SortFunc(declared, func(a, b Model) int {
		return cmp.Or(strings.Compare(withoutDefaultTag(a.Name), withoutDefaultTag(b.Name)), strings.Compare(a.Name, b.Name))
	})
	for _, model := range declared {
		if last := len(models) - 1; last >= 0 && withoutDefaultTag(models[last].Name) == withoutDefaultTag(model.Name) {
			models[last].include(model)
		} else if model.Name != "" {
			models = append(models, model)
		}
	}
	return models
}

// Names lists, sorted, the models of the providers that have a capability.
func (c Catalog) Names(capability string) []string {
	var names []string
	for _, model := range c.modelsFor(capability) {
		names = append(names, model.Name)
	}
	return names
}

// Models lists all that apps can name. Those for chat come first, since apps take the first by default.
func (c Catalog) Models() []Model {
	models := c.modelsFor(proto.CapabilityChat)
	if len(models) > 0 {
		auto := Model{Name: Auto, Purpose: proto.CapabilityChat}
		for _, model := range models {
			auto.include(model)
		}
		models = append(models, auto)
	}
	models = slices.Concat(models, c.modelsFor(wire.Tool), c.modelsFor(wire.RerankTool))
	for _, alias := range slices.Sorted(maps.Keys(c.Aliases)) {
		if model, ok := find(models, c.Aliases[alias]); ok {
			model.Name = alias
			models = append(models, model)
		}
	}
	listed := map[string]bool{}
	return slices.DeleteFunc(models, func(model Model) bool {
		key := withoutDefaultTag(model.Name)
		repeated := listed[key]
		listed[key] = true
		return repeated
	})
}

// Find returns the model that an app means by a name.
func (c Catalog) Find(name string) (Model, bool) { return find(c.Models(), c.Resolve(name)) }

func find(models []Model, name string) (Model, bool) {
	for _, matches := range []func(a, b string) bool{strings.EqualFold, proto.SameModel} {
		if index := slices.IndexFunc(models, func(model Model) bool { return matches(model.Name, name) }); index >= 0 {
			return models[index], true
		}
	}
	return Model{}, false
}
