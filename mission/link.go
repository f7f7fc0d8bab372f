package mission

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/proto"
	"github.com/fhsnode/fhsnode/pulse"
)

// A write must move this much within a lease, or it counts as stalled.
const writeChunk = 32 << 10

// link is either end of a mission's stream: signed frames, with Pulse beneath them.
type link struct {
	stream Stream
	self   *proto.Identity
	peer   proto.DID
	pulse  *pulse.Pulse
	reader *bufio.Reader
	// signDigests is set once the peer's handshake has allowed it.
	signDigests atomic.Bool

	// ctx ends, with a cause, when the link is broken or closed. Reading then stops.
	ctx   context.Context
	abort context.CancelCauseFunc
	tasks sync.WaitGroup

	// writing is a lock that is held across a write. It is a channel so that simulated time can pass meanwhile.
	writing   chan struct{}
	writeErr  error
	lastWrite int
}

var (
	errLinkClosed = proto.Errorf(proto.Cancelled, "the stream is closed")
	errLinkBroken = proto.Errorf(proto.PeerUnreachable, "the stream broke off before the mission ended")
	errLeaseEnded = proto.Errorf(proto.PeerUnreachable, "the peer stayed silent for a whole lease")
)

func openLink(ctx context.Context, stream Stream, self *proto.Identity, peer proto.DID, patience time.Duration) *link {
	l := &link{stream: stream, self: self, peer: peer, pulse: pulse.New(patience), writing: make(chan struct{}, 1)}
	l.reader = bufio.NewReaderSize(l, 2048)
	l.ctx, l.abort = context.WithCancelCause(ctx)
	l.tasks.Go(func() {
		if err := l.pulse.Run(l.ctx, l); errors.Is(err, pulse.ErrLeaseExpired) {
			l.abort(errLeaseEnded)
		} else if err != nil {
			l.abort(errLinkBroken)
		}
		_ = stream.SetReadDeadline(time.Now()) // Frees whoever is reading.
	})
	return l
}

// Read renews the lease with every byte, so that a large frame on a slow link does not lose it.
func (l *link) Read(buffer []byte) (int, error) {
	n, err := l.stream.Read(buffer)
	if n > 0 {
		l.pulse.Heard()
	}
	return n, err
}

func (l *link) Ping() error { return l.send(nil, &proto.PingMessage{}) }

func (l *link) Pong() error {
	return l.send(nil, &proto.PongMessage{ServerTimestamp: time.Now().UnixMilli()})
}

// send writes the payloads, or none of them if one cannot be encoded.
func (l *link) send(note *proto.SlotNote, payloads ...pb.Message) error {
	frames, err := l.encode(note, payloads...)
	if err != nil {
		return err
	}
	return l.write(frames, false)
}

// encode puts the note, which may be nil, on the last frame.
func (l *link) encode(note *proto.SlotNote, payloads ...pb.Message) (frames []byte, err error) {
	for i, payload := range payloads {
		header := proto.Header{MessageID: uuid.NewString(), Dest: l.peer, Timestamp: time.Now().UnixMilli(), SignDigest: l.signDigests.Load()}
		if i == len(payloads)-1 {
			header.SlotNote = note
		}
		frames, err = l.self.AppendFrame(frames, header, payload)
		if err != nil {
			return nil, err
		}
	}
	return frames, nil
}

// write sends encoded frames. Nothing, not even a ping, follows the last ones.
func (l *link) write(frames []byte, last bool) error {
	l.writing <- struct{}{}
	defer func() { <-l.writing }()
	if l.writeErr != nil {
		return l.writeErr
	}
	for chunk := range slices.Chunk(frames, writeChunk) {
		_ = l.stream.SetWriteDeadline(time.Now().Add(pulse.Lease))
		if _, err := l.stream.Write(chunk); err != nil {
			l.writeErr = errLinkBroken
			return l.writeErr
		}
	}
	l.lastWrite = len(frames)
	if last {
		l.writeErr = errLinkClosed
	}
	return nil
}

// frameGate decides what a peer may send.
type frameGate interface {
	// announce is asked before a frame of that size is read, and inspect before it is decoded.
	announce(size int) error
	inspect(body []byte) error
	// accept is asked once the Envelope is known to be the peer's.
	accept(envelope *proto.Envelope) error
}

// receive returns the next Envelope that is not Pulse's or the Portal's.
func (l *link) receive(gate frameGate) (*proto.Envelope, error) {
	for {
		envelope, err := l.readEnvelope(gate)
		if err != nil {
			if l.ctx.Err() != nil {
				return nil, context.Cause(l.ctx)
			}
			if _, typed := errors.AsType[*proto.Error](err); !typed {
				return nil, errLinkBroken
			}
			return nil, err
		}
		switch envelope.Payload.(type) {
		case *proto.Envelope_Handshake:
			l.signDigests.Store(slices.Contains(envelope.GetHandshake().GetBeacon().GetProvider().GetTags(), proto.DigestTag))
			return envelope, nil
		case *proto.Envelope_Ping:
			l.pulse.Pinged()
		case *proto.Envelope_Pong:
			l.pulse.Ponged()
		case nil:
		default:
			return envelope, nil
		}
	}
}

func (l *link) readEnvelope(gate frameGate) (*proto.Envelope, error) {
	size, err := proto.ReadFrameSize(l.reader, proto.MaxReadFrame)
	if err != nil {
		return nil, err
	}
	if err := gate.announce(size); err != nil {
		return nil, err
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(l.reader, body); err != nil {
		return nil, err
	}
	if err := gate.inspect(body); err != nil {
		return nil, err
	}
	envelope, err := proto.OpenEnvelope(body)
	if err != nil {
		return nil, err
	}
	if proto.DID(envelope.SourcePeerId) != l.peer {
		return nil, proto.Errorf(proto.NotIdentified, "the frame's source is not the peer at the other end of the stream")
	}
	if dest := proto.DID(envelope.DestPeerId); dest != "" && dest != l.self.DID() {
		return nil, proto.Errorf(proto.Unauthorized, "the frame is addressed to another node")
	}
	if err := proto.CheckClock(envelope.Timestamp, time.Now()); err != nil {
		return nil, err
	}
	return envelope, gate.accept(envelope)
}

// reset ends the stream at once and waits for the link's goroutines.
func (l *link) reset() {
	l.abort(errLinkClosed)
	_ = l.stream.Reset()
	l.tasks.Wait()
}

// linger ends the stream once the peer has had time to read it. A TypeScript peer never closes its
// side and runs out of streams unless we reset, but an early reset loses what it has not read.
func (l *link) linger() {
	const grace, slowLinkBytesPerSecond = 2 * time.Second, 32 << 10
	l.abort(errLinkClosed)
	l.tasks.Wait()
	if !errors.Is(l.writeErr, errLinkBroken) && l.stream.CloseWrite() == nil {
		transit := min(time.Duration(l.lastWrite)*time.Second/slowLinkBytesPerSecond, pulse.Lease)
		_ = l.stream.SetReadDeadline(time.Now().Add(grace + transit))
		if _, err := io.CopyN(io.Discard, l.stream, proto.MaxReadFrame); errors.Is(err, io.EOF) {
			_ = l.stream.Close() // Both sides have closed, which frees the stream and loses nothing.
			return
		}
	}
	_ = l.stream.Reset()
}
