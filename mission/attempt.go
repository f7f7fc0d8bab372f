package mission

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission/internal/planner"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// How long a provider that does not pulse may stay silent: as long as Navigators wait.
	providerPatience = 310 * time.Second
	// A provider that has not read the cancel by then learns of it from the reset.
	cancelTimeout = 100 * time.Millisecond
)

// attempt is a mission on one provider.
type attempt struct {
	id    string
	peer  beacon.Peer
	model beacon.Model
	// asked is the model that the request names.
	asked string

	// bid is set for a mission that was auctioned, and open is true if any provider's bid could have won.
	bid  *proto.MissionBidMessage
	open bool

	// note is set for a direct mission. It goes with the request, and then holds the provider's latest.
	note  *proto.SlotNote
	scope string
	// probe is true if the attempt asks only for an answer that needs no slot.
	probe bool
	// invite asks the provider to dial the caller, and reports whether it is doing so.
	invite func(context.Context) bool
	// patience, if set, is how long the provider has to answer the handshake.
	patience time.Duration
	// A signal on recall asks the provider to give the mission back if it has no slot yet.
	recall    <-chan struct{}
	withdrawn atomic.Bool

	// noted is called with each new note from the provider.
	noted func(*proto.SlotNote)
	// ended is called when the stream ends, which may be before the user has read all of the answer.
	ended func(error)

	// firstOutput is when the provider first gave part of its result.
	firstOutput time.Time
	outputBytes int
	report      *proto.ChatReport
	// committed is set once the user has seen output, after which no other provider may take over.
	committed bool
}

// attempt runs the mission on one provider, and learns what it can from how that goes.
func (d *dispatch) attempt(ctx context.Context, try *attempt, run func(*attempt) error) error {
	c, provider := d.caller, try.peer.DID
	if try.probe {
		try.withdrawn.Store(true)
		defer func() { <-c.cacheProbes }()
	}
	c.mu.Lock()
	info := c.ledger.begin(try.id, d.terms.missionType, provider)
	if try.bid == nil { // The choice of a bid has counted it already.
		c.standing(provider).inFlight++
	}
	c.mu.Unlock()
	try.noted = func(note *proto.SlotNote) {
		c.plan(func(p *planner.Planner, now time.Time) {
			info.Queued, c.standing(provider).load = note.Queued, int(note.Load)
			p.Report(&d.request, note.Queued, int(note.Others), now)
		})
	}
	try.ended = func(failure error) { d.release(try, failure) }

	var failure error
	if try.bid != nil {
		failure = d.auction.assign(try.bid)
	}
	if failure == nil {
		failure = run(try)
	} else {
		try.ended(failure)
	}
	verdict := failure
	if failure != nil && ctx.Err() != nil {
		failure, verdict = context.Cause(ctx), context.Canceled
	}

	c.mu.Lock()
	known := c.standing(provider)
	known.inFlight = max(0, known.inFlight-1)
	known.observe(cmp.Or(try.firstOutput, time.Now()).Sub(info.Started), verdict, time.Now())
	if try.gaveWay(failure) {
		c.ledger.forget(info)
	} else {
		c.ledger.end(info, verdict, try.report)
	}
	c.mu.Unlock()
	if try.bid != nil {
		publishReputation(c.config.Swarm, try.id, provider, c.config.Identity.DID(), info.Started, verdict)
	}
	return failure
}

// gaveWay reports whether the mission ended only because the caller took it back.
func (try *attempt) gaveWay(failure error) bool {
	return try.withdrawn.Load() && proto.CodeOf(failure) == proto.Overloaded
}

// release gives the attempt's slot to the next request.
func (d *dispatch) release(try *attempt, failure error) {
	d.caller.plan(func(p *planner.Planner, now time.Time) {
		switch {
		case failure == nil && !try.report.GetCached() && !d.terms.slotless:
			p.Finished(&d.request, cmp.Or(try.firstOutput, now), try.outputBytes, now)
			d.caller.standing(try.peer.DID).speed.observe(try.model.GetId(), try.report.GetCompletionTokens(), now.Sub(cmp.Or(try.firstOutput, now)))
		case failure != nil && !try.gaveWay(failure) && (proto.CodeOf(failure) == proto.Overloaded || proto.CodeOf(failure) == proto.PeerUnreachable):
			p.Refused(&d.request, now)
		}
		p.Remove(&d.request)
	})
}

