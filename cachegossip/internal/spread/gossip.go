package spread

import (
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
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
				s.config.Logger.Debug("could not announce a cache record; repair will carry it", "error", err)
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
	case note(s.config.Replica, err):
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
	if !s.gossipRate.allow(from, 1+len(data)/gossipUnit) {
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

// peerRates gives each recent peer an allowance of its own, so that one flood starves nobody else.
type peerRates struct {
	perSecond rate.Limit
	burst     int
	limiters  *lru.Cache[peer.ID, *rate.Limiter]
}

func newPeerRates(perSecond rate.Limit, burst int) *peerRates {
	limiters, _ := lru.New[peer.ID, *rate.Limiter](ratedPeers) // fails only for a size below one
	return &peerRates{perSecond: perSecond, burst: burst, limiters: limiters}
}

func (r *peerRates) allow(id peer.ID, cost int) bool {
	limiter, known := r.limiters.Get(id)
	if !known {
		limiter = rate.NewLimiter(r.perSecond, r.burst)
		r.limiters.Add(id, limiter)
	}
	return limiter.AllowN(time.Now(), cost)
}
