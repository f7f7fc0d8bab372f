// Package missiontest has services that do what a test tells them to.
package missiontest

import (
	"context"
	"strings"
	"sync"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// The model of a Star, and the tool of a Satellite, until a test sets another Status.
const (
	Model = "test-model"
	Tool  = "echo"
)

// Reporter is the part of a service that reports its Status.
type Reporter struct {
	mu     sync.Mutex
	status mission.Status
	report func(mission.Status)
}

// Run implements mission.Service.
func (r *Reporter) Run(ctx context.Context, report func(mission.Status)) error {
	r.mu.Lock()
	r.report = report
	report(r.status)
	r.mu.Unlock()
	<-ctx.Done()
	return nil
}

// Change edits the Status and reports it.
func (r *Reporter) Change(edit func(*mission.Status)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit(&r.status)
	if r.report != nil {
		r.report(r.status)
	}
}

// Answer writes a Star's answer by calling say, while the mission holds a slot.
type Answer func(ctx context.Context, request *proto.ChatRequestMessage, say func(string)) error

// Echo says the last message back, a word at a time.
func Echo(_ context.Context, request *proto.ChatRequestMessage, say func(string)) error {
	for word := range strings.SplitAfterSeq(request.Messages[len(request.Messages)-1].Content, " ") {
		say(word)
	}
	return nil
}

// Star is a mission.ChatService with one slot.
type Star struct {
	Reporter
	answer Answer
}

// NewStar returns a Star that is ready.
func NewStar(answer Answer) *Star {
	return &Star{Reporter{status: mission.Status{Ready: true, Slots: 1, Models: []*proto.ModelDescriptor{{Id: Model}}}}, answer}
}

// Chat implements mission.ChatService.
func (s *Star) Chat(ctx context.Context, request *proto.ChatRequestMessage, turn mission.Turn) (*proto.ChatCompletedMessage, error) {
	if err := turn.TakeSlot(ctx); err != nil {
		return nil, err
	}
	var whole strings.Builder
	err := s.answer(ctx, request, func(text string) {
		whole.WriteString(text)
		turn.Delta(text)
	})
	return &proto.ChatCompletedMessage{Content: whole.String()}, err
}

// Question is a request with one user message.
func Question(text string) *proto.ChatRequestMessage {
	return &proto.ChatRequestMessage{Messages: []*proto.Message{{Role: "user", Content: text}}}
}

// Call is a Satellite's tool.
type Call func(ctx context.Context, arguments *proto.DynamicValue) (*proto.DynamicValue, error)

// Identity gives its arguments back.
func Identity(_ context.Context, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
	return arguments, nil
}

// Satellite is a mission.ToolService with one slot and one tool.
type Satellite struct {
	Reporter
	call Call
}

// NewSatellite returns a Satellite that is ready.
func NewSatellite(call Call) *Satellite {
	return &Satellite{Reporter{status: mission.Status{
		Ready: true, Slots: 1, Capabilities: []*proto.CapabilityDescriptor{{Id: "test.echo"}},
		Tools: []*proto.ToolDefinition{{Name: Tool, InputSchema: &proto.ToolInputSchema{Type: "object"}}},
	}}, call}
}

// CallTool implements mission.ToolService.
func (s *Satellite) CallTool(ctx context.Context, _ string, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
	return s.call(ctx, arguments)
}
