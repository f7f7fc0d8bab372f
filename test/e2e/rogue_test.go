//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protowire"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/proto"
)

// rogue is a bare libp2p peer of one node that the test has started. It keeps none of a node's own limits.
// The node may cut it off at any point, so what it sends may fail unremarked.
type rogue struct {
	*proto.Identity
	host   host.Host
	target peer.ID
}

func newRogue(tb testing.TB, target string) *rogue {
	tb.Helper()
	identity := proto.NewIdentity()
	h, err := libp2p.New(libp2p.Identity(identity.PrivKey()), libp2p.NoListenAddrs, libp2p.Transport(websocket.New), libp2p.Transport(quic.NewTransport),
		libp2p.ResourceManager(&network.NullResourceManager{}), libp2p.DisableMetrics())
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = h.Close() })
	info, err := peer.AddrInfoFromString(target)
	if err != nil {
		tb.Fatal(err)
	}
	// One address may open only so many connections a second.
	eventually(tb, "a connection", func() bool { return h.Connect(network.WithForceDirectDial(tb.Context(), "no backoff"), *info) == nil })
	return &rogue{identity, h, info.ID}
}

// open returns a stream that is reset when ctx ends, and on which it has written the parts; or nil.
// Without an id, it names no protocol.
func (r *rogue) open(ctx context.Context, id protocol.ID, parts ...[]byte) network.Stream {
	var stream network.Stream
	var err error
	if id == "" {
		stream, err = r.host.Network().NewStream(ctx, r.target)
	} else {
		stream, err = r.host.NewStream(ctx, r.target, id)
	}
	if err != nil {
		return nil
	}
	context.AfterFunc(ctx, func() { _ = stream.Reset() })
	for _, part := range parts {
		_, _ = stream.Write(part)
	}
	return stream
}

// signing keeps hundreds of rogues from starving the honest caller, which shares their process.
var signing sync.Mutex

// gossip publishes what next gives, as fast as the node reads, until ctx ends or count is reached.
func (r *rogue) gossip(ctx context.Context, topic string, count int, next func() (author *proto.Identity, data []byte)) {
	stream := r.open(ctx, pubsub.GossipSubID_v11)
	for sent := 0; sent < count && stream != nil && ctx.Err() == nil; sent++ {
		signing.Lock()
		author, data := next()
		rpc, _ := pb.Marshal(gossipBy(author, topic, data))
		signing.Unlock()
		if _, err := stream.Write(protowire.AppendBytes(nil, rpc)); err != nil {
			stream = r.open(ctx, pubsub.GossipSubID_v11)
		}
	}
}

// newOffer returns an offer that any Star bids on.
func newOffer(author *proto.Identity) *proto.MissionOfferMessage {
	return &proto.MissionOfferMessage{
		MissionId: uuid.NewString(), NavigatorDid: string(author.DID()), MissionType: mission.TypeChat,
		RequiredCapabilities: []string{proto.CapabilityChat}, BidDeadlineMs: 2000, Timestamp: time.Now().UnixMilli(),
	}
}

func offerBy(author *proto.Identity) (*proto.Identity, []byte) {
	data, _ := author.Seal(newOffer(author))
	return author, data
}

// advertBy returns the advert of a Star that does not exist.
func advertBy(author *proto.Identity, name string) (*proto.Identity, []byte) {
	data, _ := author.Seal(&proto.NodeAdvertiseMessage{
		Did: string(author.DID()), Timestamp: time.Now().UnixMilli(), TtlSeconds: 120,
		Beacon: &proto.Beacon{
			Provider:     &proto.ProviderIdentity{Type: proto.ProviderType_PROVIDER_TYPE_STAR, Name: name},
			Capabilities: []*proto.CapabilityDescriptor{{Id: proto.CapabilityChat}},
		},
	})
	return author, data
}

func (r *rogue) frame(payload pb.Message) []byte {
	frame, _ := r.AppendFrame(nil, proto.Header{MessageID: uuid.NewString(), Timestamp: time.Now().UnixMilli()}, payload)
	return frame
}

func (r *rogue) hello() []byte { return r.frame(&proto.HandshakeMessage{FhsVersion: proto.Version}) }

