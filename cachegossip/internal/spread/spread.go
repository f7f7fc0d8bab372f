// Package spread carries entries and admission records between the nodes of a mesh:
// gossip announces what is new, and repair catches up a node that missed it.
package spread

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/internal/fair"
)

const outboxSize = 64

// State is where a replica stands.
type State struct {
	QSpec  string
	Digest entry.ID
	// Epoch, Sequence and Admissions are as in pb.Position.
	Epoch, Sequence, Admissions uint64
	// Generation rises when entries that were passed over may have become wanted.
	Generation uint64
}

// Replica is the node's cache. The Take methods verify what they are given, and refuse with an entry.Refusal.
type Replica interface {
	State() State
	Admissions() [][]byte
	// Since lists entries that arrived after sequence, and gives the sequence of the last one.
	Since(sequence uint64, limit int) ([]*pb.Summary, uint64)
	// Entry returns nil for one that has gone.
	Entry(id entry.ID) []byte

	Wants(summary *pb.Summary) error
	TakeAdmission(raw []byte) error
	// TakeGossiped must not wait for the disk: it runs on workers that all topics share.
	TakeGossiped(raw []byte) error
	TakeRepaired(raw []byte) error

	Trusts(id peer.ID) bool
	Refuse(reason entry.Refusal)
}

// Config sets up a Spreader.
type Config struct {
	Host    host.Host
	PubSub  *pubsub.PubSub
	Peers   func() []peer.AddrInfo
	Admits  func(peer.ID) bool
	Mesh    entry.MeshID
	Replica Replica
	Log     *slog.Logger
}

// Topic is the GossipSub topic of a mesh.
func Topic(mesh entry.MeshID) string { return "fhsnode/v1/cache-put/" + mesh.String() }

// Protocol is the repair protocol of a mesh.
func Protocol(mesh entry.MeshID) protocol.ID {
	return protocol.ID("/fhsnode/cache-repair/1/" + mesh.String())
}

// Spreader is a node's membership of a mesh.
type Spreader struct {
	config    Config
	topic     *pubsub.Topic
	stopRelay func()
	outbox    chan *pb.CachePut

	mu         sync.Mutex
	gossipRate *fair.Rate[peer.ID]
}

// Join enters the mesh's topic. Run must follow, and leaves it again.
func Join(config Config) (*Spreader, error) {
	if config.PubSub == nil || config.Peers == nil {
		return nil, errors.New("the cache's network needs a host, a pubsub router and a list of peers")
	}
	s := &Spreader{config: config, outbox: make(chan *pb.CachePut, outboxSize), gossipRate: newPeerRate(gossipPerSecond, gossipBurst)}
	name := Topic(config.Mesh)
	err := config.PubSub.RegisterTopicValidator(name, s.validate, pubsub.WithValidatorInline(true))
	if err != nil {
		return nil, fmt.Errorf("joining the cache's topic: %w", err)
	}
	s.topic, err = config.PubSub.Join(name)
	if err == nil {
		// The validator stores what it accepts, so there is nothing to subscribe for.
		s.stopRelay, err = s.topic.Relay()
	}
	if err != nil {
		s.leave()
		return nil, fmt.Errorf("joining the cache's topic: %w", err)
	}
	return s, nil
}

// leave ignores errors, which mean that the router has stopped first.
func (s *Spreader) leave() {
	if s.stopRelay != nil {
		s.stopRelay()
	}
	if s.topic != nil {
		s.topic.Close()
	}
	_ = s.config.PubSub.UnregisterTopicValidator(Topic(s.config.Mesh))
}

// Run gossips and repairs until ctx ends.
func (s *Spreader) Run(ctx context.Context) {
	defer s.leave()
	var workers sync.WaitGroup
	workers.Go(func() { s.publish(ctx) })
	repairs := &server{config: s.config, rate: newPeerRate(pullsPerSecond, pullBurst)}
	workers.Go(func() { repairs.run(ctx) })
	newNeighbours(s.config, s.topic.ListPeers).run(ctx)
	workers.Wait()
}

// Peers counts the connected members of the mesh.
func (s *Spreader) Peers() int { return len(s.topic.ListPeers()) }

// countRefusal counts a refusal, and reports whether only a faulty peer could have caused it.
func countRefusal(replica Replica, err error) (faulty bool) {
	reason, refused := errors.AsType[entry.Refusal](err)
	if refused && reason != entry.ErrDuplicate {
		replica.Refuse(reason)
	}
	return reason == entry.ErrMalformed || reason == entry.ErrTooLarge || reason == entry.ErrBadSignature || reason == entry.ErrGateFailed
}
