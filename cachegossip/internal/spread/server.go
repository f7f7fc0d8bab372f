package spread

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/internal/fair"
)

const (
	// Strangers cannot take the places beyond maxServedStrangers.
	maxServed          = 24
	maxServedStrangers = 16
	maxServedPerPeer   = 2
	pullsPerSecond     = 1
	pullBurst          = 8
)

// server answers peers that pull from this node.
type server struct {
	config Config

	mu      sync.Mutex
	rate    *fair.Rate[peer.ID]
	serving fair.Pool[peer.ID]
	stopped bool
	running sync.WaitGroup
}

func (s *server) run(ctx context.Context) {
	s.config.Host.SetStreamHandler(Protocol(s.config.Mesh), func(stream network.Stream) {
		from := stream.Conn().RemotePeer()
		if !s.config.Admits(from) {
			_ = stream.Reset()
			return
		}
		if !s.enter(from) {
			s.config.Replica.Refuse(entry.ErrRateLimited)
			_ = stream.Reset()
			return
		}
		defer s.exit(from)
		countRefusal(s.config.Replica, runExchange(ctx, stream, s.serve))
	})
	<-ctx.Done()
	s.config.Host.RemoveStreamHandler(Protocol(s.config.Mesh))
	s.mu.Lock()
	s.stopped = true
	s.mu.Unlock()
	s.running.Wait()
}

func (s *server) enter(from peer.ID) bool {
	limit := maxServedStrangers
	if s.config.Replica.Trusts(from) {
		limit = maxServed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped || s.serving.Used() >= limit || s.serving.Held(from) >= maxServedPerPeer || !s.rate.Take(from, 1, time.Now()) {
		return false
	}
	s.serving.Add(from, 1)
	s.running.Add(1)
	return true
}

func (s *server) exit(from peer.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serving.Release(from, 1)
	s.running.Done()
}

// serve sends what the peer has not seen: admission records first, since they decide which entries it wants.
func (s *server) serve(x *exchange) error {
	var pull pb.Pull
	if err := x.receive(&pull, maxRequestSize); err != nil {
		return err
	}
	state := s.config.Replica.State()
	position := pull.GetSeen()
	if position.GetEpoch() != state.Epoch {
		position = &pb.Position{Epoch: state.Epoch}
	}
	if position.GetAdmissions() != state.Admissions {
		for records := range slices.Chunk(s.config.Replica.Admissions(), pageLength) {
			if err := x.send(&pb.Page{Admissions: records, Position: position}); err != nil {
				return err
			}
		}
		position.Admissions = state.Admissions
	}
	if pull.GetQspec() != state.QSpec || bytes.Equal(pull.GetEntriesDigest(), state.Digest[:]) {
		position.Sequence = state.Sequence
	}
	for {
		page := &pb.Page{Position: position}
		page.Summaries, position.Sequence = s.config.Replica.Since(position.GetSequence(), pageLength)
		page.Last = len(page.GetSummaries()) < pageLength
		if err := s.offer(x, page); err != nil || page.GetLast() {
			return err
		}
	}
}

func (s *server) offer(x *exchange, page *pb.Page) error {
	summaries := page.GetSummaries()
	if err := x.send(page); err != nil || len(summaries) == 0 {
		return err
	}
	var want pb.Want
	if err := x.receive(&want, maxRequestSize); err != nil {
		return err
	}
	for i, index := range want.GetIndexes() {
		if index >= uint32(len(summaries)) || i > 0 && index <= want.GetIndexes()[i-1] {
			return entry.ErrMalformed
		}
		raw := s.config.Replica.Entry(entry.ID(summaries[index].GetId()))
		if err := x.send(&pb.CachePut{Item: &pb.CachePut_Entry{Entry: raw}}); err != nil {
			return err
		}
	}
	return nil
}
