//go:build linux

package e2e

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/encoding/protowire"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/proto"
)

// directHello is the handshake of a direct mission, which needs no bid.
func (r *rogue) directHello() []byte {
	return r.frame(&proto.HandshakeMessage{FhsVersion: proto.Version, Beacon: &proto.Beacon{Provider: &proto.ProviderIdentity{Tags: []string{proto.DirectTag}}}})
}

func (r *rogue) directRequest(text string) []byte {
	request := missiontest.Question(text)
	request.MissionId = uuid.NewString()
	return r.frame(request)
}

func TestDirectStreamsThatGoNowhere(t *testing.T) {
	begun := func(size int) func(*rogue) [][]byte {
		return func(r *rogue) [][]byte {
			return [][]byte{r.directHello(), protowire.AppendVarint(nil, uint64(size)), {0}}
		}
	}
	for name, hoard := range map[string]struct {
		rogues, streams int
		parts           func(*rogue) [][]byte
	}{
		"no request":                {40, 20, func(r *rogue) [][]byte { return [][]byte{r.directHello()} }},
		"33 MiB frames that stall":  {8, 2, begun(proto.MaxReadFrame)},
		"300 KiB frames that stall": {32, 16, begun(300 << 10)},
		"answers that are never read": {32, 16, func(r *rogue) [][]byte {
			return [][]byte{r.directHello(), r.directRequest(uuid.NewString() + strings.Repeat("x", 30<<10))}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			besiege(t, func(s *siege) {
				s.hoard(proto.StreamProtocol, hoard.rogues, hoard.streams, 0, hoard.parts)
				// Whole requests fill the queue for a while, and a full Star does not bid.
				eventually(s, "the engine to go idle", func() bool {
					before := s.engine.Chats()
					time.Sleep(500 * time.Millisecond)
					return s.engine.Chats() == before
				})
			})
		})
	}
}

// repeatDirect has rogues open direct streams one after another, with that many at once each, and send
// what request gives. It returns a count of those that are refused as OVERLOADED.
func (s *siege) repeatDirect(rogues, atOnce int, request func(*rogue) []byte) *atomic.Int64 {
	var refused atomic.Int64
	s.unleash(rogues, 0, func(r *rogue) {
		for range atOnce {
			s.rogues.Go(func() {
				for round := 0; round < 100 && s.ctx.Err() == nil; round++ {
					ctx, reset := context.WithCancel(s.ctx)
					if stream := r.open(ctx, proto.StreamProtocol, r.directHello()); stream != nil {
						s.rogues.Go(func() { _, _ = stream.Write(request(r)) })
						if refusalOf(stream) == proto.Overloaded.String() {
							refused.Add(1)
						}
					}
					reset()
				}
			})
		}
	})
	return &refused
}

func TestHugeDirectFramesFromManyPeers(t *testing.T) {
	besiege(t, func(s *siege) {
		huge, _ := pb.Marshal(&proto.Envelope{
			Version: "1", SourcePeerId: s.star.did(), Signature: make([]byte, ed25519.SignatureSize),
			Payload: &proto.Envelope_ChatRequest{ChatRequest: missiontest.Question(strings.Repeat("x", proto.MaxReadFrame-200))},
		})
		huge = protowire.AppendBytes(nil, huge)
		refused := s.repeatDirect(cmp.Or(*crowd, 16), 1, func(*rogue) []byte { return huge })
		eventually(s, "the memory budget to run out", func() bool { return refused.Load() >= 16 })
	})
}

// A crowd of callers would rightly fill the Star, which then does not bid. Two greedy ones must not.
func TestAFloodOfDirectMissions(t *testing.T) {
	besiege(t, func(s *siege) {
		s.repeatDirect(2, 16, func(r *rogue) []byte { return r.directRequest(uuid.NewString()) })
		eventually(s, "the flood", func() bool { return s.engine.Chats() >= 200 })
	})
}
