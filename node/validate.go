package node

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/node/internal/flood"
	"github.com/fhsnode/fhsnode/proto"
)

// hears judges a message by its unproven author. Atlas republishes adverts as its own, so those must be opened first.
func (g *gossip) hears(message *pubsubpb.Message) bool {
	return g.vouch != nil || message.GetTopic() == proto.TopicAdvertise || g.node.gate.HearsPeer(peer.ID(message.GetFrom()))
}

// awaited reports whether the message claims to be a bid or an assignment for this node, which no one sends twice.
func (g *gossip) awaited(message *pubsubpb.Message) bool {
	const maxSize = 4 << 10
	var bid proto.MissionBidMessage
	switch {
	case len(message.Data) > maxSize:
	case message.GetTopic() == proto.TopicAssign:
		return bytes.Contains(message.Data, []byte(g.node.DID()))
	case message.GetTopic() == proto.TopicBid:
		return pb.Unmarshal(message.Data, &bid) == nil && g.node.caller.Offered(bid.MissionId)
	}
	return false
}

// validate checks a message, acts on it, and says whether to forward it.
func (g *gossip) validate(_ context.Context, sender peer.ID, gossip *pubsub.Message) pubsub.ValidationResult {
	if sender == g.node.host.ID() {
		return pubsub.ValidationAccept // publish has acted on it.
	}
	message := newMessage(gossip.GetTopic())
	reason := g.check(gossip, message)
	if reason == "" {
		reason = g.deliver(message, gossip.Data, sender)
	}
	if reason != "" {
		g.node.dropped.Add(reason)
		return pubsub.ValidationIgnore
	}
	if !g.node.config.serves() && g.vouch == nil {
		return pubsub.ValidationIgnore // A caller may be connected to two swarms, and must not join them into one.
	}
	return pubsub.ValidationAccept
}

// check decodes gossip into message, and returns why it must be dropped, or "".
func (g *gossip) check(gossip *pubsub.Message, message timedMessage) string {
	if proto.DecodeUnverified(gossip.Data, message) != nil {
		return flood.DropInvalid
	}
	// A signature leaves addresses, scope and capabilities open, so only the signer may be the author.
	// Adverts are the exception: Atlas republishes them as its own.
	if signer, _ := message.Signer().PeerID(); signer != gossip.GetFrom() && (gossip.GetTopic() != proto.TopicAdvertise || g.vouch != nil) {
		return flood.DropAuthor
	}
	if g.vouch == nil && !g.node.gate.Hears(message.Signer()) {
		return flood.DropNotAllowed
	}
	if g.needsOwnSignature(message) && proto.Verify(gossip.Data, message) != nil {
		return flood.DropInvalid
	}
	if err := proto.CheckClock(message.GetTimestamp(), time.Now()); err != nil {
		g.warnOfClock(message)
		return flood.DropClock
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
func (g *gossip) needsOwnSignature(message timedMessage) bool {
	switch message := message.(type) {
	case *proto.MissionBidMessage:
		return g.node.caller.Offered(message.MissionId)
	case *proto.MissionAssignMessage:
		return proto.DID(message.AssignedProvider) == g.node.DID()
	case *proto.ReputationUpdateMessage:
		return false
	}
	return true
}

func (g *gossip) warnOfClock(message timedMessage) {
	skew := time.Until(time.UnixMilli(message.GetTimestamp())).Round(time.Second)
	g.node.lastSkew.Store(&datedSkew{ClockSkew{message.Signer(), skew}, time.Now()})
	g.node.clockWarnings.Do(func() {
		g.node.config.Log.Warn("ignoring a peer whose clock differs from this machine's: set both by NTP", "peer", message.Signer(), "ahead", skew)
	})
}

// deliver acts on a sound message, and returns why it must go no further, or "".
func (g *gossip) deliver(message proto.Signed, encoded []byte, sender peer.ID) string {
	switch message := message.(type) {
	case *proto.NodeAdvertiseMessage:
		return g.observe(message, encoded, sender)
	case *proto.MissionOfferMessage:
		if g.node.provider != nil {
			if g.node.gate.IsMember(message.Signer()) {
				g.node.memberOffers.Add(message.MissionId, struct{}{})
			}
			g.node.provider.OnOffer(message)
		}
	case *proto.MissionAssignMessage:
		if g.node.provider != nil {
			g.node.provider.OnAssign(message)
		}
	case *proto.MissionBidMessage:
		g.node.caller.OnBid(message)
	case *proto.ReputationUpdateMessage:
		g.node.caller.OnReputation(message)
	}
	return ""
}

func (g *gossip) observe(advert *proto.NodeAdvertiseMessage, encoded []byte, sender peer.ID) string {
	memory, _ := proto.Footprint(encoded, advert) // It has been opened.
	newcomer, err := g.node.roster.Observe(advert, memory, sender, time.Now())
	if newcomer && advert.Signer() != g.node.DID() {
		g.node.advertiser.Answer()
	}
	switch {
	case errors.Is(err, beacon.ErrRosterFull):
		return flood.DropRosterFull
	case errors.Is(err, beacon.ErrExpired):
		g.warnOfClock(advert) // It goes on, so that the next one shows everyone how far behind that clock is.
	case err != nil && !g.node.gate.IsMember(advert.Signer()): // A member's open advert is outdated by its private one, and must still go on.
		return flood.DropStale
	}
	return ""
}