var errNoHandshake = proto.Errorf(proto.PeerUnreachable, "the provider did not answer within %s", handshakePatience)

// converse sends one request on a new stream, and hands the replies to handle until it is done.
func (c *Caller) converse(ctx context.Context, try *attempt, request, cancel pb.Message, handle func(*proto.Envelope) (done bool, err error)) (failure error) {
	if try.ended != nil {
		defer func() { try.ended(failure) }()
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	greeted := func() bool { return true }
	if try.patience > 0 {
		greeted = time.AfterFunc(try.patience, func() { giveUp(errNoHandshake) }).Stop
		defer greeted()
	}
	stream, err := c.openStream(ctx, try)
	if err != nil {
		return proto.Errorf(proto.PeerUnreachable, "cannot reach provider %s: %v", try.peer.DID.Short(), err)
	}
	l := openLink(ctx, stream, c.config.Identity, try.peer.DID, providerPatience)
	l.signDigests.Store(try.peer.IsFhsnode())
	defer l.reset() // The TypeScript Star needs each finished stream reset.

	// The request follows the handshake at once, which saves a round trip. It is written beside the
	// reading, so that a provider that refuses it early is heard.
	frames, err := l.encode(try.note, c.handshake(try), request)
	if err != nil {
		return err
	}
	l.tasks.Go(func() {
		if l.write(frames, false) == nil && try.recall != nil { // A failure shows in what is read.
			try.withdrawOnRecall(l, cancel)
		}
	})
	err = try.readReplies(l, greeted, handle)
	if ctx.Err() != nil && err != nil && cancel != nil {
		defer time.AfterFunc(cancelTimeout, func() { _ = stream.Reset() }).Stop()
		_ = l.send(nil, cancel)
	}
	return err
}

func (try *attempt) withdrawOnRecall(l *link, cancel pb.Message) {
	select {
	case <-try.recall:
		try.withdrawn.Store(true)
		_ = l.send(&proto.SlotNote{Withdraw: true}, cancel)
	case <-l.ctx.Done():
	}
}

func (c *Caller) handshake(try *attempt) *proto.HandshakeMessage {
	tags := []string{proto.DigestTag}
	if try.note != nil {
		tags = append(tags, proto.DirectTag, proto.ScopeTagPrefix+try.scope)
	}
	return &proto.HandshakeMessage{FhsVersion: proto.Version, Beacon: &proto.Beacon{
		FhsVersion: proto.Version,
		Provider:   &proto.ProviderIdentity{Id: string(c.config.Identity.DID()), Type: proto.ProviderType_PROVIDER_TYPE_MULTI, Tags: tags},
	}}
}

func (try *attempt) readReplies(l *link, greeted func() bool, handle func(*proto.Envelope) (bool, error)) error {
	for {
		envelope, err := l.receive(providerGate{})
		if proto.CodeOf(err) == proto.InvalidArguments {
			// That code would blame the request, and keep it from the next provider.
			return proto.Errorf(proto.InternalError, "the provider sent a bad frame: %s", proto.AsError(err).Message)
		}
		if err != nil {
			return err
		}
		if note := envelope.SlotNote; note != nil && try.note != nil && !pb.Equal(note, try.note) {
			try.note = note
			try.noted(note)
		}
		switch payload := envelope.Payload.(type) {
		case *proto.Envelope_HandshakeAck:
			greeted()
			l.pulse.Extend(min(time.Duration(payload.HandshakeAck.LeaseSeconds)*time.Second, providerPatience))
			l.pulse.Begin()
		case *proto.Envelope_Error:
			return &proto.Error{Code: cmp.Or(payload.Error.Code, proto.InternalError), Message: payload.Error.Message}
		case *proto.Envelope_ChatError:
			return proto.ParseError(payload.ChatError.Error)
		case *proto.Envelope_ToolError:
			return proto.ParseError(payload.ToolError.Error)
		default:
			if done, err := handle(envelope); done {
				return err
			}
		}
	}
}

// providerGate lets through whatever the wire allows: the caller chose this peer, and bounds its own calls.
type providerGate struct{}

func (providerGate) announce(int) error           { return nil }
func (providerGate) inspect([]byte) error         { return nil }
func (providerGate) accept(*proto.Envelope) error { return nil }
