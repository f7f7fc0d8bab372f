package flood

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"

	dhtpb "github.com/libp2p/go-libp2p-kad-dht/pb"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"golang.org/x/sync/semaphore"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/proto"
)

const (
	// Gossip packets over smallPacket share largePacketBudget while they are read, and are skipped if it is spent.
	smallPacket       = 8 << 10
	largePacketBudget = 8 << 20
	// The DHT's own limit is 4 MiB, which it allocates as soon as a peer announces it.
	maxDHTMessage = proto.MaxSignedSize + 1<<10
)

// packetStream passes a library only those of a peer's length-prefixed messages that are safe to decode.
// GossipSub and the DHT allocate whatever is announced, and decode two bytes into more than a hundred, so
// their own limits of size do not hold the memory budget (TestGossipThatFillsMemory).
type packetStream struct {
	network.Stream
	reader  *bufio.Reader
	kind    pb.Message
	maxSize int
	// budget may be nil. The latest packet keeps its charge until the library asks for the next.
	budget  *semaphore.Weighted
	charge  int64
	dropped *Drops
	unread  []byte
}

func (s *packetStream) Read(buffer []byte) (n int, err error) {
	for len(s.unread) == 0 {
		s.release()
		s.unread, err = s.next()
		if err != nil {
			return 0, err
		}
	}
	n = copy(buffer, s.unread)
	s.unread = s.unread[n:]
	if len(s.unread) == 0 {
		s.unread = nil
	}
	return n, nil
}

// next returns a packet with its prefix, or nil for one that it has skipped.
func (s *packetStream) next() ([]byte, error) {
	size, err := proto.ReadFrameSize(s.reader, s.maxSize)
	if _, tooLarge := errors.AsType[*proto.Error](err); tooLarge {
		s.dropped.Add(DropInvalid)
	}
	if err != nil {
		return nil, err
	}
	if size > smallPacket && s.budget != nil {
		if !s.budget.TryAcquire(int64(size)) {
			s.dropped.Add(dropCongested)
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
		s.dropped.Add(DropInvalid)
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

// siftingHost reads the streams that it accepts through a copy of a packetStream.
type siftingHost struct {
	host.Host
	sieve packetStream
}

// GossipHost returns the host to run GossipSub on.
func GossipHost(h host.Host, dropped *Drops) host.Host {
	budget := semaphore.NewWeighted(largePacketBudget)
	return siftingHost{h, packetStream{kind: (*pubsubpb.RPC)(nil), maxSize: pubsub.DefaultMaxMessageSize, budget: budget, dropped: dropped}}
}

// DHTHost returns the host to run the DHT on.
func DHTHost(h host.Host, dropped *Drops) host.Host {
	return siftingHost{h, packetStream{kind: (*dhtpb.Message)(nil), maxSize: maxDHTMessage, dropped: dropped}}
}

func (h siftingHost) SetStreamHandler(id protocol.ID, serve network.StreamHandler) {
	h.Host.SetStreamHandler(id, func(stream network.Stream) {
		packets := h.sieve
		packets.Stream, packets.reader = stream, bufio.NewReaderSize(stream, 2<<10)
		defer packets.release()
		serve(&packets)
	})
}
