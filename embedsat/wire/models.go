package wire

import (
	"slices"

	"github.com/fhsnode/fhsnode/proto"
)

// EmbeddingModels picks, from the models in a Satellite's Beacon, those that [Tool] serves.
// A model's context window is the longest input that the Satellite takes for it, or zero if that is unknown.
func EmbeddingModels(models []*proto.ModelDescriptor) []*proto.ModelDescriptor {
	return slices.DeleteFunc(slices.Clone(models), func(model *proto.ModelDescriptor) bool {
		return !slices.Contains(model.GetCapabilities(), proto.ModelCapability_MODEL_CAPABILITY_EMBEDDING)
	})
}

// RerankModels picks, from the models of a Satellite that offers [RerankTool], those that the tool serves.
// FHS has no model capability for reranking, so these are listed with none.
func RerankModels(models []*proto.ModelDescriptor) []*proto.ModelDescriptor {
	return slices.DeleteFunc(slices.Clone(models), func(model *proto.ModelDescriptor) bool { return len(model.GetCapabilities()) > 0 })
}
