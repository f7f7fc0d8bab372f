package mission

import (
	"context"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/proto"
)

// Service is what a provider serves. It must also be a ChatService or a ToolService.
type Service interface {
	// Run keeps the service working until ctx ends, which is after the last mission has finished.
	// It calls report, which does not block, whenever its Status changes; until then the service
	// counts as not ready. An error stops the node, so it is for faults that only the operator can mend.
	Run(ctx context.Context, report func(Status)) error
}

// Status is what a Service can do now. It must not be changed once it is reported.
type Status struct {
	// Ready is false while the node must take no missions; Problem then tells the operator why.
	Ready   bool
	Problem string
	// State, while Ready is false, is beacon.Loading or beacon.Down. With either, the node stays in
	// fhsnode callers' rosters with the Models and Tools of this Status, and their requests wait for it.
	// beacon.Down also ends every mission that has given no output, so that its caller can move it.
	State beacon.State
	// Warnings tell the operator what is wrong with a service that works all the same.
	Warnings []string
	// Slots is how many missions run at once. The rest wait in a short queue.
	Slots int
	// Models declares each model's context, and whether it calls tools and reads images (VISION).
	Models []*proto.ModelDescriptor
	// ModelDetails holds, by model id, each model's own slots and size, and whether it is loaded.
	ModelDetails map[string]beacon.ModelDetail
	Capabilities []*proto.CapabilityDescriptor
	// Tools answers tool.list. The node bids on their names as well as on Capabilities.
	Tools []*proto.ToolDefinition
	// Tags go into the Beacon.
	Tags []string
	// Retention is what the service keeps of what it is sent. Unspecified means none, unless
	// RetentionUnknown is set: the Beacon then promises nothing.
	Retention        proto.RetentionPolicy
	RetentionUnknown bool
	// TrainingUse declares that what the service is sent may be used to train a model.
	TrainingUse bool
	// Description goes into the Beacon, for people to read.
	Description string
}

// ChatService makes its node a Star.
//
// Only the text of a *proto.Error reaches the caller. Any other error is logged, so it must not
// quote the request. ctx ends when the caller cancels or leaves.
type ChatService interface {
	Service
	// Chat answers one request. The completion's content is the whole answer: all deltas, joined.
	Chat(ctx context.Context, request *proto.ChatRequestMessage, turn Turn) (*proto.ChatCompletedMessage, error)
}

// Turn is a ChatService's hold on one mission.
type Turn interface {
	// TakeSlot waits for one of the engine's slots, which the mission then keeps until it ends.
	// An answer that needs no engine does not call it.
	TakeSlot(ctx context.Context) error
	// Delta sends a piece of the answer. It does not block: pieces that wait are merged into one frame.
	Delta(text string)
}

// DetailedTurn is a Turn that also carries reasoning, pieces of tool calls and log-probabilities.
// Every Turn that a Provider gives to its service is one.
type DetailedTurn interface {
	Turn
	// Details sends them as Delta sends text, if the request's options ask for details, and else drops them.
	// The service must not change them afterwards.
	Details(details *proto.DeltaDetails)
}

// ToolService makes its node a Satellite. Errors and ctx are as for ChatService.
type ToolService interface {
	Service
	// CallTool runs one of the tools of the last Status, while the mission holds a slot.
	CallTool(ctx context.Context, name string, arguments *proto.DynamicValue) (*proto.DynamicValue, error)
}

// Requester is the node that a mission comes from.
type Requester struct {
	DID proto.DID
	// Member is true if the node belongs to the provider's own swarm, or is the provider itself.
	Member bool
	// Fhsnode is true for an fhsnode caller of any release, and false for a stock Navigator.
	Fhsnode bool
}

type requesterKey struct{}

// RequesterOf returns who sent the mission whose context a service was given. For any other context
// it returns the zero value.
func RequesterOf(ctx context.Context) Requester {
	requester, _ := ctx.Value(requesterKey{}).(Requester)
	return requester
}

// WithRequester returns a context for which RequesterOf gives requester. It is for calling a service directly.
func WithRequester(ctx context.Context, requester Requester) context.Context {
	return context.WithValue(ctx, requesterKey{}, requester)
}
