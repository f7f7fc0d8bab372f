package beacon

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fhsnode/fhsnode/proto"
)

// The Beacon has no private fields, since Rust peers would drop them. Tags carry what FHS lacks.
const (
	// helloTag asks providers to advertise at once.
	helloTag = "hello"
	// loadTagPrefix is followed by the number of missions that run or wait.
	loadTagPrefix = "load:"
	// modelTagFormat describes the model at an index of the Beacon's list.
	modelTagFormat = "model:%d slots=%d parameters=%d unloaded=%t"
)

// State says whether a provider can take a mission now, and if not, why.
type State string

// The states of a provider. Navigators see a provider only while it is Ready.
const (
	Ready State = "ready"
	// Full means that every slot and every place in the queue is taken.
	Full State = "full"
	// Loading means that the engine is starting, or reading its model.
	Loading State = "loading"
	// Down means that the engine has stopped or hangs, and is expected back.
	Down State = "down"
)

// ModelDetail is what FHS's ModelDescriptor cannot say of a model. The zero value says nothing.
type ModelDetail struct {
	// Slots is how many missions the model runs at once, if that is fewer than the provider's slots.
	Slots int
	// Parameters is the model's size, as a count of weights.
	Parameters int64
	// Unloaded is true if the engine must load the model before it can answer.
	Unloaded bool
}

// Model is all that a provider declares of one model.
type Model struct {
	*proto.ModelDescriptor
	ModelDetail
}

// ReadsImages reports whether the model declares the capability VISION.
func (m Model) ReadsImages() bool {
	return slices.Contains(m.GetCapabilities(), proto.ModelCapability_MODEL_CAPABILITY_VISION)
}

func (p *Profile) modelTags() (tags []string) {
	for i, model := range p.Models {
		if detail := p.ModelDetails[model.GetId()]; detail != (ModelDetail{}) {
			tags = append(tags, fmt.Sprintf(modelTagFormat, i, detail.Slots, detail.Parameters, detail.Unloaded))
		}
	}
	return tags
}

// Models returns the models that a Beacon declares, with their details.
func Models(beacon *proto.Beacon) []Model {
	models := make([]Model, len(beacon.GetModels()))
	for i, descriptor := range beacon.GetModels() {
		models[i].ModelDescriptor = descriptor
	}
	for _, tag := range beacon.GetProvider().GetTags() {
		if !strings.HasPrefix(tag, "model:") {
			continue
		}
		var index uint
		var detail ModelDetail
		_, err := fmt.Sscanf(tag, modelTagFormat, &index, &detail.Slots, &detail.Parameters, &detail.Unloaded)
		if err == nil && index < uint(len(models)) {
			models[index].ModelDetail = detail
		}
	}
	return models
}

// Load returns how many missions ran or waited at a provider when it advertised, if it said.
func Load(beacon *proto.Beacon) (int, bool) {
	load, err := strconv.Atoi(tagValue(beacon, loadTagPrefix))
	return load, err == nil
}

// tagValue returns what follows the prefix in the first tag that has it.
func tagValue(beacon *proto.Beacon, prefix string) string {
	for _, tag := range beacon.GetProvider().GetTags() {
		if value, ok := strings.CutPrefix(tag, prefix); ok {
			return value
		}
	}
	return ""
}

// IsFhsnode reports whether the peer runs any release of fhsnode. Only those advertise their load.
func (p Peer) IsFhsnode() bool { return tagValue(p.Beacon, loadTagPrefix) != "" }
