package ollama

import (
	"testing"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/gateway/internal/chat/chattest"
)

func withShared(parse func(*chat.Request, *body.Object)) func(*chat.Request, *body.Object) {
	return func(q *chat.Request, fields *body.Object) {
		parse(q, fields)
		parseShared(q, fields)
	}
}

func FuzzChat(f *testing.F) { chattest.Fuzz(f, withShared(parseChat), chattest.Ollama) }

func FuzzGenerate(f *testing.F) {
	chattest.Fuzz(f, withShared(parseGenerate), `{"prompt":"a","system":"s","images":["R0lGODlh"],"format":"json","think":"low","options":{"stop":["a"],"seed":1}}`,
		`{"prompt":"a","suffix":"b","raw":true,"stream":false,"logprobs":true}`)
}
