package openai

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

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
	Refusal          nothing `json:"refusal"`
	Annotations      nothing `json:"annotations"`
	Audio            nothing `json:"audio"`
	FunctionCall     nothing `json:"function_call"`
	ReasoningContent nothing `json:"reasoning_content"`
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

func (q *question) addMessage(path string, body messageBody) (err error) {
	switch {
	case !slices.Contains([]string{"system", "developer", "user", "assistant", "tool"}, body.Role):
		return invalid(path+".role", "must be system, developer, user, assistant or tool")
	case body.Name != "" && body.Role != "tool": // A result's name repeats what its tool_call_id says.
		return unsupported(path+".name", "put the name in the content")
	case body.Role != "assistant" && !isEmpty(body.ToolCalls):
		return invalid(path+".tool_calls", "belongs in a message of the assistant")
	case body.Role != "tool" && body.ToolCallID != "":
		return invalid(path+".tool_call_id", "belongs in a message of a tool")
	case body.Role != "assistant" && isEmpty(body.Content):
		return invalid(path+".content", "is missing")
	}
	if err := refuseAsked(path, body); err != nil {
		return err
	}
	message := &proto.Message{Role: body.Role, ToolCallId: body.ToolCallID}
	if message.Role == "developer" {
		message.Role = "system"
	}
	if message.Content, err = readContent(body.Content, path+".content"); err != nil {
		return err
	}
	q.Messages = append(q.Messages, message)
	return each(body.ToolCalls, path+".tool_calls", maxTools, func(path string, call toolCall) error {
		arguments, err := proto.ValueFromJSON([]byte(cmp.Or(call.Function.Arguments, "{}")))
		if err != nil {
			return invalid(path+".function.arguments", "must hold a JSON object: %s", proto.AsError(err).Message)
		}
		message.ToolCalls = append(message.ToolCalls, &proto.ToolCall{
			Id: call.ID, Type: "function", Function: &proto.ToolCallFunction{Name: call.Function.Name, Arguments: arguments},
		})
		return nil
	})
}

// readContent joins a message's parts with line feeds, as llama.cpp and vLLM do.
func readContent(content json.RawMessage, path string) (string, error) {
	if isString(content) {
		return unquote(content), nil
	}
	var texts []string
	err := each(content, path, maxParts, func(path string, value json.RawMessage) error {
		var part struct{ Type, Text string }
		if json.Unmarshal(value, &part) == nil && part.Type != "text" {
			return unsupported(path, `Stars read only parts of the type "text"`)
		}
		texts = append(texts, part.Text)
		return decode(value, path, &part)
	})
	return strings.Join(texts, "\n"), err
}
