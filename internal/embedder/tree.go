package embedder

import "slices"

// node is one token after one prefix. A causal model gives it the same state in every input
// that has that prefix.
type node struct {
	token    int32
	parent   int // -1 at position 0
	position int
}

// tree holds the distinct prefixes of a batch in depth-first order, below the lead's nodes.
type tree struct {
	nodes   []node
	ends    []int // the node of each input's last token
	longest int   // positions on the longest path
}

func newTree(lead []int32, inputs [][]int32) tree {
	t := tree{ends: make([]int, len(inputs))}
	var path []int
	extend := func(tokens []int32) {
		for _, token := range tokens {
			parent := -1
			if len(path) > 0 {
				parent = path[len(path)-1]
			}
			t.nodes = append(t.nodes, node{token, parent, len(path)})
			path = append(path, len(t.nodes)-1)
		}
		t.longest = max(t.longest, len(path))
	}
	extend(lead)

	order := make([]int, len(inputs))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return slices.Compare(inputs[a], inputs[b]) })
	var previous []int32
	for _, i := range order {
		shared := commonPrefix(previous, inputs[i])
		path = path[:len(lead)+shared]
		extend(inputs[i][shared:])
		t.ends[i], previous = path[len(path)-1], inputs[i]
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
