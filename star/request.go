package star

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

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
	maxImages            = 256
	maxImageBytes        = 20 << 20
)

// newRequest turns an FHS chat request into one for the engine, or says what is wrong with it.
func newRequest(message *proto.ChatRequestMessage, model chat.Info, maxOutputTokens int) (request chat.Request, err error) {
	if len(message.GetArtifacts()) > 0 {
		return request, proto.Errorf(proto.UnsupportedCapability, "this Star reads no files; send their text as document context")
	}
	if err := checkSize(message, model.ContextTokens); err != nil {
		return request, err
	}
	request.Messages, err = convertMessages(message.GetMessages())
	if err != nil {
		return request, err
	}
	request.Messages = withDocument(request.Messages, message.GetDocumentContext())
	request.Tools, err = convertTools(message.GetTools(), message.GetOptions().GetToolSchemas())
	if err != nil {
		return request, err
	}
	if options := message.GetOptions(); options != nil {
		err = applyOptions(&request, options, model.Kind)
	}
	if maxOutputTokens > 0 {
		request.MaxTokens = min(cmp.Or(request.MaxTokens, maxOutputTokens), maxOutputTokens)
	}
	return request, err
}

func checkSize(message *proto.ChatRequestMessage, contextTokens int) error {
	images, imageBytes := 0, 0
	for _, turn := range message.GetMessages() {
		for _, image := range turn.GetDetails().GetImages() {
			images, imageBytes = images+1, imageBytes+len(image.GetData())
		}
	}
	if images > maxImages || imageBytes > maxImageBytes {
		return proto.Errorf(proto.InvalidArguments, "a request may have %d images of %d MiB in all", maxImages, maxImageBytes>>20)
	}
	size, limit := protobuf.Size(message)-imageBytes, max(minRequestBytes, bytesPerContextToken*contextTokens)
	if size > limit {
		return proto.Errorf(proto.InvalidArguments, "the request of %d bytes %s, and is over this Star's limit of %d; shorten it", size, proto.ContextExceeded, limit)
	}
	return nil
}

// imageType is strict because a media type goes into a data URL, which must not turn into any other kind.
var imageType = regexp.MustCompile(`^image/[a-z0-9.+-]{1,32}$`)

func convertImages(message *proto.Message) (images []chat.Image, ok bool) {
	content, earliest := message.GetContent(), 0
	for _, image := range message.GetDetails().GetImages() {
		offset := int(image.GetOffset())
		isPlace := offset == len(content) || offset >= earliest && offset < len(content) && utf8.RuneStart(content[offset])
		if !isPlace || len(image.GetData()) == 0 || !imageType.MatchString(image.GetMediaType()) {
			return nil, false
		}
		images, earliest = append(images, chat.Image{MediaType: image.GetMediaType(), Data: image.GetData(), Offset: offset}), offset
	}
	return images, true
}

func convertMessages(messages []*proto.Message) ([]chat.Message, error) {
	if len(messages) == 0 {
		return nil, proto.Errorf(proto.InvalidArguments, "a chat needs at least one message")
	}
	converted := make([]chat.Message, 0, len(messages))
	var unanswered []string // The ids of the latest calls that have no result yet.
	for i, message := range messages {
		images, ok := convertImages(message)
		if !ok {
			return nil, proto.Errorf(proto.InvalidArguments, "each image in message %d needs data, a type such as image/png, and a place in the text", i+1)
		}
		next := chat.Message{
			Role: message.GetRole(), Content: message.GetContent(), Images: images,
			Name: message.GetDetails().GetName(), Reasoning: message.GetDetails().GetReasoning(),
		}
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
				next.ToolCallID = cmp.Or(next.ToolCallID, unanswered[0])
				if next.ToolCallID == unanswered[0] {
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
			for n := range message.Images {
				message.Images[n].Offset += excerpts.Len()
			}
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
