package chat

import (
	"hash/maphash"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

const rememberedTurns = 8192

// affinity remembers, by hash alone, which Star has a conversation's earlier turns in its engine.
// A first turn prefers no Star, or one shared system prompt would send everyone to the same.
type affinity struct {
	seed  maphash.Seed
	stars *lru.Cache[uint64, proto.DID]
}

func newAffinity() *affinity {
	stars, _ := lru.New[uint64, proto.DID](rememberedTurns) // It fails only for a size below one.
	return &affinity{maphash.MakeSeed(), stars}
}

// find prefers the Star that answered the latest known turn, if one did, and says how much of the
// request that Star has read. It also returns the key of this turn.
func (a *affinity) find(q *Request) (want mission.Want, turn uint64) {
	var hash maphash.Hash
	hash.SetSeed(a.seed)
	maphash.WriteComparable(&hash, [2]string{q.asker, q.Model})
	size := 0
	for _, schema := range q.Options.ToolSchemas {
		size += len(schema)
	}
	for _, message := range q.Messages {
		size += len(message.Content)
		if message.Role == "assistant" {
			if star, ok := a.stars.Peek(hash.Sum64()); ok {
				want.Prefer, want.WarmBytes = star, size
			}
		}
		maphash.WriteComparable(&hash, [2]string{message.Role, message.Content})
	}
	return want, hash.Sum64()
}

func (a *affinity) remember(turn uint64, star proto.DID) { a.stars.Add(turn, star) }
