package node

import (
	"bufio"
	"sync"

	dhtpb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"

	"github.com/fhsnode/fhsnode/proto"
)

// Streams that have not named their protocol, and DHT streams, count against the same limit as
// missions, and a few peers could hold it all. So beyond these many the oldest gives way.
const (
	maxUnnamedStreams = 1024
	maxDHTStreams     = 256
	// The DHT's own limit is 4 MiB, which it allocates as soon as a peer announces it.
	maxDHTMessage = proto.MaxSignedSize + 1<<10
)

// streamRing holds the latest streams of one kind.
type streamRing struct {
	mu      sync.Mutex
	streams []network.Stream
	next    int
}

// add returns the stream whose place it has taken, if any, and a function that gives the place up.
func (r *streamRing) add(stream network.Stream) (displaced network.Stream, remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	place := r.next
	displaced, r.streams[place], r.next = r.streams[place], stream, (place+1)%len(r.streams)
	return displaced, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.streams[place] == stream {
			r.streams[place] = nil
		}
	}
}

func boundUnnamedStreams(h host.Host) {
	streams, ok := h.Network().(*swarm.Swarm)
	if !ok {
		return
	}
	ring, negotiate := &streamRing{streams: make([]network.Stream, maxUnnamedStreams)}, streams.StreamHandler()
	streams.SetStreamHandler(func(stream network.Stream) {
		oldest, remove := ring.add(stream)
		defer remove()
		if oldest != nil && oldest.Protocol() == "" {
			_ = oldest.Reset()
		}
		negotiate(stream)
	})
}

// dhtHost bounds the streams that the DHT serves. A peer whose stream is reset opens another when it needs one.
type dhtHost struct{ host.Host }

func (h dhtHost) SetStreamHandler(id protocol.ID, serve network.StreamHandler) {
	ring := &streamRing{streams: make([]network.Stream, maxDHTStreams)}
	h.Host.SetStreamHandler(id, func(stream network.Stream) {
		oldest, remove := ring.add(stream)
		defer remove()
		if oldest != nil {
			_ = oldest.Reset()
		}
		serve(&packetStream{Stream: stream, reader: bufio.NewReaderSize(stream, 16), kind: (*dhtpb.Message)(nil), maxSize: maxDHTMessage, dropped: new(counters)})
	})
}
