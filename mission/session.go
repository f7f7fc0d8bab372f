package mission

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/proto"
	"github.com/fhsnode/fhsnode/pulse"
)

const (
	handshakeTimeout = 10 * time.Second
	// Pings keep a stream that has no mission, but not for ever. This also bounds a request's upload.
	requestTimeout = 5 * time.Minute
)

// session is the provider's end of one stream, up to the request.
type session struct {
	provider *Provider
	link     *link
	gate     *callerGate
	// direct is true if the handshake says that the mission had no auction.
	direct bool
}

// Serve answers one stream, whose other end the transport has shown to be caller. It returns when
// the stream is over.
func (p *Provider) Serve(stream Stream, caller proto.DID) {
	p.mu.Lock()
	draining, openBids, slots, capacity := p.draining, p.bidTable.open.Held(caller), p.queue.slots, p.queue.capacity()
	if !draining {
		p.streams.Add(1)
	}
	p.mu.Unlock()
	if draining {
		_ = stream.Reset() // The caller is waiting for a handshake, and takes this for a failure.
		return
	}
	defer p.streams.Done()

	gate := &callerGate{Stream: stream, intake: p.intake, frames: rate.NewLimiter(framesPerSecond, frameBurst)}
	l := openLink(p.missions, gate, p.config.Identity, caller, 0)
	gate.link = l
	switch turnedAway := p.intake.enter(gate, openBids, slots, capacity); turnedAway {
	case nil:
	case l:
		p.countRefusal(caller, errTooManyStreams)
		l.reset()
		return
	default:
		turnedAway.abort(errTooManyStreams)
		_ = turnedAway.stream.Reset() // It may be held up in a write.
	}
	(&session{provider: p, link: l, gate: gate}).serve()
	l.abort(errLinkClosed)
	l.tasks.Wait()
	gate.releaseAll()
	l.linger()
	p.intake.leave(l)
}

func (p *Provider) countRefusal(caller proto.DID, refusal error) {
	p.mu.Lock()
	p.refused[outcome(refusal)]++
	p.mu.Unlock()
	p.config.Log.Debug("refused a stream", "caller", caller, "code", outcome(refusal))
}

func (s *session) serve() {
	if err := s.handshake(); err != nil {
		failure := proto.AsError(err)
		s.refuse(err, nil, &proto.ErrorMessage{Code: failure.Code, Message: proto.CleanText(failure.Message)})
		return
	}
	request, err := s.awaitRequest()
	if err != nil {
		s.refuse(err, s.loadNote(demand{caller: s.link.peer}, nil), failureFrame(s.provider.missionType, "", "", err))
		return
	}
	if request != nil {
		s.gate.keepRequest()
		newJob(s, request).run()
	}
}

func (s *session) refuse(refusal error, note *proto.SlotNote, frame pb.Message) {
	s.gate.releaseAll() // Before the write, which a peer that does not read can hold up.
	s.provider.countRefusal(s.link.peer, refusal)
	if frames, err := s.link.encode(note, frame); err == nil {
		_ = s.link.write(frames, true) // The peer may be gone.
	}
}

// failureFrame is how a mission fails: Navigators take anything else after the handshake for success.
func failureFrame(missionType, missionID, callID string, failure error) pb.Message {
	text := proto.CleanText(proto.AsError(failure).Error())
	if missionType == TypeChat {
		return &proto.ChatErrorMessage{MissionId: proto.CleanText(missionID), Error: text}
	}
	return &proto.ToolCallErrorMessage{MissionId: proto.CleanText(missionID), ToolCallId: proto.CleanText(callID), Error: text}
}

// within ends the link unless the returned function is called in time.
func (s *session) within(limit time.Duration, what string) (stop func() bool) {
	return time.AfterFunc(limit, func() {
		s.link.abort(proto.Errorf(proto.UpstreamTimeout, "no %s within %s", what, limit))
	}).Stop
}

func (s *session) handshake() error {
	defer s.within(handshakeTimeout, "handshake")()
	if !s.provider.config.Allows(s.link.peer) {
		return proto.Errorf(proto.Unauthorized, "this provider serves only its own swarm and the DIDs that its operator allows")
	}
	envelope, err := s.link.receive(s.gate)
	if err != nil {
		return err
	}
	hello := envelope.GetHandshake()
	switch {
	case hello == nil:
		return proto.Errorf(proto.NotIdentified, "a stream must start with a handshake")
	case !slices.Contains([]string{"0.1", proto.Version, "1"}, hello.FhsVersion):
		return proto.Errorf(proto.UnsupportedVersion, "FHS version %.20q is not 0.1, 0.2 or 1", hello.FhsVersion)
	}
	// Navigators put a word where the DID should be, but no one may pose as another DID.
	named := proto.DID(hello.GetBeacon().GetProvider().GetId())
	if _, err := named.PublicKey(); named != s.link.peer && err == nil {
		return proto.Errorf(proto.InvalidManifest, "the handshake's Beacon is another node's")
	}
	if err := s.readDirectTags(hello.GetBeacon().GetProvider().GetTags()); err != nil {
		return err
	}
	return s.link.send(nil, &proto.HandshakeAckMessage{
		FhsVersion: hello.FhsVersion, AcceptedServices: 1, TrustLevel: proto.TrustCommunity,
		LeaseSeconds: int32(pulse.Lease.Seconds()), HeartbeatSeconds: int32(pulse.Heartbeat.Seconds()),
		LeaseExpires: time.Now().Add(pulse.Lease).UnixMilli(),
	})
}

// awaitRequest answers tool.list, which needs no assignment, until a mission's request comes.
// It returns nil if the caller wanted only the list.
func (s *session) awaitRequest() (*proto.Envelope, error) {
	defer s.within(requestTimeout, "request")()
	s.gate.admitLarge = s.admitLargeFrame
	defer func() { s.gate.admitLarge = nil }()
	for listed := false; ; listed = true {
		envelope, err := s.link.receive(s.gate)
		if err != nil {
			if listed && proto.CodeOf(err) == proto.PeerUnreachable {
				return nil, nil
			}
			return nil, err
		}
		switch payload := envelope.Payload.(type) {
		case *proto.Envelope_ChatRequest, *proto.Envelope_ToolCall:
			return envelope, nil
		case *proto.Envelope_ToolList:
			s.provider.mu.Lock()
			tools := s.provider.status.Tools
			s.provider.mu.Unlock()
			reply := &proto.ToolListResponseMessage{MissionId: proto.CleanText(strings.Clone(clip(payload.ToolList.MissionId))), Tools: tools}
			s.gate.releaseAll()
			if err := s.link.send(nil, reply); err != nil {
				return nil, err
			}
		default:
			return nil, proto.Errorf(proto.InvalidArguments, "a chat request, a tool call or a tool list must follow the handshake")
		}
	}
}
