package node

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	gossipQueue = 2048
	// A peer may announce this many topics.
	maxTopics = 64
)

// Why gossip is dropped.
const (
	dropRate       = "rate"
	dropCongested  = "congested"
	dropInvalid    = "invalid"
	dropAuthor     = "wrong_author"
	dropNotAllowed = "not_allowed"
	dropClock      = "clock"
	dropStale      = "stale"
	dropRosterFull = "roster_full"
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
	routed routedPeers
	// vouch is set only among members. It records the author of a message as one.
	vouch func(proto.DID)
}

func (n *Node) newGossip(life context.Context, amongMembers bool) (_ *gossip, err error) {
	g := &gossip{node: n, life: life, topics: make(map[string]*pubsub.Topic)}
	params := pubsub.DefaultGossipSubParams()
	params.UnsubscribeBackoff = time.Second // A node leaves a topic only to take it up again.
	if len(n.addrs.bootstrap) == 0 || n.config.Hub || amongMembers {
		// Others may hear of the swarm through this node alone, and outside its mesh they would hear a second late.
		params.Dhi = maxConnections
	}
	shedder := newShedder(n, func(author peer.ID) bool { return amongMembers || n.gate.HearsPeer(author) })
	options := []pubsub.Option{
		pubsub.WithGossipSubParams(params), pubsub.WithFloodPublish(true), pubsub.WithMessageIdFn(messageID),
		pubsub.WithPeerOutboundQueueSize(gossipQueue), pubsub.WithValidateQueueSize(gossipQueue),
		pubsub.WithValidateWorkers(runtime.GOMAXPROCS(0)), // More would only take turns from missions.
		pubsub.WithAppSpecificRpcInspector(shedder.inspect), pubsub.WithRawTracer(shedder), pubsub.WithRawTracer(&g.routed),
		pubsub.WithSubscriptionFilter(pubsub.WrapLimitSubscriptionFilter(ownTopics{}, maxTopics)),
	}
	view := n.gate.OpenGossipView(life, n.host)
	if amongMembers {
		view, g.vouch = n.gate.MembersView(life, n.host), n.gate.Voucher()
		options = append(options, pubsub.WithGossipSubProtocols([]protocol.ID{memberGossip}, func(feature pubsub.GossipSubFeature, _ protocol.ID) bool {
			return pubsub.GossipSubDefaultFeatures(feature, pubsub.GossipSubID_v12)
		}))
	}
	if g.pubsub, err = pubsub.NewGossipSub(life, newGossipHost(view, &n.dropped), options...); err != nil {
		return nil, err
	}
	for _, name := range fhsTopics() {
		if err := g.pubsub.RegisterTopicValidator(name, g.validate, pubsub.WithValidatorInline(true)); err != nil {
			return nil, err
		}
		if g.topics[name], err = g.pubsub.Join(name); err != nil {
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

// validate checks a message, acts on it, and says whether to forward it.
func (g *gossip) validate(_ context.Context, sender peer.ID, gossip *pubsub.Message) pubsub.ValidationResult {
	n := g.node
	if sender == n.host.ID() {
		return pubsub.ValidationAccept // publish has acted on it.
	}
	message := newMessage(gossip.GetTopic())
	reason := g.check(gossip, message)
	if reason == "" {
		reason = n.deliver(message, gossip.Data, sender)
	}
	if reason != "" {
		n.dropped.add(reason)
		return pubsub.ValidationIgnore
	}
	if !n.config.serves() && g.vouch == nil {
		return pubsub.ValidationIgnore // A caller may be connected to two swarms, and must not join them into one.
	}
	return pubsub.ValidationAccept
}

// check decodes gossip into message, and returns why it must be dropped, or "".
func (g *gossip) check(gossip *pubsub.Message, message timedMessage) string {
	n := g.node
	if proto.DecodeUnverified(gossip.Data, message) != nil {
		return dropInvalid
	}
	// A signature leaves addresses, scope and capabilities open, so only the signer may be the author.
	// Adverts are the exception: Atlas republishes them as its own.
	if signer, _ := message.Signer().PeerID(); signer != gossip.GetFrom() && (gossip.GetTopic() != proto.TopicAdvertise || g.vouch != nil) {
		return dropAuthor
	}
	if g.vouch == nil && !n.gate.Hears(message.Signer()) {
		return dropNotAllowed
	}
	if n.needsOwnSignature(message) && proto.Verify(gossip.Data, message) != nil {
		return dropInvalid
	}
	if err := proto.CheckClock(message.GetTimestamp(), time.Now()); err != nil {
		n.warnOfClock(message)
		return dropClock
	}
	if g.vouch != nil {
		g.vouch(message.Signer())
		advert, _ := message.(*proto.NodeAdvertiseMessage) // Any other message has no tags.
		for _, tag := range advert.GetBeacon().GetProvider().GetTags() {
			if relay, isRelay := strings.CutPrefix(tag, memberRelayTag); isRelay {
				g.vouch(proto.DID(relay))
			}
		}
	}
	return ""
}

// needsOwnSignature is false of reports and of others' bids and assignments, which are most of a swarm's
// gossip: GossipSub has already checked a signature by the same key over all of their bytes.
func (n *Node) needsOwnSignature(message timedMessage) bool {
	switch message := message.(type) {
	case *proto.MissionBidMessage:
		return n.caller.Offered(message.MissionId)
	case *proto.MissionAssignMessage:
		return proto.DID(message.AssignedProvider) == n.DID()
	case *proto.ReputationUpdateMessage:
		return false
	}
	return true
}

func (n *Node) warnOfClock(message timedMessage) {
	skew := time.Until(time.UnixMilli(message.GetTimestamp())).Round(time.Second)
	n.lastSkew.Store(&ClockSkew{Peer: message.Signer(), Ahead: skew})
	n.clockWarnings.Do(func() {
		n.config.Log.Warn("ignoring a peer whose clock differs from this machine's: set both by NTP", "peer", message.Signer(), "ahead", skew)
	})
}

// deliver acts on a sound message, and returns why it must go no further, or "".
func (n *Node) deliver(message proto.Signed, encoded []byte, sender peer.ID) string {
	switch message := message.(type) {
	case *proto.NodeAdvertiseMessage:
		return n.observe(message, encoded, sender)
	case *proto.MissionOfferMessage:
		if n.provider != nil {
			if n.gate.IsMember(message.Signer()) {
				n.memberOffers.Add(message.MissionId, struct{}{})
			}
			n.provider.OnOffer(message)
		}
	case *proto.MissionAssignMessage:
		if n.provider != nil {
			n.provider.OnAssign(message)
		}
	case *proto.MissionBidMessage:
		n.caller.OnBid(message)
	case *proto.ReputationUpdateMessage:
		n.caller.OnReputation(message)
	}
	return ""
}

func (n *Node) observe(advert *proto.NodeAdvertiseMessage, encoded []byte, sender peer.ID) string {
	memory, _ := proto.Footprint(encoded, advert) // It has been opened.
	newcomer, err := n.roster.Observe(advert, memory, sender, time.Now())
	if newcomer && advert.Signer() != n.DID() {
		n.advertiser.Answer()
	}
	switch {
	case errors.Is(err, beacon.ErrRosterFull):
		return dropRosterFull
	case errors.Is(err, beacon.ErrExpired):
		n.warnOfClock(advert) // It goes on, so that the next one shows everyone how far behind that clock is.
	case err != nil && !n.gate.IsMember(advert.Signer()): // A member's open advert is outdated by its private one, and must still go on.
		return dropStale
	}
	return ""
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
		g.node.deliver(message, encoded, g.node.host.ID())
	}
	return nil
}
