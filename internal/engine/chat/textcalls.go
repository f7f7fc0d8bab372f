package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

const (
	codeFence = "```"
	space     = " \t\r\n"
	// maxOpeningBytes bounds how much may stand between the start of a wrapper and the first key of its JSON.
	maxOpeningBytes = 96
)

// textCallFilter finds tool calls that the model wrote into its answer as JSON: bare, fenced or in tags.
// It holds back text that may be one, and lets all other text pass unchanged.
type textCallFilter struct {
	offered []Tool
	calls   []ToolCall

	held []byte
	// opening and value describe the JSON that held begins with. value.end is 0 when there is none.
	opening opening
	value   valueScanner
	// afterCall is set until text follows a call; closer is what its wrapper still has to end with.
	afterCall bool
	closer    string
}

// push takes the next piece of the answer and returns the text that is now known to be no call.
func (f *textCallFilter) push(piece string) string {
	f.held = append(f.held, piece...)
	var text []byte
	release := func(n int) {
		text, f.held = append(text, f.held[:n]...), f.held[n:]
		f.afterCall = false
	}
	for len(f.held) > 0 {
		if f.value.end > 0 {
			if !f.value.scan(f.held) {
				break
			}
			if calls := parseWrittenCalls(f.held[f.opening.length:f.value.end], f.offered); calls != nil {
				f.calls = append(f.calls, calls...)
				f.held, f.afterCall, f.closer = f.held[f.value.end:], true, cmp.Or(f.opening.closer, f.closer)
			} else {
				release(f.value.end)
			}
			f.value = valueScanner{}
			continue
		}
		if f.afterCall {
			f.held = bytes.TrimLeft(f.held, space)
		}
		if f.closer != "" && bytes.HasPrefix(f.held, []byte(f.closer)) {
			f.held, f.closer = f.held[len(f.closer):], ""
			continue
		}
		if strings.HasPrefix(f.closer, string(f.held[:min(len(f.held), maxOpeningBytes)])) {
			break
		}
		found, verdict := matchOpening(string(f.held[:min(len(f.held), maxOpeningBytes)]))
		if verdict == undecided && len(f.held) < maxOpeningBytes {
			break
		}
		if verdict == matched {
			f.opening, f.value = found, valueScanner{end: found.length + 1, depth: 1}
		} else if next := bytes.IndexAny(f.held[1:], "{[`<"); next >= 0 {
			release(1 + next)
		} else {
			release(len(f.held))
		}
	}
	return string(text)
}

// finish returns the text that is still held. Half a call to an offered tool is an error, not text.
func (f *textCallFilter) finish() (string, error) {
	namesTool := func(tool Tool) bool { return bytes.Contains(f.held, []byte(`"`+tool.Name+`"`)) }
	if f.value.end > 0 && slices.ContainsFunc(f.offered, namesTool) {
		return "", errBrokenCall()
	}
	if f.afterCall && strings.HasPrefix(f.closer, string(f.held)) {
		return "", nil
	}
	return string(f.held), nil
}

type verdict int

const (
	undecided verdict = iota
	matched
	unmatched
)

// opening is the wrapper, if any, before a JSON value.
type opening struct {
	length int
	closer string
}

// matchOpening decides whether text begins with a JSON object or a list of them, in a wrapper or not.
func matchOpening(text string) (opening, verdict) {
	var found opening
	rest := text
	wrappers := [...]struct{ opener, closer string }{
		{codeFence, codeFence}, {"<tool_call>", "</tool_call>"}, {"[TOOL_CALLS]", ""}, {"<|python_tag|>", ""},
	}
	for _, wrapper := range wrappers {
		if strings.HasPrefix(wrapper.opener, text) {
			return found, undecided
		}
		if after, ok := strings.CutPrefix(text, wrapper.opener); ok {
			if wrapper.opener == codeFence {
				after = strings.TrimLeft(after, "abcdefghijklmnopqrstuvwxyz_JSON") // The language.
			}
			rest, found.closer = strings.TrimLeft(after, space), wrapper.closer
		}
	}
	found.length = len(text) - len(rest)
	if after, ok := strings.CutPrefix(rest, "["); ok {
		rest = strings.TrimLeft(after, space)
	}
	for _, expected := range []byte(`{"`) {
		if rest == "" {
			return found, undecided
		}
		if rest[0] != expected {
			return found, unmatched
		}
		rest = strings.TrimLeft(rest[1:], space)
	}
	return found, matched
}

// valueScanner finds the end of a JSON object or list in a growing text, reading each byte once.
type valueScanner struct {
	end               int
	depth             int
	inString, escaped bool
}

func (s *valueScanner) scan(text []byte) (complete bool) {
	for ; s.depth > 0 && s.end < len(text); s.end++ {
		switch c := text[s.end]; {
		case s.escaped:
			s.escaped = false
		case c == '"':
			s.inString = !s.inString
		case s.inString:
			s.escaped = c == '\\'
		case c == '{' || c == '[':
			s.depth++
		case c == '}' || c == ']':
			s.depth--
		}
	}
	return s.depth == 0
}

// writtenCall covers the ways in which models spell a call. JSON with any other key is not one.
type writtenCall struct {
	ID         json.RawMessage `json:"id"`
	Type       string          `json:"type"`
	Name       string          `json:"name"`
	Arguments  json.RawMessage `json:"arguments"`
	Parameters json.RawMessage `json:"parameters"`
	Function   *writtenCall    `json:"function"`
	ToolCalls  []writtenCall   `json:"tool_calls"`
}

// parseWrittenCalls returns the calls in a JSON value, or nil unless all of it is calls to offered tools.
func parseWrittenCalls(value []byte, offered []Tool) []ToolCall {
	if value[0] == '{' {
		value = slices.Concat([]byte("["), value, []byte("]"))
	}
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.DisallowUnknownFields()
	var written []writtenCall
	if decoder.Decode(&written) != nil {
		return nil
	}
	if len(written) == 1 && written[0].Name == "" && written[0].Function == nil {
		written = written[0].ToolCalls
	}
	var calls []ToolCall
	for _, outer := range written {
		call := cmp.Or(outer.Function, &outer)
		arguments, ok := argumentsObject(cmp.Or(argumentsText(call.Arguments), argumentsText(call.Parameters)))
		if !ok || !isOffered(offered, call.Name) {
			return nil
		}
		calls = append(calls, ToolCall{Name: call.Name, Arguments: arguments})
	}
	return calls
}
