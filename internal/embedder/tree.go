package embedder

import "slices"

// sequence is one input.
type sequence struct {
	tokens []int32
	second int // where the tokens of type 1 start, or zero if there are none
}

// node is one token after one prefix. A causal model gives it the same state in every input
// that has that prefix.
type node struct {
	token, tokenType int32
	parent           int // -1 at position 0
	position         int
}

// tree holds the distinct prefixes of a batch in depth-first order, below the lead's nodes.
type tree struct {
	nodes   []node
	ends    []int // the node of each input's last token
	longest int   // positions on the longest path
}

// newChains is the tree of an encoder, whose inputs share no nodes and stay in their order.
func newChains(inputs []sequence) (t tree) {
	for _, input := range inputs {
		for position, token := range input.tokens {
			n := node{token: token, parent: len(t.nodes) - 1, position: position}
			if position == 0 {
				n.parent = -1
			}
			if input.second > 0 && position >= input.second {
				n.tokenType = 1
			}
			t.nodes = append(t.nodes, n)
		}
		t.ends, t.longest = append(t.ends, len(t.nodes)-1), max(t.longest, len(input.tokens))
	}
	return t
}

func newTree(lead []int32, inputs []sequence) tree {
	t := tree{ends: make([]int, len(inputs))}
	var path []int
	extend := func(tokens []int32) {
		for _, token := range tokens {
			parent := -1
			if len(path) > 0 {
				parent = path[len(path)-1]
			}
			t.nodes = append(t.nodes, node{token, 0, parent, len(path)})
			path = append(path, len(t.nodes)-1)
		}
		t.longest = max(t.longest, len(path))
	}
	extend(lead)

	order := make([]int, len(inputs))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return slices.Compare(inputs[a].tokens, inputs[b].tokens) })
	var previous []int32
	for _, i := range order {
		shared := commonPrefix(previous, inputs[i].tokens)
		path = path[:len(lead)+shared]
		extend(inputs[i].tokens[shared:])
		t.ends[i], previous = path[len(path)-1], inputs[i].tokens
	}
	return t
}

func commonPrefix(a, b []int32) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
