package chat

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/proto"
)

// These are for all the messages of a request together.
const (
	maxImageBytes = 20 << 20
	maxImages     = 1024
	maxCalls      = MaxMessages
)

// Message is a message of a request, which a dialect fills a part at a time.
type Message struct {
	*proto.Message
	request         *Request
	text, reasoning strings.Builder
}

// AddMessage starts the request's next message.
func (q *Request) AddMessage(role string) *Message {
	if role == "developer" {
		role = "system"
	}
	m := &Message{Message: &proto.Message{Role: role}, request: q}
	q.Messages = append(q.Messages, m.Message)
	return m
}

// joinPart joins parts with line feeds, as llama.cpp and vLLM do.
func joinPart(parts *strings.Builder, text string) string {
	if parts.Len() > 0 {
		parts.WriteByte('\n')
	}
	parts.WriteString(text)
	return parts.String()
}

func (m *Message) details() *proto.MessageDetails {
	m.Details = cmp.Or(m.Details, &proto.MessageDetails{})
	return m.Details
}

// AddText adds a part of the content.
func (m *Message) AddText(text string) { m.Content = joinPart(&m.text, text) }

// AddContent reads content that is a string, or a list of parts. It gives each part to addPart with its type.
func (m *Message) AddContent(content body.Value, addPart func(m *Message, kind string, part *body.Object)) {
	if content.IsString() {
		m.AddText(content.Peek())
		return
	}
	for part := range content.Objects(MaxParts) {
		addPart(m, part.Get("type").Peek(), part)
	}
}

// AddReasoning adds what the assistant thought before it wrote the message.
func (m *Message) AddReasoning(text string) {
	if text != "" {
		m.details().Reasoning = joinPart(&m.reasoning, text)
	}
}

// SetName says who speaks.
func (m *Message) SetName(name string) {
	if name != "" {
		m.details().Name = name
	}
}

// AddImage adds an image that is given in base64, bare or as a data URL.
func (m *Message) AddImage(field body.Value) {
	encoded := field.Peek()
	if scheme, rest, isURL := strings.Cut(encoded, ":"); isURL {
		if !strings.EqualFold(scheme, "data") {
			field.Unsupported("an image's URL is never fetched; send the image itself, in base64")
			return
		}
		_, encoded, _ = strings.Cut(rest, ",")
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "=\r\n"))
	mediaType := http.DetectContentType(data)
	m.request.imageBytes += len(data)
	m.request.images++
	switch {
	case m.request.images > maxImages:
		field.Invalid("is one more than the %d images that a request may have", maxImages)
	case err != nil:
		field.Invalid("must be an image in base64: %v", err)
	case !strings.HasPrefix(mediaType, "image/"):
		field.Invalid("must hold a PNG, JPEG, GIF, WebP or BMP image")
	case m.request.imageBytes > maxImageBytes:
		field.Fail(&reply.Error{
			Status: http.StatusRequestEntityTooLarge, Code: "request_too_large", Param: field.Path(),
			Message: fmt.Sprintf("the request's images have more than %d MiB together: send fewer, or smaller ones", maxImageBytes>>20),
		})
	default:
		m.details().Images = append(m.details().Images, &proto.Image{MediaType: mediaType, Data: data, Offset: int32(len(m.Content))})
	}
}

// AddCall adds a call that the assistant made. Its arguments are an object, or a string that holds one.
func (m *Message) AddCall(id, name string, arguments body.Value) {
	m.request.calls++
	if m.request.calls > maxCalls {
		arguments.Invalid("is of one more than the %d calls that a request may have", maxCalls)
	}
	text := arguments.JSON()
	if arguments.IsString() {
		text = []byte(arguments.Peek())
	}
	if err := m.addCall(id, name, string(text)); err != nil {
		arguments.Invalid("must hold a JSON object: %s", proto.AsError(err).Message)
	}
}

// AddPart adds a part of an earlier answer to the assistant's message.
func (m *Message) AddPart(part *Part) {
	switch {
	case part.Kind == Reasoning:
		m.AddReasoning(part.Text())
	case part.Kind == Text:
		m.AddText(part.Text())
	case !part.CutShort:
		_ = m.addCall(part.ID, part.Name, part.Text()) // A Star has carried these arguments before.
	}
}

func (m *Message) addCall(id, name, arguments string) error {
	value, err := proto.ValueFromJSON([]byte(cmp.Or(arguments, "{}")))
	m.ToolCalls = append(m.ToolCalls, &proto.ToolCall{Id: id, Type: "function", Function: &proto.ToolCallFunction{Name: name, Arguments: value}})
	return err
}
