package enginetest

import (
	"encoding/json"
	"fmt"
	"strings"
)

// Request is a chat request as the engine received it.
type Request struct {
	Body     []byte `json:"-"`
	Path     string `json:"-"`
	Model    string
	Stream   bool
	Messages []Message
	Tools    []struct{ Function struct{ Name string } }
}

// Message is one turn of a Request. Content is its text, and Images counts its images.
type Message struct {
	Role, Content string
	Images        int
}

// UnmarshalJSON reads a message of OpenAI's API or of Ollama's.
func (m *Message) UnmarshalJSON(data []byte) error {
	var message struct {
		Role    string
		Content json.RawMessage
		Images  []string
	}
	err := json.Unmarshal(data, &message)
	m.Role, m.Images = message.Role, len(message.Images)
	var parts []struct{ Type, Text string }
	if json.Unmarshal(message.Content, &m.Content) != nil {
		_ = json.Unmarshal(message.Content, &parts) // There may be no content.
	}
	for _, part := range parts {
		m.Content += part.Text
		if part.Type == "image_url" {
			m.Images++
		}
	}
	return err
}

// Field returns the JSON of one of the request's fields, or "" if it is absent.
func (r Request) Field(name string) string {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(r.Body, &fields) // It was parsed once already.
	return string(fields[name])
}

// Question returns the last message's content.
func (r Request) Question() string {
	if len(r.Messages) == 0 {
		return ""
	}
	return r.Messages[len(r.Messages)-1].Content
}

func (r Request) isToolProbe() bool {
	return len(r.Tools) == 1 && strings.Contains(string(r.Body), `"example01"`)
}

func (r Request) isImageProbe() bool { return r.Question() == "What colour is this square?" }

func (r Request) templated() string {
	var prompt strings.Builder
	for _, message := range r.Messages {
		fmt.Fprintf(&prompt, "<|%s|>\n%s<|end|>\n", message.Role, message.Content)
	}
	return prompt.String() + "<|assistant|>\n"
}