// refusalOf reads a stream to its end, and returns the code of its chat error, or "reset" if it had none.
func refusalOf(stream network.Stream) string {
	for reader := bufio.NewReader(stream); ; {
		size, err := proto.ReadFrameSize(reader, proto.MaxSendFrame)
		if err != nil {
			return "reset"
		}
		body := make([]byte, size)
		_, _ = io.ReadFull(reader, body) // A part of a frame does not open.
		if envelope, _ := proto.OpenEnvelope(body); envelope.GetChatError() != nil {
			return proto.ParseError(envelope.GetChatError().Error).Code.String()
		}
	}
}

// bidWatch is an honest peer that sends an offer once, and waits for its bid. An auction would repeat a lost
// offer, and would end after two seconds, which a busy machine can miss without having lost anything.
type bidWatch struct {
	*rogue
	gossip network.Stream
	// wanted is the id of the mission whose bid is awaited, and nil once that has come.
	wanted atomic.Pointer[string]
}

func newBidWatch(s *siege) *bidWatch {
	w := &bidWatch{rogue: newRogue(s, s.door)}
	var heard atomic.Bool
	w.host.SetStreamHandler(pubsub.GossipSubID_v11, func(stream network.Stream) {
		heard.Store(true)
		var rpc pubsubpb.RPC
		for reader := bufio.NewReader(stream); protodelim.UnmarshalFrom(reader, &rpc) == nil; {
			for _, message := range rpc.Publish {
				if id := w.wanted.Load(); id != nil && bytes.Contains(message.Data, []byte(*id)) {
					w.wanted.Store(nil)
				}
			}
		}
	})
	eventually(s, "the Star's gossip", heard.Load)
	w.gossip = w.open(s.Context(), pubsub.GossipSubID_v11)
	w.send(s, &pubsubpb.RPC{Subscriptions: []*pubsubpb.RPC_SubOpts{{Subscribe: new(true), Topicid: new(proto.TopicBid)}}})
	w.runMission(s)
	return w
}

// runMission makes the peer one that the Star has served. Under a flood, nothing else tells it from a made-up DID.
func (w *bidWatch) runMission(s *siege) {
	request := missiontest.Question("before the flood")
	request.MissionId = w.mustGetBid(s)
	assignment, _ := w.Seal(&proto.MissionAssignMessage{
		MissionId: request.MissionId, NavigatorDid: string(w.DID()), AssignedProvider: s.star.did(), Timestamp: time.Now().UnixMilli(),
	})
	w.send(s, gossipBy(w.Identity, proto.TopicAssign, assignment))
	chats := s.engine.Chats()
	w.open(s.Context(), proto.StreamProtocol, w.hello(), w.frame(request))
	eventually(s, "the first mission", func() bool { return s.engine.Chats() > chats })
}

func (w *bidWatch) send(tb testing.TB, rpc *pubsubpb.RPC) {
	if _, err := protodelim.MarshalTo(w.gossip, rpc); err != nil {
		tb.Fatal(err)
	}
}

func (w *bidWatch) mustGetBid(tb testing.TB) (missionID string) {
	const deadline = 30 * time.Second
	offer := newOffer(w.Identity)
	offer.BidDeadlineMs = deadline.Milliseconds()
	data, _ := w.Seal(offer)
	w.wanted.Store(&offer.MissionId)
	w.send(tb, gossipBy(w.Identity, proto.TopicOffer, data))
	if !backoff.Until(tb.Context(), deadline, func() bool { return w.wanted.Load() == nil }) {
		tb.Error("an honest offer got no bid")
	}
	return offer.MissionId
}

func gossipBy(author *proto.Identity, topic string, data []byte) *pubsubpb.RPC {
	from, _ := author.DID().PeerID()
	message := &pubsubpb.Message{From: []byte(from), Data: data, Seqno: protowire.AppendFixed64(nil, rand.Uint64()), Topic: &topic}
	unsigned, _ := pb.Marshal(message)
	message.Signature = author.Sign(append([]byte(pubsub.SignPrefix), unsigned...))
	return &pubsubpb.RPC{Publish: []*pubsubpb.Message{message}}
}
