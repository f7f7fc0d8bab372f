package responses

import (
	"net/http"
	"slices"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/proto"
)

// conversation turns a list of items into messages.
type conversation struct {
	*chat.Request
	memory *chat.Memory
	// turn is the assistant's message that its reasoning, text and calls are gathered in, until someone else speaks.
	turn *chat.Message
	// referredBytes counts what references have added, since a short one can stand for a long item.
	referredBytes int
}

func (c *conversation) message(role string) *chat.Message {
	if role != "assistant" {
		c.turn = nil
		return c.AddMessage(role)
	}
	if c.turn == nil {
		c.turn = c.AddMessage(role)
	}
	return c.turn
}

// prepend puts the instructions and the leading system messages in one, since many chat templates take no second.
func (c *conversation) prepend(instructions string) {
	rest := c.Messages
	c.Messages = nil
	var system *chat.Message
	add := func(text string) {
		if system == nil {
			system = c.AddMessage("system")
		}
		system.AddText(text)
	}
	if instructions != "" {
		add(instructions)
	}
	for len(rest) > 0 && rest[0].Role == "system" && rest[0].Details == nil {
		add(rest[0].Content)
		rest = rest[1:]
	}
	c.Messages = append(c.Messages, rest...)
}

func (c *conversation) addInput(input body.Value) {
	if input.IsString() {
		c.message("user").AddText(input.Peek())
		return
	}
	for item := range input.Objects(chat.MaxMessages) {
		c.addItem(item)
	}
}

func (c *conversation) addItem(item *body.Object) {
	id, kind := item.Get("id"), item.Get("type").Peek()
	if kind == "" && !item.Get("role").Given() && id.Given() {
		kind = "item_reference"
	}
	item.Skip("status", "phase", "parsed_arguments", "encrypted_content")
	switch kind {
	case "", "message":
		content := item.Get("content")
		m := c.message(item.Get("role").OneOf("system", "developer", "user", "assistant"))
		if !content.Given() {
			content.Invalid("is missing")
		}
		m.AddContent(content, addPart)
	case "reasoning":
		summary, parts := item.Get("summary"), item.Get("content")
		if parts.IsEmpty() {
			parts = summary
		}
		for part := range parts.Objects(chat.MaxParts) {
			part.Skip("type")
			c.message("assistant").AddReasoning(part.Get("text").Peek())
		}
	case "function_call":
		name := toolName{item.Get("namespace").Text(), item.Get("name").Required()}
		c.message("assistant").AddCall(item.Get("call_id").Text(), name.flat(), item.Get("arguments"))
	case "function_call_output":
		m := c.message("tool")
		m.ToolCallId = item.Get("call_id").Text()
		m.AddContent(item.Get("output"), addPart)
		item.Skip("name", "namespace")
	case "item_reference":
		if earlier, ok := c.recall(id); ok {
			c.addOutput(earlier, id.Peek())
		}
		if c.referredBytes > proto.MaxChatRequest {
			id.Fail(reply.TooLarge(proto.MaxChatRequest))
		}
	default:
		item.LeaveOut(kind) // It is the call or the result of a hosted tool.
	}
}

func addPart(m *chat.Message, kind string, part *body.Object) {
	part.Skip("annotations", "logprobs", "parsed", "detail")
	switch kind {
	case "input_text", "output_text", "text":
		m.AddText(part.Get("text").Peek())
	case "refusal":
		m.AddText(part.Get("refusal").Peek())
	case "input_image":
		part.Get("file_id").Refuse("send the image itself, as a data URL")
		m.AddImage(part.Get("image_url"))
	default:
		part.Unsupported("Stars read only text and images")
	}
}

// recall finds the earlier response that has the id, or whose item has it.
func (c *conversation) recall(id body.Value) (*chat.Stored, bool) {
	earlier, ok := c.memory.Get(keyOf(id.Peek()))
	if !ok {
		id.Fail(&reply.Error{
			Status: http.StatusBadRequest, Code: "previous_response_not_found", Param: id.Path(),
			Message: id.Path() + " is not known: the gateway remembers only recent responses, and none from before a restart; send the whole conversation as input",
		})
	}
	return earlier, ok
}

// resume starts from an earlier response's input and output.
func (c *conversation) resume(id body.Value) {
	if earlier, ok := c.recall(id); ok {
		c.Messages = slices.Clone(earlier.History)
		c.addOutput(earlier, "")
	}
}

// addOutput adds the item of an earlier response that has the id, or all of them if id is empty.
func (c *conversation) addOutput(earlier *chat.Stored, id string) {
	for _, part := range earlier.Output {
		if id == "" || id == itemID(id, part) {
			c.message("assistant").AddPart(part)
			c.referredBytes += len(part.Text())
		}
	}
}
