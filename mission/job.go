package mission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/proto"
)

const (
	maxToolCalls = 64
	// Missions beyond the queue's capacity that may be under way because they have not asked for a slot.
	maxSlotless = 384
)

// job is the provider's end of one mission, from its request to its final frame.
type job struct {
	*session
	request     *proto.Envelope
	id          string
	missionType string
	deltas      deltaWriter
	wants       demand
	// withdrawal ends when the caller takes the mission back, which counts only until it has a slot.
	withdrawal context.Context
	withdraw   context.CancelCauseFunc

	// The provider's lock guards these.
	info        *Info
	ticket      *ticket
	slotTaken   time.Time
	firstOutput time.Time
	// toldQueued is whether the caller of a direct mission believes that it waits for a slot.
	toldQueued bool
}

func newJob(s *session, request *proto.Envelope) *job {
	j := &job{session: s, request: request, missionType: TypeTool, id: request.GetToolCall().GetMissionId()}
	if chat := request.GetChatRequest(); chat != nil {
		j.missionType, j.id = TypeChat, chat.MissionId
	}
	j.deltas = deltaWriter{link: s.link, missionID: j.id, note: j.slotNote}
	j.wants, j.toldQueued = demand{caller: s.link.peer, direct: s.direct}, request.GetSlotNote().GetQueued()
	j.withdrawal, j.withdraw = context.WithCancelCause(context.Background())
	if request.GetSlotNote().GetWithdraw() {
		j.withdraw(errWithdrawn)
	}
	return j
}

func (j *job) run() {
	p := j.provider
	// A caller that reads slowly must not hold up an abort. The delay lets the error frame go out.
	defer context.AfterFunc(p.missions, func() { time.AfterFunc(time.Second, func() { _ = j.link.stream.Reset() }) })()
	j.link.tasks.Go(j.watchCaller)
	if err := j.admit(); err != nil {
		j.refuse(err, j.slotNote(), j.failureFrame(err))
		return
	}
	p.intake.leave(j.link)

	final, failure := j.work()
	j.leaveQueue() // Before the last writes, which a slow reader can hold up.
	frames, err := j.link.encode(j.slotNote(), append(j.deltas.finish(), final)...)
	if err != nil {
		failure = proto.Errorf(proto.InternalError, "the result cannot be sent: %s", proto.AsError(err).Message)
		frames, _ = j.link.encode(nil, j.failureFrame(failure)) // An error frame can always be encoded.
	}
	failure = cmp.Or(failure, j.link.write(frames, true))

	p.mu.Lock()
	if errors.Is(failure, errWithdrawn) {
		p.ledger.forget(j.info)
	} else {
		completed, _ := final.(*proto.ChatCompletedMessage)
		p.ledger.end(j.info, failure, completed.GetReport())
	}
	delete(p.unanswered, j)
	p.live.Release(j.link.peer, 1)
	p.mu.Unlock()
	if self := p.config.Identity.DID(); !j.direct {
		publishReputation(p.config.Swarm, j.id, self, self, j.info.Started, failure)
	}
	p.config.Log.Debug("mission ended", "type", j.missionType, "caller", j.link.peer, "outcome", outcome(failure), "took", time.Since(j.info.Started))
}

func (j *job) failureFrame(failure error) pb.Message {
	callID := ""
	if calls := j.request.GetToolCall().GetToolCalls(); len(calls) > 0 {
		callID = calls[len(calls)-1].GetId()
	}
	return failureFrame(j.missionType, clip(j.id), clip(callID), failure)
}

func clip(id string) string { return id[:min(len(id), maxMissionID)] }

// watchCaller ends the mission when the caller cancels, leaves or breaks the protocol.
func (j *job) watchCaller() {
	for {
		envelope, err := j.link.receive(j.gate)
		if errors.Is(err, errLinkBroken) {
			err = proto.Errorf(proto.Cancelled, "the caller closed the stream")
		}
		switch envelope.GetPayload().(type) {
		case *proto.Envelope_ChatCancel, *proto.Envelope_ToolCancel, *proto.Envelope_Error:
			id := cmp.Or(envelope.GetChatCancel().GetMissionId(), envelope.GetToolCancel().GetMissionId())
			if envelope.GetSlotNote().GetWithdraw() {
				j.withdraw(errWithdrawn)
			} else if id == "" || id == j.id {
				err = proto.Errorf(proto.Cancelled, "the caller cancelled the mission")
			}
		case *proto.Envelope_ChatRequest, *proto.Envelope_ToolCall:
			err = proto.Errorf(proto.InvalidArguments, "one stream carries one mission")
		}
		if err != nil {
			j.link.abort(err)
			return
		}
	}
}

