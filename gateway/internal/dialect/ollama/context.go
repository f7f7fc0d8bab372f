package ollama

import (
	"math"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/chat"
)

// Ollama's context is the conversation's tokens, which clients send back unread. Stars take no tokens,
// so the context that we give spells a key to the conversation in the gateway's memory.

// remember returns the context for the answer, or nil if it is not to be kept.
func (f *format) remember(answer *chat.Answer) []rune {
	if f.history == nil {
		return nil
	}
	key := chat.NewID("")
	f.memory.Put(key, f.history, answer.Parts)
	return []rune(key)
}

// resume adds the conversation that a context stands for.
func (f *format) resume(q *chat.Request, context body.Value) {
	const longerThanAKey = 64
	var key []rune
	for item := range context.Items(math.MaxInt) {
		key = append(key, item.Int32())
		if len(key) == longerThanAKey {
			break
		}
	}
	earlier, ok := f.memory.Get(string(key))
	if !ok {
		context.Invalid("is not that of a recent answer from this gateway: leave it out, or send the earlier turns as messages to /api/chat")
		return
	}
	q.Messages = append(q.Messages, earlier.History...)
	answer := q.AddMessage("assistant")
	for _, part := range earlier.Output {
		answer.AddPart(part)
	}
}
