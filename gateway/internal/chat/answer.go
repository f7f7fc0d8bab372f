package chat

import (
	"math"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/proto"
)

// Format writes answers in one API's terms.
type Format interface {
	// Whole returns the body of a reply that is not streamed.
	Whole(*Answer) any
	// Write sends one event of a streamed answer.
	Write(*Stream, Event)
}

// The ways in which an answer ends.
const (
	FinishStop      = "stop"
	FinishLength    = "length"
	FinishToolCalls = "tool_calls"
)

// Answer is what a Star has written so far.
type Answer struct {
	Model string
	// FirstOutput is zero for an answer that came whole.
	Asked, FirstOutput time.Time
	Parts              []*Part
	Logprobs           []*proto.TokenLogprob
	// FinishReason and Usage are set at the end.
	FinishReason string
	Usage        Usage
}

// Usage counts tokens. It is zero if the Star does not count them.
type Usage struct {
	// Cached tokens are those of the prompt that the engine had already computed.
	Prompt, Cached, Completion int
}

// Joined returns the text of all the parts of one kind.
func (a *Answer) Joined(kind PartKind) string {
	var texts []string
	for _, part := range a.Parts {
		if part.Kind == kind {
			texts = append(texts, part.Text())
		}
	}
	return strings.Join(texts, "")
}

// PartKind says what a Part holds.
type PartKind int

// The kinds of part.
const (
	Reasoning PartKind = iota
	Text
	Call
)

// Part is a stretch of reasoning, a stretch of text, or one tool call.
type Part struct {
	Kind PartKind
	// Index is the part's place in the answer, and CallIndex a call's place among the calls.
	Index, CallIndex int
	// ID and Name are a call's.
	ID, Name string
	// CutShort is true of a call whose arguments the token limit ended.
	CutShort bool
	text     strings.Builder
}

// Text is the part so far. For a call it is the arguments, as JSON.
func (p *Part) Text() string { return p.text.String() }

// EventKind says what has happened to an answer.
type EventKind int

// A stream is one Start; an Open, Deltas and a Close for each part in turn; and one Finish.
// Fail can end it at any point, even before Start.
const (
	Start EventKind = iota
	Open
	Delta
	Close
	Finish
	Fail
)

// Event is one step of a streamed answer.
type Event struct {
	Kind   EventKind
	Answer *Answer
	// Part is set for Open, Delta and Close.
	Part *Part
	// Text is what a Delta adds to its part.
	Text string
	// Logprobs, in a Delta or a Finish, are those of the tokens since the last event that had any.
	Logprobs []*proto.TokenLogprob
	Failure  *reply.Error
}

// Logprob is a token's log-probability as OpenAI and Ollama write it.
type Logprob struct {
	Token   string    `json:"token"`
	Logprob float64   `json:"logprob"`
	Bytes   []int     `json:"bytes"`
	Top     []Logprob `json:"top_logprobs,omitzero"`
}

// Logprobs converts those of a Star.
func Logprobs(tokens []*proto.TokenLogprob) []Logprob {
	var converted []Logprob
	for _, token := range tokens {
		next := logprobOf(token)
		next.Top = []Logprob{}
		for _, rival := range token.Top {
			next.Top = append(next.Top, logprobOf(rival))
		}
		converted = append(converted, next)
	}
	return converted
}

func logprobOf(token *proto.TokenLogprob) Logprob {
	converted := Logprob{Token: string(token.Token), Logprob: token.Logprob, Bytes: make([]int, len(token.Token))}
	for i, b := range token.Token {
		converted.Bytes[i] = int(b)
	}
	if math.IsNaN(token.Logprob) || math.IsInf(token.Logprob, 0) {
		converted.Logprob = -9999 // JSON has no infinity, and this is what OpenAI writes for it.
	}
	return converted
}
