package mission

import (
	"context"
	"io"
	"time"

	"github.com/fhsnode/fhsnode/proto"
)

// Swarm is the network under a Provider or a Caller.
type Swarm interface {
	// Publish signs a message and gossips it.
	Publish(message proto.Signed) error
	// AddrsFor returns this node's addresses, with the one first that a peer at peerAddrs is likeliest to reach.
	AddrsFor(peer proto.DID, peerAddrs []string) []string
	// Reach connects to a peer in the background, unless it is connected.
	Reach(peer proto.DID, addrs []string)
	// OpenStream opens a mission stream to the peer that holds the DID's key.
	OpenStream(ctx context.Context, peer proto.DID, addrs []string) (Stream, error)
}

// Stream is one mission's stream, to a peer that the transport has authenticated.
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
	Reset() error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// The mission types of an offer.
const (
	TypeChat = "chat"
	TypeTool = "tool_call"
)

// OffersPerSecond and OfferBurst limit how many offers the swarm takes from one caller.
const (
	OffersPerSecond = 1000
	OfferBurst      = 2000
)

// publishReputation tells the swarm how a mission went.
func publishReputation(swarm Swarm, missionID string, provider, reporter proto.DID, started time.Time, failure error) {
	update := &proto.ReputationUpdateMessage{
		MissionId: missionID, ProviderDid: string(provider), NavigatorDid: string(reporter), Success: failure == nil,
		LatencyMs: float32(time.Since(started).Seconds() * 1000), Timestamp: time.Now().UnixMilli(),
	}
	if failure != nil {
		update.ErrorCode = proto.CodeOf(failure).String()
	}
	_ = swarm.Publish(update) // The mission is over either way.
}
