package ollama

import (
	"testing"

	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/gateway/internal/chat/chattest"
)

func FuzzChat(f *testing.F) { chattest.Fuzz(f, new(format).parse, chattest.Ollama) }

func FuzzGenerate(f *testing.F) {
	kept := chat.NewMemory()
	kept.Put("a", nil, []*chat.Part{{Kind: chat.Text}})
	chattest.Fuzz(f, (&format{generates: true, memory: kept}).parse, `{"prompt":"a","system":"s","context":[97],"images":["R0lGODlh"],"format":"json","think":"low","options":{"stop":["a"],"seed":1}}`,
		`{"prompt":"a","suffix":"b","raw":true,"stream":false,"logprobs":true}`)
}
