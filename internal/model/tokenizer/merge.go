package tokenizer

import (
	"container/heap"
	"math"
	"math/bits"
	"slices"
)

const noRank = math.MaxInt32

type mergeRule struct{ left, right, rank, id int32 }

// mergeTable is an open hash table of rules. A pair with no rule finds an empty slot, of noRank.
type mergeTable struct {
	slots []mergeRule
	shift int
}

func newMergeTable(rules int) mergeTable {
	size := bits.Len(uint(rules + rules/2 + 1))
	table := mergeTable{slots: make([]mergeRule, 1<<size), shift: 64 - size}
	for i := range table.slots {
		table.slots[i].rank = noRank
	}
	return table
}

func (m *mergeTable) find(left, right int32) *mergeRule {
	for i := int((uint64(left)<<32 | uint64(right)) * 0x9e3779b97f4a7c15 >> m.shift); ; i = (i + 1) & (len(m.slots) - 1) {
		if rule := &m.slots[i]; rule.rank == noRank || rule.left == left && rule.right == right {
			return rule
		}
	}
}

// Up to this many bytes, scanning for the best pair beats keeping a heap.
const shortWord = 64

// apply merges a word in place, the best rule first and then the leftmost, and returns its new length.
func (m *mergeTable) apply(word []int32) int {
	n := len(word)
	if n > shortWord {
		return m.applyLong(word)
	}
	var ranks, ids [shortWord]int32 // of the pair that starts at each place
	look := func(i int) {
		rule := m.find(word[i], word[i+1])
		ranks[i], ids[i] = rule.rank, rule.id
	}
	for i := range n - 1 {
		look(i)
	}
	for n > 1 {
		best := 0
		for i, rank := range ranks[:n-1] {
			if rank < ranks[best] {
				best = i
			}
		}
		if ranks[best] == noRank {
			break
		}
		word[best] = ids[best]
		n--
		for i := best + 1; i < n; i++ {
			word[i], ranks[i], ids[i] = word[i+1], ranks[i+1], ids[i+1]
		}
		if best > 0 {
			look(best - 1)
		}
		if best < n-1 {
			look(best)
		}
	}
	return n
}

// candidates is a heap of pairs, each a rank above a position.
type candidates []uint64

func (c candidates) Len() int           { return len(c) }
func (c candidates) Less(i, j int) bool { return c[i] < c[j] }
func (c candidates) Swap(i, j int)      { c[i], c[j] = c[j], c[i] }
func (c *candidates) Push(x any)        { *c = append(*c, x.(uint64)) }
func (c *candidates) Pop() any          { *c = (*c)[:len(*c)-1]; return nil }

func (m *mergeTable) applyLong(word []int32) int {
	const gone = -1
	n := int32(len(word))
	prev, next := make([]int32, n), make([]int32, n)
	queue := make(candidates, 0, n)
	ruleAt := func(i int32) *mergeRule {
		if i < 0 || word[i] == gone || next[i] == n {
			return &mergeRule{rank: noRank}
		}
		return m.find(word[i], word[next[i]])
	}
	offer := func(i int32) {
		if rank := ruleAt(i).rank; rank != noRank {
			queue = append(queue, uint64(rank)<<32|uint64(i))
			heap.Fix(&queue, len(queue)-1)
		}
	}
	for i := range n {
		prev[i], next[i] = i-1, i+1
		offer(i)
	}
	for len(queue) > 0 {
		rank, i := int32(queue[0]>>32), int32(queue[0])
		heap.Pop(&queue)
		rule := ruleAt(i)
		if rule.rank != rank { // an earlier merge took one of the two
			continue
		}
		word[i], word[next[i]] = rule.id, gone
		next[i] = next[next[i]]
		if next[i] < n {
			prev[next[i]] = i
		}
		offer(prev[i])
		offer(i)
	}
	return len(slices.DeleteFunc(word, func(id int32) bool { return id == gone }))
}
