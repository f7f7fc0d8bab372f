package embedsat

import (
	"slices"

	"github.com/fhsnode/fhsnode/embedsat/space"
)

// recipe is how a model that was trained to embed is meant to be run.
type recipe struct {
	pooling space.Pooling
	// prefix and suffix are the special tokens around every input.
	prefix, suffix []int32
	// window is how many tokens the model reads at once, the special ones included.
	window int
	// Some models want one of these before a question, and the other before a passage.
	queryPrompt, documentPrompt string
}

// sequences returns what the model runs for an input: equal windows of it, or the first window's
// worth if it may be cut. Each has the special tokens, which the input may have brought along.
func (r *recipe) sequences(tokens []int32, truncate bool) [][]int32 {
	start, end := len(r.prefix), len(tokens)-len(r.suffix)
	if start <= end && slices.Equal(tokens[:start], r.prefix) && slices.Equal(tokens[end:], r.suffix) {
		tokens = tokens[start:end]
	}
	room := r.window - len(r.prefix) - len(r.suffix)
	if truncate {
		tokens = tokens[:min(len(tokens), room)]
	}
	windows := equalWindows(tokens, room)
	for i, window := range windows {
		windows[i] = slices.Concat(r.prefix, window, r.suffix)
	}
	return windows
}

// equalWindows cuts tokens into the fewest parts of at most room tokens, whose lengths differ by at most one.
func equalWindows(tokens []int32, room int) [][]int32 {
	windows := make([][]int32, max(1, (len(tokens)+room-1)/room))
	for i := range windows {
		size := len(tokens) / (len(windows) - i)
		windows[i], tokens = tokens[:size], tokens[size:]
	}
	return windows
}

// checkAgainst refuses settings that are for a language model and contradict the recipe.
func (r *recipe) checkAgainst(c Config) error {
	poolingDiffers := c.Pooling != "" && r.pooling != space.Unknown && c.Pooling != r.pooling
	if len(c.MoreModels) == 0 && (poolingDiffers || c.Layer != 0 || c.Lead != nil && *c.Lead != "") {
		return refused("an embedding model runs by its own recipe: drop Config.Pooling, Config.Layer and Config.Lead, and embed again what was made with them")
	}
	return nil
}
