package chat

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/fhsnode/fhsnode/internal/schemacheck"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// assembler turns a Star's pieces into an Answer, and into events in which only one part is open at a time.
type assembler struct {
	answer Answer
	strict map[string]*schemacheck.Checker
	emit   func(Event)

	open *Part
	// These count what the events so far have carried.
	reasoningBytes, textBytes, calls, logprobs int
	// holding is set once a piece comes in the middle of a call. The rest then waits for the answer's end.
	holding bool
	failure error
}

func (a *assembler) send(kind EventKind, part *Part, text string) {
	if a.failure != nil {
		return
	}
	event := Event{Kind: kind, Answer: &a.answer, Part: part, Text: text}
	if kind == Delta || kind == Finish {
		event.Logprobs, a.logprobs = a.answer.Logprobs[a.logprobs:], len(a.answer.Logprobs)
	}
	a.emit(event)
}

// add takes the next piece of a streamed answer.
func (a *assembler) add(piece mission.Piece) error {
	a.answer.Logprobs = append(a.answer.Logprobs, piece.Details.GetLogprobs()...)
	a.reasoningBytes += a.extend(Reasoning, piece.Details.GetReasoning())
	a.textBytes += a.extend(Text, piece.Text)
	for _, call := range piece.Details.GetToolCalls() {
		index := int(call.Index)
		if index == a.calls && a.mayOpen() {
			a.openCall(call.Id, call.Name)
		}
		switch {
		case index >= a.calls:
			a.holding = true
		case !a.holding && a.inCall() && index == a.open.CallIndex:
			a.write(call.Arguments)
		}
	}
	return a.failure
}

func (a *assembler) inCall() bool { return a.open != nil && a.open.Kind == Call }

// mayOpen reports whether another part can start now.
func (a *assembler) mayOpen() bool {
	a.holding = a.holding || a.inCall() && !json.Valid([]byte(a.open.Text()))
	return !a.holding
}

// extend adds reasoning or text, and returns how many bytes of it went out.
func (a *assembler) extend(kind PartKind, text string) int {
	if text == "" || !a.mayOpen() {
		return 0
	}
	if a.open == nil || a.open.Kind != kind {
		a.openPart(&Part{Kind: kind})
	}
	a.write(text)
	return len(text)
}

func (a *assembler) openCall(id, name string) {
	a.openPart(&Part{Kind: Call, CallIndex: a.calls, ID: cmp.Or(id, NewID("call_")), Name: name})
	a.calls++
}

func (a *assembler) openPart(part *Part) {
	a.closePart()
	part.Index = len(a.answer.Parts)
	a.open, a.answer.Parts = part, append(a.answer.Parts, part)
	a.send(Open, part, "")
}

func (a *assembler) write(text string) {
	if text != "" {
		a.open.text.WriteString(text)
		a.send(Delta, a.open, text)
	}
}

func (a *assembler) closePart() {
	if a.open == nil {
		return
	}
	if a.inCall() {
		a.checkCall(a.open)
	}
	a.send(Close, a.open, "")
	a.open = nil
}

// checkCall comes before a call is closed, since that is when some clients run it.
func (a *assembler) checkCall(call *Part) {
	var arguments any
	if json.Unmarshal([]byte(call.Text()), &arguments) != nil {
		call.CutShort = true
		if a.answer.FinishReason != FinishLength {
			a.failure = proto.Errorf(proto.InternalError, "the arguments of the model's call of %.80s are not JSON", call.Name)
		}
	} else if schema := a.strict[call.Name]; schema != nil {
		if err := schema.Check(arguments); err != nil {
			a.failure = proto.Errorf(proto.InternalError, "the model's call of %s does not fit its strict schema: %v", call.Name, err)
		}
	}
}

// finish adds whatever the pieces did not, which is everything for an answer that came whole.
func (a *assembler) finish(result *mission.ChatResult) error {
	report := result.GetReport()
	prompt := max(0, int(report.GetPromptTokens()))
	a.answer.Usage = Usage{prompt, min(prompt, max(0, int(report.GetCachedPromptTokens()))), max(0, int(report.GetCompletionTokens()))}
	a.answer.Logprobs = result.Details.GetLogprobs()
	switch {
	case report.GetFinishReason() == FinishLength:
		a.answer.FinishReason = FinishLength
	case len(result.ToolCalls) > 0 || a.calls > 0:
		a.answer.FinishReason = FinishToolCalls
	default:
		a.answer.FinishReason = FinishStop
	}

	if a.inCall() {
		a.write(rest(streamedArguments(result, a.open.CallIndex), len(a.open.Text())))
		if a.open.Text() == "" && a.open.CallIndex < len(result.ToolCalls) {
			a.write(argumentsOf(result.ToolCalls[a.open.CallIndex]))
		}
		a.closePart()
	}
	a.holding = false
	a.extend(Reasoning, rest(cmp.Or(result.Details.GetReasoning(), report.GetReasoning()), a.reasoningBytes))
	a.extend(Text, rest(result.Content, a.textBytes))
	for _, call := range result.ToolCalls[min(a.calls, len(result.ToolCalls)):] {
		a.openCall(call.GetId(), call.GetFunction().GetName())
		a.write(argumentsOf(call))
	}
	a.closePart()
	a.send(Finish, nil, "")
	return a.failure
}

func rest(whole string, sent int) string { return whole[min(sent, len(whole)):] }

func streamedArguments(result *mission.ChatResult, index int) string {
	var arguments strings.Builder
	for _, piece := range result.Details.GetToolCalls() {
		if int(piece.Index) == index {
			arguments.WriteString(piece.Arguments)
		}
	}
	return arguments.String()
}

func argumentsOf(call *proto.ToolCall) string {
	arguments := call.GetFunction().GetArguments()
	if arguments.GetKind() == nil {
		return "{}"
	}
	return cmp.Or(arguments.GetStringValue(), string(arguments.JSON())) // Some Stars pass their engine's text on.
}
