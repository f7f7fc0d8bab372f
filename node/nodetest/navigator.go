package nodetest

import (
	"bufio"
	"context"
	"io"
	"testing"
	"time"

	"github.com/google/uuid"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// Navigator is a peer that a test plays by hand, message by message, and so can make misbehave.
type Navigator struct {
	*Member
	Identity *proto.Identity
	// Skew is added to each time that the Navigator signs.
	Skew time.Duration

	tb            testing.TB
	subscriptions map[string]*pubsub.Subscription
}

// AddNavigator joins a Navigator to the swarm.
func (s *Swarm) AddNavigator() *Navigator {
	s.tb.Helper()
	identity := proto.NewIdentity()
	n := &Navigator{Member: s.Add(node.Config{Identity: identity, Hub: true}), Identity: identity, tb: s.tb, subscriptions: make(map[string]*pubsub.Subscription)}
	for _, topic := range []string{proto.TopicAdvertise, proto.TopicOffer, proto.TopicBid, proto.TopicAssign, proto.TopicReputation} {
		subscription, err := n.PubSub().Subscribe(topic, pubsub.WithBufferSize(4096)) //nolint:staticcheck // The node holds the topic's only handle.
		n.check(err)
		n.subscriptions[topic] = subscription
	}
	return n
}

func (n *Navigator) check(err error) {
	n.tb.Helper()
	if err != nil {
		n.tb.Fatal(err)
	}
}

// Timestamp is the time on the Navigator's own clock.
func (n *Navigator) Timestamp() int64 { return time.Now().Add(n.Skew).UnixMilli() }

// Gossip publishes any bytes.
func (n *Navigator) Gossip(topic string, data []byte) {
	n.tb.Helper()
	n.check(n.PubSub().Publish(topic, data)) //nolint:staticcheck // The node holds the topic's only handle.
}

// Publish signs a message and gossips it.
func (n *Navigator) Publish(topic string, message proto.Signed) {
	n.tb.Helper()
	encoded, err := n.Identity.Seal(message)
	n.check(err)
	n.Gossip(topic, encoded)
}

// Next decodes the topic's next message into message, and reports whether one came within limit.
func (n *Navigator) Next(topic string, message proto.Signed, limit time.Duration) bool {
	n.tb.Helper()
	ctx, cancel := context.WithTimeout(n.tb.Context(), limit)
	defer cancel()
	gossip, err := n.subscriptions[topic].Next(ctx)
	if err != nil {
		return false
	}
	n.check(proto.Open(gossip.Data, message))
	return true
}

// NewOffer returns a chat offer as stock Navigators make it.
func (n *Navigator) NewOffer() *proto.MissionOfferMessage {
	return &proto.MissionOfferMessage{
		MissionId: uuid.NewString(), NavigatorDid: string(n.DID()), MissionType: mission.TypeChat,
		RequiredCapabilities: []string{proto.CapabilityChat}, BidDeadlineMs: 2000, Timestamp: n.Timestamp(),
	}
}

// Offer publishes an offer and returns the first bid for it, or nil if none comes within limit.
func (n *Navigator) Offer(offer *proto.MissionOfferMessage, limit time.Duration) *proto.MissionBidMessage {
	n.tb.Helper()
	n.Publish(proto.TopicOffer, offer)
	for bid := (&proto.MissionBidMessage{}); n.Next(proto.TopicBid, bid, limit); {
		if bid.MissionId == offer.MissionId {
			return bid
		}
	}
	return nil
}

// Assign gives a mission to a provider.
func (n *Navigator) Assign(missionID string, provider proto.DID) {
	n.tb.Helper()
	n.Publish(proto.TopicAssign, &proto.MissionAssignMessage{
		MissionId: missionID, NavigatorDid: string(n.DID()), AssignedProvider: string(provider), Timestamp: n.Timestamp(),
	})
}

// Auction runs an offer through to its assignment, and returns the mission's id.
func (n *Navigator) Auction(offer *proto.MissionOfferMessage) string {
	n.tb.Helper()
	bid := n.Offer(offer, patience)
	if bid == nil {
		n.tb.Fatal("no bid")
		return ""
	}
	n.Assign(offer.MissionId, bid.Signer())
	return offer.MissionId
}

// Stream is a Navigator's end of a mission stream.
type Stream struct {
	network.Stream
	navigator *Navigator
	reader    *bufio.Reader
}

// Open opens a stream and sends nothing.
func (n *Navigator) Open(provider *Member) *Stream {
	n.tb.Helper()
	n.check(n.Host().Connect(n.tb.Context(), peer.AddrInfo{ID: provider.Host().ID(), Addrs: provider.Host().Addrs()}))
	stream, err := n.Host().NewStream(n.tb.Context(), provider.Host().ID(), proto.StreamProtocol)
	n.check(err)
	return n.Adopt(stream)
}

// Adopt takes a stream that a caller has opened, so that the test can play a provider.
func (n *Navigator) Adopt(stream network.Stream) *Stream {
	return &Stream{stream, n, bufio.NewReader(stream)}
}

// Handshake is the one that stock Navigators send.
func Handshake() *proto.HandshakeMessage {
	return &proto.HandshakeMessage{FhsVersion: "0.1", Beacon: &proto.Beacon{Provider: &proto.ProviderIdentity{Id: "navigator"}}}
}

// Greet opens a stream and completes the handshake.
func (n *Navigator) Greet(provider *Member) *Stream {
	n.tb.Helper()
	stream := n.Open(provider)
	stream.Send(Handshake())
	if reply, err := stream.Receive(); reply.GetHandshakeAck() == nil {
		n.tb.Fatalf("the handshake got %v, %v", reply, err)
	}
	return stream
}

// Frame signs a payload.
func (n *Navigator) Frame(payload pb.Message) []byte {
	n.tb.Helper()
	frame, err := n.Identity.AppendFrame(nil, proto.Header{MessageID: uuid.NewString(), Timestamp: n.Timestamp()}, payload)
	n.check(err)
	return frame
}

// Send writes a frame. A failure shows in what is received.
func (s *Stream) Send(payload pb.Message) { _, _ = s.Write(s.navigator.Frame(payload)) }

// Receive reads and verifies a frame.
func (s *Stream) Receive() (*proto.Envelope, error) {
	size, err := proto.ReadFrameSize(s.reader, proto.MaxSendFrame)
	if err != nil {
		return nil, err
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(s.reader, body); err != nil {
		return nil, err
	}
	return proto.OpenEnvelope(body)
}

// Rest reads frames until the stream ends.
func (s *Stream) Rest() (frames []*proto.Envelope) {
	for {
		frame, err := s.Receive()
		if err != nil {
			return frames
		}
		frames = append(frames, frame)
	}
}
