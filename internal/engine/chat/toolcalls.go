package chat

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/internal/engine"
)

const maxToolCalls = 128

// callPiece is a part of a tool call as an engine streams it. Any field may be missing, repeated or late.
type callPiece struct {
	Index    *int          `json:"index"`
	ID       string        `json:"id"`
	Function functionPiece `json:"function"`
}

type functionPiece struct {
	Index *int   `json:"index"` // Ollama puts it here.
	Name  string `json:"name"`
	// Arguments is a string that holds a part of the JSON, or the whole object.
	Arguments json.RawMessage `json:"arguments"`
}

type partialCall struct {
	index     *int
	id, name  string
	arguments []byte
	lastPiece string
	// restated is set once a piece has begun with all that came before it. Some engines send each piece so.
	restated bool
	// fallbackName is for a call that began without a name, after a whole one in the same place.
	fallbackName string
}

func (c *partialCall) whole() bool {
	return bytes.HasSuffix(bytes.TrimSpace(c.arguments), []byte("}")) && json.Valid(c.arguments)
}

func (c *partialCall) finalArguments() []byte {
	if !json.Valid(c.arguments) && strings.HasPrefix(c.lastPiece, "{") {
		return []byte(c.lastPiece)
	}
	return c.arguments
}

func (c *partialCall) hasOtherID(id string) bool { return id != "" && c.id != "" && id != c.id }

// callAssembler joins streamed pieces into whole tool calls.
type callAssembler struct {
	offered []Tool
	calls   []*partialCall
}

func (a *callAssembler) add(piece callPiece) {
	index := cmp.Or(piece.Index, piece.Function.Index)
	name, arguments := piece.Function.Name, argumentsText(piece.Function.Arguments)
	if piece.ID == "" && name == "" && arguments == "" {
		return
	}
	call := a.find(index, piece.ID)
	opens := strings.HasPrefix(strings.TrimSpace(arguments), "{")
	if call == nil && piece.ID == "" && name == "" && (!opens || a.endsWithoutArguments()) {
		call = a.find(nil, "") // Some engines number the pieces, not the calls.
	}
	switch {
	case call == nil:
		call = a.begin(index, "")
	case name != "" && call.name != "" && (call.hasOtherID(piece.ID) && (opens || arguments == "") || a.isOtherName(call, name)):
		call = a.begin(index, "")
	case opens && call.whole():
		switch {
		case name != "" && arguments == string(call.arguments), string(call.arguments) == "{}":
			call.arguments = nil // The whole call again, or the real arguments after a placeholder.
		case arguments == "{}" || arguments == string(call.arguments):
			arguments = ""
		default:
			call = a.begin(index, call.name)
		}
	}
	call.id = cmp.Or(call.id, piece.ID)
	if strings.HasPrefix(name, call.name) {
		call.name = name
	} else {
		call.name += name
	}
	call.restated = call.restated || opens && len(call.arguments) > 0 && strings.HasPrefix(arguments, string(call.arguments))
	call.arguments = append(call.arguments, arguments...)
	call.lastPiece = cmp.Or(arguments, call.lastPiece)
}

// find returns the call that a piece most likely continues: the latest in its place, preferring one with its id.
func (a *callAssembler) find(index *int, id string) *partialCall {
	var latest *partialCall
	for _, call := range slices.Backward(a.calls) {
		if index != nil && call.index != nil && *index != *call.index {
			continue
		}
		if id == "" || id == call.id {
			return call
		}
		latest = cmp.Or(latest, call)
	}
	return latest
}

// isOtherName tells the name of the next call from a repeat or a further piece of this call's name.
func (a *callAssembler) isOtherName(call *partialCall, name string) bool {
	if name == call.name || isOffered(a.offered, call.name+name) {
		return false
	}
	return isOffered(a.offered, call.name) || call.whole()
}

func (a *callAssembler) begin(index *int, fallbackName string) *partialCall {
	call := &partialCall{index: index, fallbackName: fallbackName}
	a.calls = append(a.calls, call)
	return call
}

// endsWithoutArguments reports whether the last call has only a name, which after a cut proves nothing.
func (a *callAssembler) endsWithoutArguments() bool {
	return len(a.calls) > 0 && len(a.calls[len(a.calls)-1].arguments) == 0
}

// finish returns the streamed calls, then those written as text that are not among them, each with an id of its own.
func (a *callAssembler) finish(fromText []ToolCall) ([]ToolCall, error) {
	var calls []ToolCall
	for _, partial := range a.calls {
		arguments, ok := argumentsObject(string(partial.finalArguments()))
		name := cmp.Or(partial.name, partial.fallbackName)
		if !ok || name == "" {
			return nil, errBrokenCall()
		}
		calls = append(calls, ToolCall{ID: partial.id, Name: name, Arguments: arguments})
	}
	for _, written := range fromText {
		if !slices.ContainsFunc(calls, func(c ToolCall) bool { return c.Name == written.Name && bytes.Equal(c.Arguments, written.Arguments) }) {
			calls = append(calls, written)
		}
	}
	for i := range calls {
		if calls[i].ID == "" || slices.ContainsFunc(calls[:i], func(c ToolCall) bool { return c.ID == calls[i].ID }) {
			calls[i].ID = NewCallID()
		}
	}
	return calls, nil
}

// NewCallID returns a random tool call id. Mistral's templates accept only nine letters or digits.
func NewCallID() string { return rand.Text()[:9] }

func errBrokenCall() error {
	return &engine.Error{Kind: engine.BadAnswer, Reason: "the model wrote a tool call that is cut off or is not valid JSON"}
}

func isOffered(tools []Tool, name string) bool {
	return slices.ContainsFunc(tools, func(tool Tool) bool { return tool.Name == name })
}

// argumentsText returns the JSON text in a field that is either a string holding it or the value itself.
func argumentsText(field json.RawMessage) string {
	var text string
	if json.Unmarshal(field, &text) != nil {
		return string(field)
	}
	return text
}

// argumentsObject returns text as a compact JSON object. No text at all means no arguments.
func argumentsObject(text string) (json.RawMessage, bool) {
	text = cmp.Or(strings.TrimSpace(text), "{}")
	var compact bytes.Buffer
	if text[0] != '{' || json.Compact(&compact, []byte(text)) != nil {
		return nil, false
	}
	return compact.Bytes(), true
}
