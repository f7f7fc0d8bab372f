package node

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/fhsnode/fhsnode/node/internal/flood"
	"github.com/fhsnode/fhsnode/proto"
)

// timedMessage is any of the five that FHS gossips.
type timedMessage interface {
	proto.Signed
	GetTimestamp() int64
}

// fhsTopics ends with offers: a peer that is seen to take those has joined the others too.
func fhsTopics() []string {
	return []string{proto.TopicAdvertise, proto.TopicBid, proto.TopicAssign, proto.TopicReputation, proto.TopicOffer}
}

func newMessage(topic string) timedMessage {
	switch topic {
	case proto.TopicAdvertise:
		return &proto.NodeAdvertiseMessage{}
	case proto.TopicOffer:
		return &proto.MissionOfferMessage{}
	case proto.TopicBid:
		return &proto.MissionBidMessage{}
	case proto.TopicAssign:
		return &proto.MissionAssignMessage{}
	}
	return &proto.ReputationUpdateMessage{}
}

func topicOf(message proto.Signed) string {
	switch message.(type) {
	case *proto.NodeAdvertiseMessage:
		return proto.TopicAdvertise
	case *proto.MissionOfferMessage:
		return proto.TopicOffer
	case *proto.MissionBidMessage:
		return proto.TopicBid
	case *proto.MissionAssignMessage:
		return proto.TopicAssign
	}
	return proto.TopicReputation
}

// memberGossip is GossipSub 1.2 under another name, so that a host can run it beside the open one.
const memberGossip protocol.ID = "/fhsnode/members/meshsub/1.2.0"

// gossip is one GossipSub router with FHS's topics. A member of a private swarm runs two, which share
// no message: one with whomever it is open to, and one with members alone.
type gossip struct {
	node   *Node
	life   context.Context
	pubsub *pubsub.PubSub
	topics map[string]*pubsub.Topic
	tracer flood.Tracer
	// vouch is set only among members. It records the author of a message as one.
	vouch func(proto.DID)
}

func newGossip(life context.Context, n *Node, amongMembers bool) (_ *gossip, err error) {
	g := &gossip{node: n, life: life, topics: make(map[string]*pubsub.Topic)}
	params := pubsub.DefaultGossipSubParams()
	params.UnsubscribeBackoff = time.Second // A node leaves a topic only to take it up again.
	if len(n.addrs.bootstrap) == 0 || n.config.Hub || amongMembers {
		// Others may hear of the swarm through this node alone, and outside its mesh they would hear a second late.
		params.Dhi = flood.MaxConnections
	}
	g.tracer.Shedder = flood.NewShedder(g.hears, g.awaited, &n.dropped)
	options := []pubsub.Option{
		pubsub.WithGossipSubParams(params), pubsub.WithFloodPublish(true), pubsub.WithMessageIdFn(messageID),
		pubsub.WithPeerOutboundQueueSize(flood.QueueSize), pubsub.WithValidateQueueSize(flood.QueueSize),
		pubsub.WithValidateWorkers(runtime.GOMAXPROCS(0)), // More would only take turns from missions.
		pubsub.WithAppSpecificRpcInspector(g.tracer.Shedder.Inspect), pubsub.WithRawTracer(&g.tracer),
		pubsub.WithSubscriptionFilter(pubsub.WrapLimitSubscriptionFilter(ownTopics{}, flood.MaxTopics)),
	}
	view := n.gate.OpenGossipView(n.host)
	if amongMembers {
		view, g.vouch = n.gate.MembersView(n.host), n.gate.Voucher()
		options = append(options, pubsub.WithGossipSubProtocols([]protocol.ID{memberGossip}, func(feature pubsub.GossipSubFeature, _ protocol.ID) bool {
			return pubsub.GossipSubDefaultFeatures(feature, pubsub.GossipSubID_v12)
		}))
	}
	g.pubsub, err = pubsub.NewGossipSub(life, flood.GossipHost(view, &n.dropped), options...)
	if err != nil {
		return nil, err
	}
	for _, name := range fhsTopics() {
		g.topics[name], err = g.pubsub.Join(name)
		if err := cmp.Or(err, g.pubsub.RegisterTopicValidator(name, g.validate, pubsub.WithValidatorInline(true))); err != nil {
			return nil, err
		}
	}
	return g, nil
}

// ownTopics keeps peers from filling memory with topics that no FHS node uses.
type ownTopics struct{}

func (ownTopics) CanSubscribe(topic string) bool {
	const maxTopicName = 128
	return slices.Contains(fhsTopics(), topic) || (strings.HasPrefix(topic, "fhsnode/") && len(topic) <= maxTopicName)
}

func (o ownTopics) FilterIncomingSubscriptions(_ peer.ID, subscriptions []*pubsubpb.RPC_SubOpts) ([]*pubsubpb.RPC_SubOpts, error) {
	return pubsub.FilterSubscriptions(subscriptions, o.CanSubscribe), nil
}

// messageID is js-libp2p's: the author's public key, which is its peer id less two bytes, and the
// sequence number. With Go's own, the two would fetch from each other what they already have.
func messageID(message *pubsubpb.Message) string {
	author := message.GetFrom()
	if len(author) > 2 && author[0] == 0 {
		author = author[2:]
	}
	return string(author) + string(message.GetSeqno())
}

// publish signs and sends a message. With act, the node also acts on it as on another's.
func (g *gossip) publish(message proto.Signed, act bool) error {
	encoded, err := g.node.config.Identity.Seal(message)
	if err != nil {
		return err
	}
	if err := g.topics[topicOf(message)].Publish(g.life, encoded); err != nil {
		return fmt.Errorf("gossip: %w", err)
	}
	if act {
		g.deliver(message, encoded, g.node.host.ID())
	}
	return nil
}
