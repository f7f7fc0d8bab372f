package embedsat

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// status is ready once every model has been up, for as long as one of them is. It then lists only
// those that are up. Otherwise it lists them all, so that callers wait for them.
func (s *Satellite) status() mission.Status {
	var states []modelState
	for _, m := range s.models {
		state, _ := m.snapshot()
		states = append(states, state)
	}
	status := mission.Status{Slots: s.slots}
	switch {
	case slices.ContainsFunc(states, func(state modelState) bool { return !state.everReady && !state.engineDown }):
		status.State = beacon.Loading
	case slices.ContainsFunc(states, modelState.ready):
		status.Ready = true
		states = slices.DeleteFunc(states, func(state modelState) bool { return !state.ready() })
	default:
		status.State = beacon.Down
	}
	var spaces []string
	for _, state := range states {
		status.Problem = cmp.Or(status.Problem, state.problem)
		model := &proto.ModelDescriptor{Id: state.name, DisplayName: state.name, ContextWindow: int32(state.maxTokens)}
		if !state.reranks {
			model.Capabilities = []proto.ModelCapability{proto.ModelCapability_MODEL_CAPABILITY_EMBEDDING}
		}
		if state.session != nil {
			spaces = append(spaces, state.session.space.String())
		}
		if state.name != "" {
			status.Models = append(status.Models, model)
		}
	}
	offer := func(tool *proto.ToolDefinition, description string) {
		status.Tools = append(status.Tools, tool)
		status.Capabilities = append(status.Capabilities, &proto.CapabilityDescriptor{Id: tool.Name, Name: tool.Name, Description: description})
	}
	rerankers := len(wire.RerankModels(status.Models))
	if rerankers < len(states) {
		offer(wire.Definition(), "Embedding: "+strings.Join(spaces, "; "))
	}
	if rerankers > 0 {
		offer(wire.RerankDefinition(), "Reranking with a cross-encoder")
	}
	return status
}
