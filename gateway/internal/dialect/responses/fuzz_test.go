package responses

import (
	"testing"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/gateway/internal/chat/chattest"
	"github.com/fhsnode/fhsnode/proto"
)

func FuzzResponses(f *testing.F) {
	kept := chat.NewMemory()
	kept.Put("a", []*proto.Message{{Role: "user", Content: "Hi"}}, []*chat.Part{{Kind: chat.Text}, {Kind: chat.Call, Index: 1, ID: "c", Name: "f"}})
	parse := func(q *chat.Request, fields *body.Object) { (&format{memory: kept}).parse(q, fields) }
	chattest.Fuzz(f, parse, chattest.Responses, `{"previous_response_id":"resp_a","input":[{"type":"item_reference","id":"fc_a_1"},{"role":"developer","content":"d"}],
		"tools":[{"type":"namespace","name":"n","tools":[{"type":"function","name":"f"}]},{"type":"web_search"}],"tool_choice":{"type":"function","name":"f"},
		"include":["message.output_text.logprobs"],"top_logprobs":1,"truncation":"auto"}`)
}
