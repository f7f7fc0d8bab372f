// Package openai speaks OpenAI's Chat Completions, and lists models.
package openai

import (
	"cmp"
	"net/http"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

// Routes returns the dialect's handlers by pattern. llama-server also has them without /v1.
func Routes(service *chat.Service) map[string]reply.Handler {
	complete := func(w http.ResponseWriter, r *http.Request) error {
		answer := &format{id: chat.NewID("chatcmpl-")}
		q, err := chat.Read(w, r, answer.parse)
		if err != nil {
			return err
		}
		return service.Answer(w, r, q, answer)
	}
	models := newModelList(service.Catalog)
	return map[string]reply.Handler{
		"POST /v1/chat/completions": complete, "POST /chat/completions": complete,
		"GET /v1/models": models.list, "GET /models": models.list, "GET /v1/models/{id...}": models.show,
	}
}

func (f *format) parse(q *chat.Request, fields *body.Object) {
	streamOptions := fields.Object("stream_options")
	streamOptions.Skip("include_obfuscation")
	f.streamUsage = streamOptions.Get("include_usage").Bool()
	messages := fields.Get("messages")
	for message := range messages.Objects(chat.MaxMessages) {
		addMessage(q, message)
	}
	q.NeedMessages(messages)
	q.AddFunctions(fields.Get("tools"))
	q.ReadLogprobs(fields)
	q.SetReasoning(fields.Object("reasoning").Get("effort"))

	if choice := fields.Get("tool_choice"); choice.IsObject() {
		named := fields.Object("tool_choice")
		named.Get("type").OneOf("function")
		q.RequireTool(named.Object("function").Get("name").Required())
	} else {
		q.ChooseTool(choice.OneOf("", "auto", "none", "required"))
	}

	responseFormat := fields.Object("response_format")
	switch responseFormat.Get("type").OneOf("", "text", "json_object", "json_schema") {
	case "json_object":
		q.RequireJSON(responseFormat.Get("schema")) // llama.cpp takes a schema here.
	case "json_schema":
		described := responseFormat.Object("json_schema")
		described.Skip("name", "strict", "description")
		q.RequireJSON(described.Get("schema"))
	}
}

func addMessage(q *chat.Request, fields *body.Object) {
	m := q.AddMessage(fields.Get("role").OneOf("system", "developer", "user", "assistant", "tool"))
	content, calls, callID := fields.Get("content"), fields.Get("tool_calls"), fields.Get("tool_call_id")
	switch {
	case m.Role != "assistant" && !calls.IsEmpty():
		calls.Invalid("belongs in a message of the assistant")
	case m.Role != "tool" && callID.Asks():
		callID.Invalid("belongs in a message of a tool")
	case m.Role != "assistant" && !content.Given():
		content.Invalid("is missing")
	}
	m.ToolCallId = callID.Text()
	m.AddContent(content, addPart)
	m.AddReasoning(cmp.Or(fields.Get("reasoning_content").Peek(), fields.Get("reasoning").Peek()))
	if name := fields.Get("name"); m.Role != "tool" { // A result's name repeats what its tool_call_id says.
		m.SetName(name.Text())
	}
	for call := range calls.Objects(chat.MaxTools) {
		function := call.Object("function")
		m.AddCall(call.Get("id").Text(), function.Get("name").Text(), function.Get("arguments"))
		call.Skip("type", "index")
		function.Skip("parsed_arguments")
	}
	fields.Get("audio").Refuse("Stars read only text and images")
	fields.Get("function_call").Refuse("use tool_calls")
	fields.Skip("parsed", "annotations", "cache_control") // Clients send an answer back as they hold it.
}

func addPart(m *chat.Message, kind string, part *body.Object) {
	part.Skip("cache_control")
	switch kind {
	case "text", "refusal":
		m.AddText(part.Get(kind).Peek())
	case "image_url":
		url := part.Get(kind)
		if url.IsObject() {
			image := part.Object(kind)
			image.Skip("detail")
			url = image.Get("url")
		}
		m.AddImage(url)
	default:
		part.Unsupported(`Stars read only parts of the types "text" and "image_url"`)
	}
}