func (j *job) admit() error {
	p := j.provider
	if j.missionType != p.missionType {
		return proto.Errorf(proto.UnsupportedCapability, "a %s serves no %s missions", p.providerType.Label(), j.missionType)
	}
	if !j.direct {
		if err := p.claim(j.link.ctx, missionKey{j.link.peer, j.id}); err != nil {
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if j.direct {
		if err := j.claimDirect(); err != nil {
			return err
		}
	}
	if !p.live.Take(j.link.peer, 1) {
		return errOverloaded
	}
	j.wants.model = modelFor(p.status.Models, j.request.GetChatRequest().GetModel()).GetId()
	j.wants.modelSlots = p.status.ModelDetails[j.wants.model].Slots
	j.info, p.unanswered[j] = p.ledger.begin(j.id, j.missionType, j.link.peer), struct{}{}
	return nil
}

var errNotReady = proto.Errorf(proto.UpstreamUnavailable, "the provider's engine is not ready")

// work returns the mission's final frame, and the failure that it tells of.
func (j *job) work() (final pb.Message, failure error) {
	p := j.provider
	p.mu.Lock()
	status := p.status
	p.mu.Unlock()

	if !j.direct { // The caller of a direct mission is told only what it does not expect.
		failure = j.link.send(nil, &proto.DispatchAckMessage{MissionId: j.id, QueuedAt: time.Now().UnixMilli()})
	}
	j.link.pulse.Begin()
	switch {
	case failure != nil:
	case !status.Ready:
		failure = errNotReady
	case j.missionType == TypeChat:
		final, failure = j.chat(status)
	default:
		final, failure = j.callTools(status)
	}
	if final == nil {
		final = j.failureFrame(failure)
	}
	return final, failure
}

func (j *job) chat(status Status) (pb.Message, error) {
	request := j.request.GetChatRequest()
	if !status.hasModel(request.Model) {
		return nil, proto.Errorf(proto.UnsupportedCapability, "this Star serves the model %q, not %.80q", modelFor(status.Models, "").GetId(), request.Model)
	}
	var completed *proto.ChatCompletedMessage
	service, _ := j.provider.config.Service.(ChatService)
	err := j.guard(func(ctx context.Context) (err error) {
		completed, err = service.Chat(ctx, request, j)
		return err
	})
	if err != nil {
		return nil, err
	}
	j.noteSpeed(completed.GetReport())
	// The service may share its completion between missions, so this one gets its own.
	return &proto.ChatCompletedMessage{
		MissionId: j.id, Content: proto.CleanText(completed.GetContent()), ToolCalls: completed.GetToolCalls(), Report: completed.GetReport(),
	}, nil
}

// callTools answers each call with a frame of its own, and returns the last.
func (j *job) callTools(status Status) (final pb.Message, failure error) {
	calls := j.request.GetToolCall().ToolCalls
	if len(calls) == 0 || len(calls) > maxToolCalls {
		return nil, proto.Errorf(proto.InvalidArguments, "a request must hold 1 to %d tool calls, not %d", maxToolCalls, len(calls))
	}
	for _, call := range calls {
		if final != nil {
			if err := j.link.send(nil, final); err != nil {
				return nil, err
			}
		}
		result, err := j.callTool(status, call.GetFunction())
		final = &proto.ToolCallResultMessage{MissionId: j.id, ToolCallId: call.GetId(), Result: result}
		if err != nil {
			final, failure = failureFrame(TypeTool, j.id, clip(call.GetId()), err), err
		}
	}
	return final, failure
}

func (j *job) callTool(status Status, function *proto.ToolCallFunction) (result *proto.DynamicValue, err error) {
	if !status.hasTool(function.GetName()) {
		return nil, proto.Errorf(proto.UnsupportedCapability, "this Satellite has no tool %.80q", function.GetName())
	}
	service, _ := j.provider.config.Service.(ToolService)
	err = j.guard(func(ctx context.Context) error {
		if err := j.TakeSlot(ctx); err != nil {
			return err
		}
		result, err = service.CallTool(ctx, function.GetName(), function.GetArguments())
		return err
	})
	if err == nil {
		j.noteReply()
	}
	return result, err
}

// guard runs the service, and turns whatever goes wrong into an error that the caller may see.
func (j *job) guard(call func(context.Context) error) (failure error) {
	log := j.provider.config.Log
	defer func() {
		if panicked := recover(); panicked != nil {
			// Only the type: the value could quote the request.
			log.Error("the service panicked", "type", fmt.Sprintf("%T", panicked), "stack", string(debug.Stack()))
			failure = proto.Errorf(proto.InternalError, "the provider failed")
		}
	}()
	caller := j.link.peer
	isMember := caller == j.link.self.DID() || j.provider.config.IsMember(caller)
	err := call(WithRequester(j.link.ctx, Requester{DID: caller, Member: isMember, Fhsnode: j.link.signDigests.Load()}))
	if j.link.ctx.Err() != nil {
		return context.Cause(j.link.ctx)
	}
	if _, typed := errors.AsType[*proto.Error](err); err != nil && !typed {
		log.Error("a mission failed", "error", err)
	}
	return err
}

// Delta implements Turn.
func (j *job) Delta(text string) {
	if j.deltas.add(text, nil) {
		j.noteReply()
	}
}

// Details implements DetailedTurn.
func (j *job) Details(details *proto.DeltaDetails) {
	if j.request.GetChatRequest().GetOptions().GetDetails() && j.deltas.add("", details) {
		j.noteReply()
	}
}

// noteReply ties the mission to this provider, and feeds the latency that the provider's bids declare.
func (j *job) noteReply() {
	p := j.provider
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, first := p.unanswered[j]; first && !j.slotTaken.IsZero() {
		j.firstOutput = time.Now()
		p.firstOutput = smooth(p.firstOutput, j.firstOutput.Sub(j.slotTaken))
	}
	delete(p.unanswered, j)
}

// noteSpeed skips a caller that takes no reasoning, since the first output to it may come long after the first token.
func (j *job) noteSpeed(report *proto.ChatReport) {
	p := j.provider
	p.mu.Lock()
	defer p.mu.Unlock()
	if j.request.GetChatRequest().GetOptions().GetDetails() && !j.firstOutput.IsZero() && !report.GetCached() {
		p.speed.observe(j.wants.model, report.GetCompletionTokens(), time.Since(j.firstOutput))
	}
}
