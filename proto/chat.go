package proto

import (
	"slices"
	"strings"

	pb "google.golang.org/protobuf/proto"
)

// ContextExceeded is in the message of every error with which a Star of ours refuses a prompt that is too long.
const ContextExceeded = "does not fit the engine's context"

// ExceedsContext reports whether the error says that a prompt is too long for the model.
func (e *Error) ExceedsContext() bool {
	return e.Code == InvalidArguments && strings.Contains(e.Message, ContextExceeded)
}

// LlamaSamplers lists the keys that the option llama_samplers may have.
func LlamaSamplers() []string {
	return []string{
		"dry_allowed_length", "dry_base", "dry_multiplier", "dry_penalty_last_n", "dry_sequence_breakers", "dynatemp_exponent",
		"dynatemp_range", "ignore_eos", "min_keep", "samplers", "top_n_sigma", "xtc_probability", "xtc_threshold",
	}
}

// HasImages reports whether any message of the request has an image.
func (r *ChatRequestMessage) HasImages() bool {
	return slices.ContainsFunc(r.GetMessages(), func(message *Message) bool { return len(message.GetDetails().GetImages()) > 0 })
}

// Needs lists the capabilities that a Star must declare to be sent the request. CapabilityChat is the first.
func (r *ChatRequestMessage) Needs() []string {
	needs := []string{CapabilityChat}
	for _, name := range r.GetOptions().Names() {
		needs = append(needs, OptionCapability(name))
	}
	if r.HasImages() {
		needs = append(needs, CapabilityChatImages)
	}
	// The caller adds a mission id and a model after it has asked this.
	if isLargeRequest(pb.Size(r) + envelopeRoom) {
		needs = append(needs, CapabilityChatOptions)
	}
	return needs
}

// envelopeRoom is more than an Envelope adds to its payload.
const envelopeRoom = 1 << 10

// isLargeRequest is true of a size that might not fit in a frame for a TypeScript peer.
func isLargeRequest(size int) bool { return size > MaxSendFrame-envelopeRoom }

// DetailsBuffer joins the details of several deltas into those of one. Its zero value is empty.
type DetailsBuffer struct {
	reasoning []byte
	calls     []bufferedCall
	logprobs  []*TokenLogprob
}

type bufferedCall struct {
	first     *ToolCallDelta
	arguments []byte
}

// Add appends details, which may be nil, and returns their size.
func (b *DetailsBuffer) Add(details *DeltaDetails) int {
	if details == nil {
		return 0
	}
	b.reasoning = append(b.reasoning, details.Reasoning...)
	b.logprobs = append(b.logprobs, details.Logprobs...)
	for _, call := range details.ToolCalls {
		if len(b.calls) == 0 || b.calls[len(b.calls)-1].first.Index != call.Index {
			b.calls = append(b.calls, bufferedCall{first: call})
		}
		last := &b.calls[len(b.calls)-1]
		last.arguments = append(last.arguments, call.Arguments...)
	}
	// An element takes far more memory than it takes bytes on the wire.
	const elementBytes = 16
	return pb.Size(details) + elementBytes*(len(details.ToolCalls)+len(details.Logprobs))
}

// Take empties the buffer. It returns what the buffer held, or nil if that was nothing.
func (b *DetailsBuffer) Take() *DeltaDetails {
	if len(b.reasoning)+len(b.calls)+len(b.logprobs) == 0 {
		return nil
	}
	details := &DeltaDetails{Reasoning: CleanText(string(b.reasoning)), Logprobs: b.logprobs}
	for _, call := range b.calls {
		details.ToolCalls = append(details.ToolCalls, &ToolCallDelta{
			Index: call.first.Index, Id: CleanText(call.first.Id), Name: CleanText(call.first.Name), Arguments: CleanText(string(call.arguments)),
		})
	}
	*b = DetailsBuffer{}
	return details
}
