package openai

import (
	"hash/maphash"

	lru "github.com/hashicorp/golang-lru/v2"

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

// find returns the Star that answered the latest known turn, if one did, and the key of this turn.
func (a *affinity) find(q *question) (star proto.DID, turn uint64) {
	var hash maphash.Hash
	hash.SetSeed(a.seed)
	maphash.WriteComparable(&hash, [2]string{q.asker, q.Model})
	for _, message := range q.Messages {
		if message.Role == "assistant" {
			if earlier, ok := a.stars.Peek(hash.Sum64()); ok {
				star = earlier
			}
		}
		maphash.WriteComparable(&hash, [2]string{message.Role, message.Content})
	}
	return star, hash.Sum64()
}

func (a *affinity) remember(turn uint64, star proto.DID) { a.stars.Add(turn, star) }
