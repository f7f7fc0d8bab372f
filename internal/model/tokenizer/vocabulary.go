package tokenizer

import (
	"hash/maphash"
	"math/bits"
)

// vocabulary finds tokens by their text. For 250,000 tokens it takes a quarter of the memory of
// a map, and holds no pointers for the garbage collector to follow.
type vocabulary struct {
	text    []byte   // every token's, in the order of their ids
	ends    []uint32 // where each id's text ends
	slots   []int32  // an open hash table of ids, each plus one
	seed    maphash.Seed
	longest int // in bytes
}

// add gives a token the next id.
func (v *vocabulary) add(token string) {
	v.text = append(v.text, token...)
	v.ends = append(v.ends, uint32(len(v.text)))
	v.longest = max(v.longest, len(token))
}

func (v *vocabulary) token(id int32) []byte {
	if id == 0 {
		return v.text[:v.ends[0]]
	}
	return v.text[v.ends[id-1]:v.ends[id]]
}

// index makes the tokens findable. Of two with the same text, the later is found.
func (v *vocabulary) index() {
	v.seed, v.slots = maphash.MakeSeed(), make([]int32, 1<<bits.Len(uint(2*len(v.ends))))
	for id := range int32(len(v.ends)) {
		*v.slot(v.token(id)) = id + 1
	}
}

func (v *vocabulary) slot(token []byte) *int32 {
	mask := uint64(len(v.slots) - 1)
	for i := maphash.Bytes(v.seed, token); ; i++ {
		if slot := &v.slots[i&mask]; *slot == 0 || string(v.token(*slot-1)) == string(token) {
			return slot
		}
	}
}

// find returns a token's id, or -1.
func (v *vocabulary) find(token []byte) int32 { return *v.slot(token) - 1 }
