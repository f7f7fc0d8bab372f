package enginetest

import (
	"context"
	"fmt"
	"io"
	"net/http"
)

// Reply writes the answer to one chat request, in the dialect that it came in. Each call is sent at once.
type Reply struct {
	// PromptTokens goes into the usage. It starts as the prompt's true size.
	PromptTokens int

	writer  http.ResponseWriter
	request *http.Request
	ollama  bool
	tokens  int
	calls   int
}

// Context ends when the client has closed the request.
func (r *Reply) Context() context.Context { return r.request.Context() }

// Raw sends bytes as they are.
func (r *Reply) Raw(text string) {
	_, _ = io.WriteString(r.writer, text) // A client that left is seen through Context.
	_ = http.NewResponseController(r.writer).Flush()
}

// Delta sends a piece of the assistant's message, given as a JSON object.
func (r *Reply) Delta(object string) {
	r.tokens++
	if r.ollama {
		r.Raw(`{"model":"scripted","message":` + object + `,"done":false}` + "\n")
		return
	}
	r.chunk(`[{"finish_reason":null,"index":0,"delta":`+object+`}]`, "")
}

// Text sends each piece as one token.
func (r *Reply) Text(pieces ...string) {
	for _, piece := range pieces {
		switch r.request.URL.Path {
		case "/v1/completions":
			r.tokens++
			r.chunk(`[{"finish_reason":null,"index":0,"text":`+asJSON(piece)+`}]`, "")
		case "/api/generate":
			r.tokens++
			r.Raw(`{"response":` + asJSON(piece) + `,"done":false}` + "\n")
		default:
			r.Delta(`{"content":` + asJSON(piece) + `}`)
		}
	}
}

// ToolCall sends a whole tool call. Its arguments are a JSON object.
func (r *Reply) ToolCall(id, name, arguments string) {
	if r.ollama {
		r.Delta(fmt.Sprintf(`{"tool_calls":[{"id":%q,"function":{"index":%d,"name":%q,"arguments":%s}}]}`, id, r.calls, name, arguments))
	} else {
		r.Delta(fmt.Sprintf(`{"tool_calls":[{"index":%d,"id":%q,"function":{"name":%q,"arguments":%s}}]}`, r.calls, id, name, asJSON(arguments)))
	}
	r.calls++
}

// Finish ends the answer properly, with a reason such as "stop" or "length", and its usage.
func (r *Reply) Finish(reason string) {
	if r.ollama {
		r.Raw(fmt.Sprintf(`{"done":true,"done_reason":%q,"prompt_eval_count":%d,"eval_count":%d}`+"\n", reason, r.PromptTokens, r.tokens))
		return
	}
	r.chunk(fmt.Sprintf(`[{"finish_reason":%q,"index":0,"delta":{}}]`, reason), "")
	r.chunk("[]", fmt.Sprintf(`,"usage":{"prompt_tokens":%d,"completion_tokens":%d}`, r.PromptTokens, r.tokens))
	r.Raw("data: [DONE]\n\n")
}

// Fail answers with an HTTP error. Nothing may have been sent before.
func (r *Reply) Fail(status int, body string) { http.Error(r.writer, body, status) }

// Drop cuts the connection, as a crash would. It does not return.
func (r *Reply) Drop() { panic(http.ErrAbortHandler) }

// chunk has the size and order of llama-server's.
func (r *Reply) chunk(choices, more string) {
	r.Raw(`data: {"choices":` + choices + `,"created":1790000000,"id":"chatcmpl-0123456789abcdefghijklmnopqrstuv",` +
		`"model":"scripted","system_fingerprint":"b9222-0000000","object":"chat.completion.chunk"` + more + "}\n\n")
}
