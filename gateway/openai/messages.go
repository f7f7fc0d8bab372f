package openai

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	maxMessages = 10_000
	maxParts    = 1024
)

type messageBody struct {
	Role       string          `json:"role"`
	Content    json.RawMessage `json:"content"`
	Name       string          `json:"name"`
	ToolCallID string          `json:"tool_call_id"`
	ToolCalls  json.RawMessage `json:"tool_calls"`

	// Clients send an answer back as they hold it, with these fields empty.
	Refusal          body.Nothing `json:"refusal"`
	Annotations      body.Nothing `json:"annotations"`
	Audio            body.Nothing `json:"audio"`
	FunctionCall     body.Nothing `json:"function_call"`
	ReasoningContent body.Nothing `json:"reasoning_content"`
	// Parsed is the Python client's own copy of Content.
	Parsed json.RawMessage `json:"parsed"`
}

// toolCall is a call as an answer gives it, and as the history gives it back.
type toolCall struct {
	Index    *int   `json:"index,omitempty"`
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
		// Parsed is the Python client's own copy of Arguments.
		Parsed json.RawMessage `json:"parsed_arguments,omitempty"`
	} `json:"function"`
}

func (q *question) addMessage(path string, given messageBody) (err error) {
	switch {
	case !slices.Contains([]string{"system", "developer", "user", "assistant", "tool"}, given.Role):
		return reply.Invalid(path+".role", "must be system, developer, user, assistant or tool")
	case given.Name != "" && given.Role != "tool": // A result's name repeats what its tool_call_id says.
		return reply.Unsupported(path+".name", "put the name in the content")
	case given.Role != "assistant" && !body.IsEmpty(given.ToolCalls):
		return reply.Invalid(path+".tool_calls", "belongs in a message of the assistant")
	case given.Role != "tool" && given.ToolCallID != "":
		return reply.Invalid(path+".tool_call_id", "belongs in a message of a tool")
	case given.Role != "assistant" && body.IsEmpty(given.Content):
		return reply.Invalid(path+".content", "is missing")
	}
	if err := body.RefuseAsked(path, given); err != nil {
		return err
	}
	message := &proto.Message{Role: given.Role, ToolCallId: given.ToolCallID}
	if message.Role == "developer" {
		message.Role = "system"
	}
	if message.Content, err = readContent(given.Content, path+".content"); err != nil {
		return err
	}
	q.Messages = append(q.Messages, message)
	return body.Each(given.ToolCalls, path+".tool_calls", maxTools, func(path string, call toolCall) error {
		arguments, err := proto.ValueFromJSON([]byte(cmp.Or(call.Function.Arguments, "{}")))
		if err != nil {
			return reply.Invalid(path+".function.arguments", "must hold a JSON object: %s", proto.AsError(err).Message)
		}
		message.ToolCalls = append(message.ToolCalls, &proto.ToolCall{
			Id: call.ID, Type: "function", Function: &proto.ToolCallFunction{Name: call.Function.Name, Arguments: arguments},
		})
		return nil
	})
}

// readContent joins a message's parts with line feeds, as llama.cpp and vLLM do.
func readContent(content json.RawMessage, path string) (string, error) {
	if body.IsString(content) {
		return body.Unquote(content), nil
	}
	var texts []string
	err := body.Each(content, path, maxParts, func(path string, value json.RawMessage) error {
		var part struct{ Type, Text string }
		if json.Unmarshal(value, &part) == nil && part.Type != "text" {
			return reply.Unsupported(path, `Stars read only parts of the type "text"`)
		}
		texts = append(texts, part.Text)
		return body.Decode(value, path, &part)
	})
	return strings.Join(texts, "\n"), err
}
