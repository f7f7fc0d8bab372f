package responses

import (
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/gateway/internal/chat/chattest"
	"github.com/fhsnode/fhsnode/proto"
)

func FuzzResponses(f *testing.F) {
	kept := newMemory()
	kept.put("resp_a", []*proto.Message{{Role: "user", Content: "Hi"}}, []*chat.Part{{Kind: chat.Text}, {Kind: chat.Call, Index: 1, ID: "c", Name: "f"}})
	parse := func(q *chat.Request, fields *body.Object) { (&format{memory: kept}).parse(q, fields) }
	chattest.Fuzz(f, parse, chattest.Responses, `{"previous_response_id":"resp_a","input":[{"type":"item_reference","id":"fc_a_1"},{"role":"developer","content":"d"}],
		"tools":[{"type":"namespace","name":"n","tools":[{"type":"function","name":"f"}]},{"type":"web_search"}],"tool_choice":{"type":"function","name":"f"},
		"include":["message.output_text.logprobs"],"top_logprobs":1,"truncation":"auto"}`)
}

func TestMemoryIsBoundedAndCountsASharedConversationOnce(t *testing.T) {
	kept := newMemory()
	message := func() *proto.Message { return &proto.Message{Content: strings.Repeat("a", maxStoredBytes/5)} }
	shared := []*proto.Message{message()}
	for _, id := range []string{"a", "b", "c", "d", "e", "f"} {
		kept.put("resp_"+id, shared, nil)
	}
	if _, ok := kept.get("resp_a"); !ok {
		t.Error("the turns of one conversation pushed each other out")
	}
	for _, id := range []string{"g", "h", "i", "j"} {
		kept.put("resp_"+id, []*proto.Message{message()}, nil)
	}
	if _, ok := kept.get("resp_a"); ok || kept.size > maxStoredBytes || len(kept.holders) != 4 {
		t.Errorf("it holds %d bytes in %d messages", kept.size, len(kept.holders))
	}
}
