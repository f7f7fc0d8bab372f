package node

import (
	"bytes"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// A message weighs one, and one more for each of these in its size.
	gossipUnit        = 1 << 10
	gossipRateBuckets = 4096

	// A message that is passed on stays in memory for seconds. So those that weigh more than lightWeight
	// share one rate for each sender, whoever wrote them, and bulkPerSecond in all.
	lightWeight   = 2
	bulkPerSecond = 2 << 20 / gossipUnit

	// Checking gossip is congested when maxBacklog waits, or when steadyBacklog has for longer than
	// a burst takes. Each peer may then have fairBacklog waiting on each topic, or less if they are many.
	maxBacklog    = gossipQueue / 2
	steadyBacklog = 64
	burstTime     = 250 * time.Millisecond
	fairBacklog   = 4
)

// gossipSource is the connected peer that a message came from, whoever wrote it, and its topic.
type gossipSource struct {
	sender peer.ID
	topic  string
}

// authorSource gives each sender its own bucket for an author, who is not proven yet: no one can spend another's.
type authorSource struct {
	gossipSource
	author peer.ID
}

type waitingGossip struct {
	source gossipSource
	weight int
}

// shedder drops floods, and strangers' messages, before any signature is checked. Rates alone would
// not do: authors can be made up, all peers share one queue, and machines differ a hundredfold in speed.
// It is a pubsub.RawTracer, to learn when a message leaves that queue.
type shedder struct {
	deafTracer
	node  *Node
	hears func(author peer.ID) bool

	mu       sync.Mutex
	joined   map[string]bool
	rates    *simplelru.LRU[authorSource, *rate.Limiter]
	bulk     *rate.Limiter
	fresh    allowance
	waiting  map[*pubsubpb.Message]waitingGossip
	bySource map[gossipSource]int
	backlog  int
	// busySince is when the backlog reached steadyBacklog, and zero once it has cleared.
	busySince time.Time
}

func newShedder(n *Node, hears func(peer.ID) bool) *shedder {
	rates, _ := simplelru.NewLRU[authorSource, *rate.Limiter](gossipRateBuckets, nil) // It fails only for a size below one.
	return &shedder{
		node: n, hears: hears, rates: rates, bulk: rate.NewLimiter(bulkPerSecond, 2*bulkPerSecond), fresh: newAllowance(),
		joined: make(map[string]bool), waiting: make(map[*pubsubpb.Message]waitingGossip), bySource: make(map[gossipSource]int),
	}
}

func (s *shedder) inspect(sender peer.ID, rpc *pubsub.RPC) error {
	if len(rpc.Subscriptions) > maxTopics {
		return pubsub.ErrTooManySubscriptions // GossipSub would drop its messages unseen, and they would count as waiting for ever.
	}
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	rpc.Publish = slices.DeleteFunc(rpc.Publish, func(message *pubsubpb.Message) bool {
		const maxPeerID, maxSeqno = 64, 8 // The two are remembered for minutes.
		if len(message.GetFrom()) > maxPeerID || len(message.GetSeqno()) > maxSeqno || !s.joined[message.GetTopic()] {
			return true
		}
		reason := s.admit(sender, message, now)
		if reason != "" {
			s.node.dropped.add(reason)
		}
		return reason != ""
	})
	return nil
}

// admit returns why a message must be dropped, or "".
func (s *shedder) admit(sender peer.ID, message *pubsubpb.Message, now time.Time) string {
	source, weight := gossipSource{sender, message.GetTopic()}, 1+pb.Size(message)/gossipUnit
	from := authorSource{source, peer.ID(message.GetFrom())}
	if !s.hears(from.author) && source.topic != proto.TopicAdvertise {
		return dropNotAllowed
	}
	congested := s.backlog >= maxBacklog || (s.backlog >= steadyBacklog && now.Sub(s.busySince) > burstTime)
	share := min(fairBacklog, 1+fairBacklog*steadyBacklog/(1+len(s.bySource)))
	if ahead := s.bySource[source]; congested && ahead >= share && (ahead >= maxBacklog/4 || !s.awaited(message)) {
		return dropCongested
	}
	if weight > lightWeight {
		from = authorSource{gossipSource: gossipSource{sender: sender}}
	}
	bucket, ok := s.rates.Get(from)
	if !ok {
		bucket = rate.NewLimiter(mission.OffersPerSecond, mission.OfferBurst)
		s.rates.Add(from, bucket)
	}
	if !s.fresh.admits(sender, now) || !bucket.AllowN(now, weight) || (weight > lightWeight && !s.affordsBulk(weight, now)) {
		return dropRate
	}
	s.waiting[message] = waitingGossip{source, weight}
	s.bySource[source] += weight
	if s.backlog += weight; s.backlog >= steadyBacklog && s.busySince.IsZero() {
		s.busySince = now
	}
	return ""
}

// affordsBulk keeps the last of the allowance for lighter messages, so that a flood of heavy ones leaves room for adverts.
func (s *shedder) affordsBulk(weight int, now time.Time) bool {
	if s.backlog+weight > s.bulk.Burst() || s.bulk.TokensAt(now) < float64(min(16*weight, bulkPerSecond)) {
		return false
	}
	return s.bulk.AllowN(now, weight)
}

// awaited reports whether the message claims to be a bid or an assignment for this node, which no one sends twice.
func (s *shedder) awaited(message *pubsubpb.Message) bool {
	var bid proto.MissionBidMessage
	switch {
	case len(message.Data) > 4*gossipUnit:
	case message.GetTopic() == proto.TopicAssign:
		return bytes.Contains(message.Data, []byte(s.node.DID()))
	case message.GetTopic() == proto.TopicBid:
		return pb.Unmarshal(message.Data, &bid) == nil && s.node.caller.Offered(bid.MissionId)
	}
	return false
}

func (s *shedder) dequeued(message *pubsub.Message, isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	waited, ok := s.waiting[message.Message]
	if !ok {
		return
	}
	delete(s.waiting, message.Message)
	if isNew {
		s.fresh.charge(waited.source.sender, time.Now())
	}
	if s.bySource[waited.source] -= waited.weight; s.bySource[waited.source] == 0 {
		delete(s.bySource, waited.source)
	}
	if s.backlog -= waited.weight; s.backlog == 0 {
		s.busySince = time.Time{}
	}
}

func (s *shedder) setJoined(topic string, joined bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.joined[topic] = joined
}

func (s *shedder) Join(topic string)                               { s.setJoined(topic, true) }
func (s *shedder) Leave(topic string)                              { s.setJoined(topic, false) }
func (s *shedder) ValidateMessage(message *pubsub.Message)         { s.dequeued(message, true) }
func (s *shedder) DuplicateMessage(message *pubsub.Message)        { s.dequeued(message, false) }
func (s *shedder) RejectMessage(message *pubsub.Message, _ string) { s.dequeued(message, false) }
