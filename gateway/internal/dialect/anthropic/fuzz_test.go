package anthropic

import (
	"testing"

	"github.com/fhsnode/fhsnode/gateway/internal/chat/chattest"
)

func FuzzMessages(f *testing.F) {
	chattest.Fuzz(f, parse, chattest.Anthropic, `{"system":"s","metadata":{"user_id":"u"},"stop_sequences":["a"],"messages":[{"role":"user","content":[
		{"type":"tool_result","tool_use_id":"a","is_error":true,"content":[{"type":"text","text":"t"}]},{"type":"document","source":{"type":"text","data":"d"}}]},
		{"role":"assistant","content":"Oh"}],"tools":[{"name":"f"},{"type":"bash_20250124"}],"tool_choice":{"type":"tool","name":"f","disable_parallel_tool_use":true}}`)
}
