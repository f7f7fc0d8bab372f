package openai

import (
	"testing"

	"github.com/fhsnode/fhsnode/gateway/internal/chat/chattest"
)

func FuzzChatCompletions(f *testing.F) {
	chattest.Fuzz(f, new(format).parse, chattest.ChatCompletions, `{"model":"m","stream":true,"stream_options":{"include_usage":true},
		"messages":[{"role":"user","name":"Al","content":"Hi"}],"tools":[{"function":{"name":"f","strict":true,"parameters":{"type":"object"}}},{"type":"web_search"}],
		"tool_choice":{"type":"function","function":{"name":"f"}},"stop":["a"],"seed":1,"top_k":4,"dry_base":2,"logit_bias":{"1":2},"logprobs":true,"top_logprobs":1,
		"chat_template_kwargs":{"a":1},"grammar":"g","n":1,"store":false,"response_format":{"type":"json_object"}}`)
}
