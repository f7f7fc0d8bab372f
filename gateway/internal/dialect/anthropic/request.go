// Package anthropic speaks Anthropic's Messages API.
package anthropic

import (
	"cmp"
	"net/http"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

// Routes returns the dialect's handlers by pattern.
func Routes(service *chat.Service) map[string]reply.Handler {
	return map[string]reply.Handler{
		"POST /v1/messages": func(w http.ResponseWriter, r *http.Request) error {
			q, err := chat.Read(w, r, parse)
			if err != nil {
				return err
			}
			return service.Answer(w, r, q, format{id: chat.NewID("msg_")})
		},
		"POST /v1/messages/count_tokens": func(w http.ResponseWriter, r *http.Request) error {
			q, err := chat.Read(w, r, parse)
			if err != nil {
				return err
			}
			count, err := service.CountTokens(w, r, q)
			if err == nil {
				reply.JSON(w, http.StatusOK, map[string]int{"input_tokens": count})
			}
			return err
		},
	}
}

func parse(q *chat.Request, fields *body.Object) {
	q.MaxTokensIsCompulsory = true
	if system := fields.Get("system"); system.Asks() {
		q.AddMessage("system").AddContent(system, addBlock)
	}
	messages := fields.Get("messages")
	for message := range messages.Objects(chat.MaxMessages) {
		addMessage(q, message)
	}
	q.NeedMessages(messages)
	if count := len(q.Messages); count > 0 {
		last := q.Messages[count-1]
		q.Options.ContinueFinalMessage = last.Role == "assistant" && last.Content != "" && len(last.ToolCalls) == 0
	}
	readTools(q, fields)
	q.SetAsker(fields.Object("metadata").Get("user_id"))

	thinking := fields.Object("thinking")
	if kind := thinking.Get("type").OneOf("", "enabled", "disabled", "adaptive"); kind == "enabled" || kind == "disabled" {
		q.Options.Think = new(kind == "enabled")
	}
	output := fields.Object("output_config")
	q.SetReasoning(output.Get("effort"))
	for _, outputFormat := range []*body.Object{fields.Object("output_format"), output.Object("format")} {
		if outputFormat.Get("type").OneOf("", "json_schema") != "" {
			q.RequireJSON(outputFormat.Get("schema"))
		}
	}
}

func readTools(q *chat.Request, fields *body.Object) {
	for tool := range fields.Get("tools").Objects(chat.MaxTools) {
		tool.Skip("cache_control", "eager_input_streaming")
		if kind := cmp.Or(tool.Get("type").Text(), "custom"); kind == "custom" {
			q.AddTool(tool, "input_schema")
		} else {
			tool.LeaveOut(kind)
		}
	}
	choice := fields.Object("tool_choice")
	switch mode := choice.Get("type").OneOf("", "auto", "none", "any", "tool"); mode {
	case "any":
		q.ChooseTool("required")
	case "tool":
		q.RequireTool(choice.Get("name").Required())
	default:
		q.ChooseTool(mode)
	}
	if choice.Get("disable_parallel_tool_use").Bool() {
		q.Options.ParallelToolCalls = new(false)
	}
}

// addMessage gives each tool's result a message of its own, as chat templates expect.
func addMessage(q *chat.Request, fields *body.Object) {
	role, content := fields.Get("role").OneOf("user", "assistant", "system"), fields.Get("content")
	if !content.Given() {
		content.Invalid("is missing")
	}
	if content.IsString() || content.IsEmpty() {
		q.AddMessage(role).AddContent(content, addBlock)
		return
	}
	var m *chat.Message
	for block := range content.Objects(chat.MaxParts) {
		kind := block.Get("type").Peek()
		if kind == "tool_result" {
			addResult(q, block)
			m = nil
			continue
		}
		if m == nil {
			m = q.AddMessage(role)
		}
		addBlock(m, kind, block)
	}
	if len(q.Messages) > chat.MaxMessages {
		content.Invalid("brings the messages and tool results to more than %d", chat.MaxMessages)
	}
}

func addResult(q *chat.Request, block *body.Object) {
	m := q.AddMessage("tool")
	m.ToolCallId = block.Get("tool_use_id").Text()
	if block.Get("is_error").Bool() {
		m.AddText("The tool failed:")
	}
	m.AddContent(block.Get("content"), addBlock)
	block.Skip("cache_control")
}

func addBlock(m *chat.Message, kind string, block *body.Object) {
	block.Skip("cache_control", "citations", "signature", "parsed_output", "caller")
	switch kind {
	case "text":
		m.AddText(block.Get("text").Peek())
	case "thinking":
		m.AddReasoning(block.Get("thinking").Peek())
	case "tool_use":
		m.AddCall(block.Get("id").Text(), block.Get("name").Required(), block.Get("input"))
	case "image":
		source := block.Object("source")
		source.Skip("media_type")
		if source.Get("type").Peek() != "base64" {
			source.Unsupported("an image's URL or file is never fetched; send the image itself, in base64")
		}
		m.AddImage(source.Get("data"))
	case "document":
		source := block.Object("source")
		source.Skip("media_type")
		if source.Get("type").Peek() != "text" {
			source.Unsupported("Stars read only documents of plain text")
		}
		m.AddText(source.Get("data").Peek())
	case "redacted_thinking", "server_tool_use", "web_search_tool_result", "tool_reference":
		block.LeaveOut(kind) // These are left over from a conversation with Anthropic's own models.
	default:
		block.Unsupported("Stars read only text, images, thinking, tool calls and their results")
	}
}
