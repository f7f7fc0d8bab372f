package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/fhsnode/fhsnode/internal/engine"
)

// update is what one event of a stream adds.
type update struct {
	text, reasoning string
	calls           []callPiece
	logprobs        []Logprob
	finishReason    string
	usage           Usage
	// last is set when nothing more will come.
	last bool
}

// delta is the new part of the assistant's message, with every field in which an engine is known to send it.
type delta struct {
	Content          richText       `json:"content"`
	Reasoning        richText       `json:"reasoning"`
	ReasoningContent richText       `json:"reasoning_content"`
	ReasoningText    richText       `json:"reasoning_text"`
	ReasoningDetails richText       `json:"reasoning_details"`
	Thinking         richText       `json:"thinking"`
	ToolCalls        []callPiece    `json:"tool_calls"`
	FunctionCall     *functionPiece `json:"function_call"`
}

func (d delta) update() update {
	// Some engines send the same reasoning in two of the fields.
	reasoning := cmp.Or(d.ReasoningContent, d.Reasoning, d.Thinking, d.ReasoningText, d.ReasoningDetails)
	next := update{text: d.Content.text, reasoning: cmp.Or(reasoning.text+reasoning.thought, d.Content.thought), calls: d.ToolCalls}
	if d.FunctionCall != nil && len(d.ToolCalls) == 0 {
		next.calls = []callPiece{{Function: *d.FunctionCall}}
	}
	return next
}

// richText is a string, a typed part or a list of parts. Parts that hold reasoning go to thought.
type richText struct{ text, thought string }

func (r *richText) UnmarshalJSON(data []byte) error {
	*r = richText{}
	if data[0] != '[' && data[0] != '{' {
		return json.Unmarshal(data, &r.text)
	}
	if data[0] == '{' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	var parts []struct {
		Type, Text, Summary string
		// Thinking is a string, or a list of parts that have only text.
		Thinking json.RawMessage
	}
	if err := json.Unmarshal(data, &parts); err != nil {
		return err
	}
	for _, part := range parts {
		var thinking string
		var nested []struct{ Text string }
		if json.Unmarshal(part.Thinking, &thinking) != nil {
			_ = json.Unmarshal(part.Thinking, &nested) // It is often absent.
		}
		for _, inner := range nested {
			thinking += inner.Text
		}
		if part.Type == "" || part.Type == "text" || part.Type == "output_text" {
			r.text += part.Text
		} else {
			r.thought += cmp.Or(thinking, part.Text, part.Summary)
		}
	}
	return nil
}

type openAIChunk struct {
	Object  string          `json:"object"`
	Error   json.RawMessage `json:"error"`
	Choices []struct {
		Delta *delta `json:"delta"`
		// Message comes from an engine that sends its answer whole, and Text from a plain completion.
		Message      *delta          `json:"message"`
		Text         string          `json:"text"`
		Logprobs     openAILogprobs  `json:"logprobs"`
		FinishReason string          `json:"finish_reason"`
		Error        json.RawMessage `json:"error"`
	} `json:"choices"`
	Usage struct {
		PromptTokens     int `json:"prompt_tokens"`
		CompletionTokens int `json:"completion_tokens"`
		Details          struct {
			CachedTokens int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	} `json:"usage"`
}

// openAILogprobs has Content in a chat. In a plain completion, all engines but llama.cpp send three parallel lists.
type openAILogprobs struct {
	Content []Logprob            `json:"content"`
	Tokens  []string             `json:"tokens"`
	Values  []float64            `json:"token_logprobs"`
	Top     []map[string]float64 `json:"top_logprobs"`
}

func (l openAILogprobs) list() []Logprob {
	list := l.Content
	for i, value := range l.Values {
		next := Logprob{Logprob: value}
		if i < len(l.Tokens) {
			next.Token = l.Tokens[i]
		}
		if i < len(l.Top) {
			for _, token := range slices.Sorted(maps.Keys(l.Top[i])) {
				next.Top = append(next.Top, Logprob{Token: token, Logprob: l.Top[i][token]})
			}
			slices.SortStableFunc(next.Top, func(a, b Logprob) int { return cmp.Compare(b.Logprob, a.Logprob) })
		}
		list = append(list, next)
	}
	return list
}

// openAIDecoder reads the chunks of one stream. Nearly all of them differ from the one before only in
// their text, so it remembers what stands around the text and parses JSON only when that changes.
type openAIDecoder struct {
	before, after []byte
}

func (d *openAIDecoder) decode(data []byte) (update, error) {
	if text, ok := d.textBetween(data); ok {
		return update{text: text}, nil
	}
	next, err := parseOpenAIChunk(data)
	onlyText := next.text != "" && next.reasoning == "" && next.calls == nil && next.logprobs == nil && next.finishReason == ""
	if err == nil && onlyText && next.usage == (Usage{}) {
		d.learn(data, next.text)
	}
	return next, err
}

// learn keeps the surroundings of a chunk's text, once it is sure where the text is.
func (d *openAIDecoder) learn(data []byte, text string) {
	at := bytes.Index(data, []byte(`"content":`))
	if at < 0 || bytes.Count(data, []byte(`"`+text+`"`)) != 1 {
		return
	}
	start := len(data) - len(bytes.TrimPrefix(data[at+len(`"content":`):], []byte(" ")))
	// With no escape in the chunk, the only string that spells the text is the one that was decoded.
	if after, ok := bytes.CutPrefix(data[start:], []byte(`"`+text+`"`)); ok && bytes.IndexByte(data, '\\') < 0 && utf8.Valid(data) {
		d.before, d.after = slices.Clone(data[:start]), slices.Clone(after)
	}
}

func (d *openAIDecoder) textBetween(data []byte) (text string, ok bool) {
	rest, hasBefore := bytes.CutPrefix(data, d.before)
	quoted, hasAfter := bytes.CutSuffix(rest, d.after)
	if d.before == nil || !hasBefore || !hasAfter || len(quoted) < 2 || quoted[0] != '"' || quoted[len(quoted)-1] != '"' {
		return "", false
	}
	plain := quoted[1 : len(quoted)-1]
	if !bytes.ContainsFunc(plain, func(r rune) bool { return r < ' ' || r == '"' || r == '\\' || r == utf8.RuneError }) {
		return string(plain), true
	}
	var unescaped string
	err := json.Unmarshal(quoted, &unescaped)
	return unescaped, err == nil
}

func parseOpenAIChunk(data []byte) (update, error) {
	if string(bytes.TrimSpace(data)) == "[DONE]" {
		return update{last: true}, nil
	}
	var chunk openAIChunk
	if json.Unmarshal(data, &chunk) != nil {
		return update{}, errGarbled()
	}
	if isSet(chunk.Error) || chunk.Object == "error" {
		return update{}, engine.ReportedError(0, data)
	}
	var next update
	if len(chunk.Choices) > 0 {
		choice := chunk.Choices[0]
		if isSet(choice.Error) {
			return update{}, engine.ReportedError(0, choice.Error)
		}
		next.text = choice.Text
		if message := cmp.Or(choice.Delta, choice.Message); message != nil {
			next = message.update()
		}
		next.logprobs, next.finishReason = choice.Logprobs.list(), choice.FinishReason
	}
	next.usage = Usage{chunk.Usage.PromptTokens, chunk.Usage.CompletionTokens, chunk.Usage.Details.CachedTokens}
	return next, nil
}

func isSet(field json.RawMessage) bool { return len(field) > 0 && string(field) != "null" }

func errGarbled() error {
	return &engine.Error{Kind: engine.Failed, Reason: "the engine sent something that is not part of a chat stream"}
}
