package beacon

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/proto"
)

// The Beacon has no private fields, since Rust peers would drop them. Tags carry what FHS lacks.
const (
	// helloTag asks providers to advertise at once.
	helloTag = "hello"
	// loadTagPrefix is followed by the number of missions that run or wait.
	loadTagPrefix = "load:"
	// slotsTagPrefix is followed by the number of missions that run at once.
	slotsTagPrefix = "slots:"
	// An advert that is a withdrawal for Navigators has no type. These give the provider's type and state to our own nodes.
	typeTagPrefix  = "type:"
	stateTagPrefix = "state:"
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
	// Stopping means that the node is finishing its last missions.
	Stopping State = "stopping"
	// Gone is the state of the peers that [Roster.Departed] lists.
	Gone State = "gone"
)

// Serving reports whether a provider in that state has a working engine.
func (s State) Serving() bool { return s == Ready || s == Full }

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

func (p *Profile) ready() bool { return p.State == "" || p.State == Ready }

// ownTags spells the parts of the profile that only fhsnode reads.
func (p *Profile) ownTags() (tags []string) {
	if p.Slots > 0 {
		tags = append(tags, proto.DirectTag, slotsTagPrefix+strconv.Itoa(p.Slots))
	}
	if !p.ready() {
		tags = append(tags, typeTagPrefix+p.Type.Label(), stateTagPrefix+string(p.State))
	}
	for i, model := range p.Models {
		if detail := p.ModelDetails[model.GetId()]; detail != (ModelDetail{}) {
			tags = append(tags, fmt.Sprintf(modelTagFormat, i, detail.Slots, detail.Parameters, detail.Unloaded))
		}
	}
	return tags
}

// describe fills in what the Beacon says of the peer. It reports false for a plain withdrawal.
func (p *Peer) describe(beacon *proto.Beacon) bool {
	state := Ready
	if beacon.GetProvider().GetType() == proto.ProviderType_PROVIDER_TYPE_UNSPECIFIED {
		state = State(tagValue(beacon, stateTagPrefix))
		providerType := proto.ProviderType_value["PROVIDER_TYPE_"+strings.ToUpper(tagValue(beacon, typeTagPrefix))]
		if providerType == 0 || !slices.Contains([]State{Full, Loading, Down, Stopping}, state) {
			return false
		}
		beacon = pb.CloneOf(beacon)
		beacon.Provider.Type = proto.ProviderType(providerType)
	}
	p.Beacon, p.State, p.Models = beacon, state, modelsOf(beacon)
	p.Direct = slices.Contains(beacon.GetProvider().GetTags(), proto.DirectTag)
	p.Slots, _ = strconv.Atoi(tagValue(beacon, slotsTagPrefix)) // Only a provider of direct missions says.
	return true
}

// modelsOf returns the models that a Beacon declares, with their details.
func modelsOf(beacon *proto.Beacon) []Model {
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

// tagValue returns what follows the prefix in the first tag that has it.
func tagValue(beacon *proto.Beacon, prefix string) string {
	for _, tag := range beacon.GetProvider().GetTags() {
		if value, ok := strings.CutPrefix(tag, prefix); ok {
			return value
		}
	}
	return ""
}
