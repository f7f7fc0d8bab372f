package completions

import (
	"testing"

	"github.com/fhsnode/fhsnode/gateway/internal/chat/chattest"
)

func FuzzCompletions(f *testing.F) {
	chattest.Fuzz(f, new(format).parse, `{"prompt":"a","suffix":"b","logprobs":1,"max_tokens":3,"stream":true}`, `{"prompt":["a"],"echo":true,"best_of":1,"stop":"b"}`)
}
