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

	// The provider's lock guards these.
	info       *Info
	ticket     *ticket
	slotTaken  time.Time
	firstReply bool
}

func newJob(s *session, request *proto.Envelope) *job {
	j := &job{session: s, request: request, missionType: TypeTool, id: request.GetToolCall().GetMissionId()}
	if chat := request.GetChatRequest(); chat != nil {
		j.missionType, j.id = TypeChat, chat.MissionId
	}
	j.deltas = deltaWriter{link: s.link, missionID: j.id}
	return j
}

func (j *job) run() {
	p := j.provider
	// A caller that reads slowly must not hold up an abort. The delay lets the error frame go out.
	defer context.AfterFunc(p.missions, func() { time.AfterFunc(time.Second, func() { _ = j.link.stream.Reset() }) })()
	j.link.tasks.Go(j.watchCaller)
	if err := j.admit(); err != nil {
		j.refuse(err, j.failureFrame(err))
		return
	}
	p.intake.leave(j.link)

	final, failure := j.work()
	j.leaveQueue() // Before the last writes, which a slow reader can hold up.
	frames, err := j.link.encode(append(j.deltas.finish(), final)...)
	if err != nil {
		failure = proto.Errorf(proto.InternalError, "the result cannot be sent: %s", proto.AsError(err).Message)
		frames, _ = j.link.encode(j.failureFrame(failure)) // An error frame can always be encoded.
	}
	failure = cmp.Or(failure, j.link.write(frames, true))

	p.mu.Lock()
	p.ledger.end(j.info, failure)
	p.live.Release(j.link.peer, 1)
	p.mu.Unlock()
	self := p.config.Identity.DID()
	report(p.config.Swarm, j.id, self, self, j.info.Started, failure)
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
			if id := cmp.Or(envelope.GetChatCancel().GetMissionId(), envelope.GetToolCancel().GetMissionId()); id == "" || id == j.id {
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
	if err := p.claim(j.link.ctx, missionKey{j.link.peer, j.id}); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.live.Take(j.link.peer, 1) {
		return errOverloaded
	}
	j.info = p.ledger.begin(j.id, j.missionType, j.link.peer)
	return nil
}

var errOverloaded = proto.Errorf(proto.Overloaded, "every slot is busy and the queue is full, or this caller has its whole share of it")

// work returns the mission's final frame, and the failure that it tells of.
func (j *job) work() (final pb.Message, failure error) {
	p := j.provider
	p.mu.Lock()
	status := p.status
	p.mu.Unlock()

	failure = j.link.send(&proto.DispatchAckMessage{MissionId: j.id, QueuedAt: time.Now().UnixMilli()})
	j.link.pulse.Begin()
	switch {
	case failure != nil:
	case !status.Ready:
		failure = proto.Errorf(proto.UpstreamUnavailable, "the provider's engine is not ready")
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
		return nil, proto.Errorf(proto.UnsupportedCapability, "this Star serves the model %q, not %.80q", findModel(status.Models, ""), request.Model)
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
			if err := j.link.send(final); err != nil {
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
	err := call(WithRequester(j.link.ctx, Requester{DID: caller, Member: j.provider.config.IsMember(caller), Fhsnode: j.link.signDigests.Load()}))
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

// noteReply feeds the latency that the provider's bids declare.
func (j *job) noteReply() {
	p := j.provider
	p.mu.Lock()
	defer p.mu.Unlock()
	if !j.firstReply && !j.slotTaken.IsZero() {
		j.firstReply = true
		p.firstOutput = smooth(p.firstOutput, time.Since(j.slotTaken))
	}
}

// TakeSlot implements Turn.
func (j *job) TakeSlot(ctx context.Context) error {
	var place *ticket
	j.changeQueue(func(q *queue) {
		if j.ticket == nil {
			j.ticket = q.join(j.link.peer)
		}
		place = j.ticket
		j.info.Queued = place != nil && !place.holds
	})
	if place == nil {
		return errOverloaded
	}
	select {
	case <-place.granted:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	j.provider.mu.Lock()
	defer j.provider.mu.Unlock()
	j.info.Queued, j.slotTaken = false, cmp.Or(j.slotTaken, time.Now())
	return nil
}

func (j *job) leaveQueue() {
	j.changeQueue(func(q *queue) {
		if j.ticket != nil {
			q.leave(j.ticket)
		}
		if !j.slotTaken.IsZero() {
			j.provider.slotTime = smooth(j.provider.slotTime, time.Since(j.slotTaken))
		}
	})
}

func (j *job) changeQueue(change func(*queue)) {
	p := j.provider
	p.mu.Lock()
	wasFull := p.queue.full
	change(&p.queue)
	changed := p.queue.full != wasFull
	p.mu.Unlock()
	if changed {
		p.config.Changed()
	}
}
