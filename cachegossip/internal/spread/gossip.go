package spread

import (
	"context"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/internal/fair"
)

const (
	// Each peer may pass on this many messages, and one more is charged for every gossipUnit bytes.
	// Repair makes up for what is over the limit.
	gossipPerSecond = 100
	gossipBurst     = 400
	gossipUnit      = 16 << 10

	maxPutSize = entry.MaxSize + 16
	ratedPeers = 512
)

// Announce queues a message for the mesh, and reports whether there was room.
func (s *Spreader) Announce(put *pb.CachePut) bool {
	select {
	case s.outbox <- put:
		return true
	default:
		return false
	}
}

func (s *Spreader) publish(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case put := <-s.outbox:
			data, err := protobuf.Marshal(put)
			if err == nil {
				err = s.topic.Publish(ctx, data)
			}
			if err != nil && ctx.Err() == nil {
				s.config.Log.Debug("could not announce a cache record; repair will carry it", "error", err)
			}
		}
	}
}

// validate forwards only what this node has just verified and stored, so a replay goes no further.
func (s *Spreader) validate(_ context.Context, from peer.ID, message *pubsub.Message) pubsub.ValidationResult {
	if from == s.config.Host.ID() {
		return pubsub.ValidationAccept
	}
	err := s.receive(from, message.GetData())
	switch {
	case err == nil:
		return pubsub.ValidationAccept
	case countRefusal(s.config.Replica, err):
		return pubsub.ValidationReject
	}
	return pubsub.ValidationIgnore
}

func (s *Spreader) receive(from peer.ID, data []byte) error {
	if !s.config.Admits(from) {
		return entry.ErrUnadmitted
	}
	if len(data) > maxPutSize {
		return entry.ErrTooLarge
	}
	if !s.allowGossip(from, 1+len(data)/gossipUnit) {
		return entry.ErrRateLimited
	}
	var put pb.CachePut
	if protobuf.Unmarshal(data, &put) != nil {
		return entry.ErrMalformed
	}
	switch item := put.GetItem().(type) {
	case *pb.CachePut_Entry:
		return s.config.Replica.TakeGossiped(item.Entry)
	case *pb.CachePut_Admission:
		return s.config.Replica.TakeAdmission(item.Admission)
	}
	return entry.ErrMalformed
}

func (s *Spreader) allowGossip(from peer.ID, cost int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.gossipRate.Take(from, cost, time.Now())
}

// newPeerRate gives each recent peer an allowance of its own, so that one flood starves nobody else.
func newPeerRate(perSecond float64, burst int) *fair.Rate[peer.ID] {
	return fair.NewRate[peer.ID](fair.RateConfig{Each: fair.Limit{PerSecond: perSecond, Burst: burst}, Peers: ratedPeers})
}
