package star

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/proto"
)

// A request may have minRequestBytes, or bytesPerContextToken for each token of context if that is more.
// Anything larger cannot fit, and would keep the engine's tokenizer busy for seconds before it said so.
const (
	minRequestBytes      = 1 << 20
	bytesPerContextToken = 16
	maxTools             = 256
)

// newRequest turns an FHS chat request into one for the engine, or says what is wrong with it.
func newRequest(message *proto.ChatRequestMessage, engine chat.Info, maxOutputTokens int) (chat.Request, error) {
	var request chat.Request
	if model := message.GetModel(); model != "" && model != "auto" && !strings.EqualFold(model, engine.Model) {
		return request, proto.Errorf(proto.UnsupportedCapability, "this Star serves only the model %s", engine.Model)
	}
	if len(message.GetArtifacts()) > 0 {
		return request, proto.Errorf(proto.UnsupportedCapability, "this Star reads no files; send their text as document context")
	}
	if size, limit := protobuf.Size(message), max(minRequestBytes, bytesPerContextToken*engine.ContextTokens); size > limit {
		return request, proto.Errorf(proto.InvalidArguments, "the request of %d bytes is over this Star's limit of %d; shorten it", size, limit)
	}
	var err error
	if request.Messages, err = convertMessages(message.GetMessages()); err != nil {
		return request, err
	}
	request.Messages = withDocument(request.Messages, message.GetDocumentContext())
	if request.Tools, err = convertTools(message.GetTools(), message.GetOptions().GetToolSchemas()); err != nil {
		return request, err
	}
	if options := message.GetOptions(); options != nil {
		err = applyOptions(&request, options, engine.Kind)
	}
	if maxOutputTokens > 0 {
		request.MaxTokens = min(cmp.Or(request.MaxTokens, maxOutputTokens), maxOutputTokens)
	}
	return request, err
}

func convertMessages(messages []*proto.Message) ([]chat.Message, error) {
	if len(messages) == 0 {
		return nil, proto.Errorf(proto.InvalidArguments, "a chat needs at least one message")
	}
	converted := make([]chat.Message, 0, len(messages))
	var unanswered []string // The ids of the latest calls that have no result yet.
	for i, message := range messages {
		next := chat.Message{Role: message.GetRole(), Content: message.GetContent()}
		switch next.Role {
		case "system", "user":
		case "developer":
			next.Role = "system"
		case "assistant":
			unanswered = nil
			for _, call := range message.GetToolCalls() {
				past, ok := convertCall(call)
				if !ok {
					return nil, proto.Errorf(proto.InvalidArguments, "a tool call in message %d needs a name, and an object as its arguments", i+1)
				}
				next.ToolCalls, unanswered = append(next.ToolCalls, past), append(unanswered, past.ID)
			}
		case "tool":
			// Some Stars give their calls no id. A result without one then answers the calls in order.
			next.ToolCallID = message.GetToolCallId()
			if len(unanswered) > 0 {
				if next.ToolCallID = cmp.Or(next.ToolCallID, unanswered[0]); next.ToolCallID == unanswered[0] {
					unanswered = unanswered[1:]
				}
			}
		default:
			return nil, proto.Errorf(proto.InvalidArguments, "message %d needs the role system, user, assistant or tool", i+1)
		}
		converted = append(converted, next)
	}
	return converted, nil
}

func convertCall(call *proto.ToolCall) (chat.ToolCall, bool) {
	converted := chat.ToolCall{ID: call.GetId(), Name: call.GetFunction().GetName(), Arguments: []byte("{}")}
	if converted.ID == "" {
		converted.ID = chat.NewCallID()
	}
	if arguments := call.GetFunction().GetArguments(); arguments.GetKind() != nil {
		converted.Arguments = arguments.JSON()
		if text := arguments.GetStringValue(); text != "" {
			converted.Arguments = []byte(text) // As OpenAI's API spells them.
		}
	}
	return converted, converted.Name != "" && isJSONObject(converted.Arguments)
}

// withDocument puts a document's retrieved chunks, or else its whole text, before the last question, as Navigators do.
func withDocument(messages []chat.Message, document *proto.DocumentContext) []chat.Message {
	var excerpts strings.Builder
	for _, chunk := range document.GetChunks() {
		if strings.TrimSpace(chunk.GetText()) != "" {
			name := cmp.Or(chunk.GetFilename(), document.GetFilename(), "document")
			fmt.Fprintf(&excerpts, "[%.200s, part %d]\n%s\n\n", name, int64(chunk.GetChunkIndex())+1, chunk.GetText())
		}
	}
	if excerpts.Len() == 0 && strings.TrimSpace(document.GetText()) != "" {
		fmt.Fprintf(&excerpts, "[%s]\n%s\n\n", cmp.Or(document.GetFilename(), "document"), document.GetText())
	}
	if excerpts.Len() == 0 {
		return messages
	}
	for i, message := range slices.Backward(messages) {
		if message.Role == "user" {
			messages[i].Content = excerpts.String() + message.Content
			return messages
		}
	}
	return append(messages, chat.Message{Role: "user", Content: excerpts.String()})
}

// convertTools prefers a tool's exact JSON Schema, if the caller sent them, to the part that FHS can say.
func convertTools(definitions []*proto.ToolDefinition, schemas []string) ([]chat.Tool, error) {
	if len(definitions) > maxTools {
		return nil, proto.Errorf(proto.InvalidArguments, "%d tools are over the limit of %d", len(definitions), maxTools)
	}
	if len(schemas) > 0 && len(schemas) != len(definitions) {
		return nil, proto.Errorf(proto.InvalidArguments, "there are %d tool schemas for %d tools", len(schemas), len(definitions))
	}
	var tools []chat.Tool
	for i, definition := range definitions {
		tool := chat.Tool{Name: definition.GetName(), Description: definition.GetDescription()}
		if len(schemas) > 0 && schemas[i] != "" {
			tool.Schema = []byte(schemas[i])
		} else {
			tool.Schema = definition.GetInputSchema().JSON()
		}
		if tool.Name == "" || !isJSONObject(tool.Schema) {
			return nil, proto.Errorf(proto.InvalidArguments, "tool %d needs a name, and a JSON object as its schema", i+1)
		}
		tools = append(tools, tool)
	}
	return tools, nil
}

// isJSONObject also bounds the nesting, since engines parse JSON recursively.
func isJSONObject(text []byte) bool {
	value, err := proto.ValueFromJSON(text)
	return err == nil && (value.GetObjectValue() != nil || value.GetArtifactRef() != nil)
}
