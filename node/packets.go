package node

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"golang.org/x/sync/semaphore"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/proto"
)

const (
	// Gossip packets over smallPacket share largePacketBudget while they are read, and are skipped if it is spent.
	smallPacket       = 8 << 10
	largePacketBudget = 8 << 20

	// A peer that keeps its gossip waiting for maxLag gets no messages for skipFor, which empties its queue.
	maxLag  = 10 * time.Second
	skipFor = 250 * time.Millisecond
)

// packetStream passes a library only those of a peer's length-prefixed messages that are safe to decode.
// GossipSub and the DHT allocate whatever is announced, and decode two bytes into more than a hundred.
type packetStream struct {
	network.Stream
	reader  *bufio.Reader
	kind    pb.Message
	maxSize int
	// budget may be nil. The latest packet keeps its charge until the library asks for the next.
	budget  *semaphore.Weighted
	charge  int64
	dropped *counters
	unread  []byte
}

func (s *packetStream) Read(buffer []byte) (n int, err error) {
	for len(s.unread) == 0 {
		s.release()
		if s.unread, err = s.next(); err != nil {
			return 0, err
		}
	}
	n = copy(buffer, s.unread)
	if s.unread = s.unread[n:]; len(s.unread) == 0 {
		s.unread = nil
	}
	return n, nil
}

// next returns a packet with its prefix, or nil for one that it has skipped.
func (s *packetStream) next() ([]byte, error) {
	size, err := proto.ReadFrameSize(s.reader, s.maxSize)
	if err != nil {
		return nil, err
	}
	if size > smallPacket && s.budget != nil {
		if !s.budget.TryAcquire(int64(size)) {
			s.dropped.add(dropCongested)
			_, err := s.reader.Discard(size)
			return nil, err
		}
		s.charge = int64(size)
	}
	prefix := binary.AppendUvarint(make([]byte, 0, binary.MaxVarintLen32+size), uint64(size))
	packet := prefix[:len(prefix)+size]
	if _, err := io.ReadFull(s.reader, packet[len(prefix):]); err != nil {
		return nil, err
	}
	// A footprint is three times the size, and 100 for each element: a real one has 25 bytes or more.
	if memory, err := proto.Footprint(packet[len(prefix):], s.kind); err != nil || memory > 3*size+min(4<<10+4*size, 1<<20) {
		s.dropped.add(dropInvalid)
		return nil, nil //nolint:nilerr // Ending the stream would lose the peer's later packets too.
	}
	return packet, nil
}

func (s *packetStream) release() {
	if s.charge > 0 {
		s.budget.Release(s.charge)
		s.charge = 0
	}
}

// gossipHost bounds what GossipSub holds of the packets that come in, and of those that wait to go out.
type gossipHost struct {
	host.Host
	budget  *semaphore.Weighted
	dropped *counters
}

func newGossipHost(h host.Host, dropped *counters) gossipHost {
	return gossipHost{h, semaphore.NewWeighted(largePacketBudget), dropped}
}

func (h gossipHost) SetStreamHandler(id protocol.ID, serve network.StreamHandler) {
	h.Host.SetStreamHandler(id, func(stream network.Stream) {
		packets := &packetStream{
			Stream: stream, reader: bufio.NewReaderSize(stream, 2<<10), kind: (*pubsubpb.RPC)(nil),
			maxSize: pubsub.DefaultMaxMessageSize, budget: h.budget, dropped: h.dropped,
		}
		defer packets.release()
		serve(packets)
	})
}

func (h gossipHost) NewStream(ctx context.Context, id peer.ID, protocols ...protocol.ID) (network.Stream, error) {
	stream, err := h.Host.NewStream(ctx, id, protocols...)
	if err != nil {
		return nil, err
	}
	return &laggingStream{Stream: stream}, nil
}

// laggingStream takes one packet a write. GossipSub's queue for a peer is bounded by count alone, so
// peers that read just enough could each keep thousands of old messages in memory.
type laggingStream struct {
	network.Stream
	lag             time.Duration
	wrote, skipping time.Time
}

func (s *laggingStream) Write(packet []byte) (int, error) {
	const publishTag = 2<<3 | 2
	start := time.Now()
	if _, prefix := binary.Uvarint(packet); start.Before(s.skipping) && prefix > 0 && prefix < len(packet) && packet[prefix] == publishTag {
		return len(packet), nil
	}
	n, err := s.Stream.Write(packet)
	// Time between writes means that the queue was empty, and soon makes up for any lag.
	idle, now := min(start.Sub(s.wrote), maxLag), time.Now()
	s.lag, s.wrote = max(0, s.lag-10*idle)+now.Sub(start), now
	if s.lag > maxLag {
		s.lag, s.skipping = 0, now.Add(skipFor)
	}
	return n, err
}
