package flood

import (
	"slices"
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/internal/fair"
	"github.com/fhsnode/fhsnode/mission"
)

const (
	// QueueSize is the length of GossipSub's queues.
	QueueSize = 2048
	// MaxTopics is how many topics a peer may announce.
	MaxTopics = 64
	// A message weighs one, and one more for each weightUnit of its size.
	weightUnit = 1 << 10

	// A message that is passed on stays in memory for seconds. So those that weigh more than lightWeight
	// share one rate for each sender, whoever wrote them, and bulkPerSecond in all.
	lightWeight, bulkPerSecond = 2, 2 << 20 / weightUnit
	// GossipSub remembers each new message's id for up to three minutes, so without a limit on their
	// rate, a long flood would take more memory the faster the machine.
	newPerSecond, newBurst = 2000, 60_000

	// Validation is congested when maxBacklog waits, or when steadyBacklog has for longer than a
	// burst takes. Each peer may then have fairBacklog waiting on each topic, or less if they are many.
	maxBacklog, steadyBacklog, fairBacklog = QueueSize / 2, 64, 4
	burstTime                              = 250 * time.Millisecond
)

// source is the connected peer that a message came from, and its topic. An author is not proven yet, so
// each sender has its own rate for that author, and no one can spend another's.
type source struct {
	sender, author peer.ID
	topic          string
}

type queued struct {
	source source
	weight int
}

// Shedder drops floods, and strangers' messages, before any signature is checked.
//
// GossipSub's own gater and scores judge a peer by its invalid messages. Under a flood of valid offers from
// made-up DIDs they throttle no one, and honest offers are lost at the full queue (TestGossipFloods).
// Rates alone would not do either, since machines differ a hundredfold in speed.
type Shedder struct {
	// hears says whose messages count, and awaited which messages must not be lost to congestion.
	hears, awaited func(*pubsubpb.Message) bool
	dropped        *Drops

	mu      sync.Mutex
	joined  map[string]bool
	rates   *fair.Rate[source]
	fresh   *fair.Rate[peer.ID]
	bulk    *rate.Limiter
	queue   map[*pubsubpb.Message]queued
	backlog fair.Pool[source]
	// busySince is when the backlog reached steadyBacklog, and zero once it has cleared.
	busySince time.Time
}

// NewShedder returns a Shedder, which works only together with a Tracer.
func NewShedder(hears, awaited func(*pubsubpb.Message) bool, dropped *Drops) *Shedder {
	return &Shedder{
		hears: hears, awaited: awaited, dropped: dropped, joined: make(map[string]bool), queue: make(map[*pubsubpb.Message]queued),
		rates: fair.NewRate[source](fair.RateConfig{Each: fair.Limit{PerSecond: mission.OffersPerSecond, Burst: mission.OfferBurst}, Peers: 4096}),
		fresh: fair.NewRate[peer.ID](fair.RateConfig{Total: fair.Limit{PerSecond: newPerSecond, Burst: newBurst}, Peers: MaxConnections}),
		bulk:  rate.NewLimiter(bulkPerSecond, 2*bulkPerSecond),
	}
}

// Inspect removes from a packet the messages that must be dropped.
func (s *Shedder) Inspect(sender peer.ID, rpc *pubsub.RPC) error {
	if len(rpc.Subscriptions) > MaxTopics {
		s.dropped.Add(DropInvalid)
		return pubsub.ErrTooManySubscriptions // GossipSub would drop its messages unseen, and they would count as waiting for ever.
	}
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	rpc.Publish = slices.DeleteFunc(rpc.Publish, func(message *pubsubpb.Message) bool {
		reason := s.admit(sender, message, now)
		if reason != "" {
			s.dropped.Add(reason)
		}
		return reason != ""
	})
	return nil
}

// admit returns why a message must be dropped, or "".
func (s *Shedder) admit(sender peer.ID, message *pubsubpb.Message, now time.Time) string {
	const maxPeerID, maxSeqno = 64, 8 // The two are remembered for minutes.
	from, weight := source{sender: sender, topic: message.GetTopic()}, 1+pb.Size(message)/weightUnit
	account, waiting := source{sender, peer.ID(message.GetFrom()), from.topic}, s.backlog.Held(from)
	if weight > lightWeight {
		account = source{sender: sender}
	}
	congested := s.backlog.Used() >= maxBacklog || (s.backlog.Used() >= steadyBacklog && now.Sub(s.busySince) > burstTime)
	share := min(fairBacklog, 1+fairBacklog*steadyBacklog/(1+s.backlog.Holders()))
	switch {
	case len(message.GetFrom()) > maxPeerID || len(message.GetSeqno()) > maxSeqno:
		return DropInvalid
	case !s.joined[from.topic]:
		return dropTopic
	case !s.hears(message):
		return DropNotAllowed
	case congested && waiting >= share && (waiting >= maxBacklog/4 || !s.awaited(message)):
		return dropCongested
	case !s.fresh.Affords(sender, 1, now) || !s.rates.Take(account, weight, now) || (weight > lightWeight && !s.takeBulk(weight, now)):
		return dropRate
	}
	s.queue[message] = queued{from, weight}
	s.backlog.Add(from, weight)
	if s.backlog.Used() >= steadyBacklog && s.busySince.IsZero() {
		s.busySince = now
	}
	return ""
}

// takeBulk keeps the last of the rate for lighter messages, so that a flood of heavy ones leaves room for adverts.
func (s *Shedder) takeBulk(weight int, now time.Time) bool {
	return s.backlog.Used()+weight <= s.bulk.Burst() && s.bulk.TokensAt(now) >= float64(min(16*weight, bulkPerSecond)) && s.bulk.AllowN(now, weight)
}

// dequeue is for a message that has left the validation queue. Only a new one counts against its sender.
func (s *Shedder) dequeue(message *pubsubpb.Message, isNew bool, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	was, ok := s.queue[message]
	if ok && isNew {
		s.fresh.Charge(was.source.sender, 1, now)
	}
	delete(s.queue, message)
	s.backlog.Release(was.source, was.weight)
	if s.backlog.Used() == 0 {
		s.busySince = time.Time{}
	}
}

func (s *Shedder) setJoined(topic string, joined bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.joined[topic] = joined
}
