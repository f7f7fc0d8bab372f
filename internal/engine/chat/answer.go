package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"strings"

	"github.com/fhsnode/fhsnode/internal/engine"
)

var errLoop = errors.New("the model only repeats itself")

// answerBuilder collects a stream's updates and judges whether they make an answer.
type answerBuilder struct {
	request         Request
	emit            func(string)
	answer          Answer
	text, reasoning strings.Builder
	size            int
	assembler       callAssembler
	streamer        callStreamer
	filter          textCallFilter
	thinkTags       thinkTagFilter
	loop            loopDetector
}

func newAnswerBuilder(request Request, emit func(string)) *answerBuilder {
	b := &answerBuilder{
		request: request, emit: emit, loop: loopDetector{seed: maphash.MakeSeed()},
		assembler: callAssembler{offered: request.Tools}, filter: textCallFilter{offered: request.Tools},
	}
	b.streamer = callStreamer{limit: maxToolCalls, send: func(piece CallDelta) { b.detail(Detail{Call: &piece}) }}
	if parallel := request.ParallelTools; parallel != nil && !*parallel {
		b.streamer.limit = 1
	}
	if request.OnDetail == nil || request.Raw || request.Continue {
		b.thinkTags.phase = inAnswer
	}
	return b
}

func (b *answerBuilder) began() bool { return b.size > 0 }

func (b *answerBuilder) detail(detail Detail) {
	if b.request.OnDetail != nil {
		b.request.OnDetail(detail)
	}
}

func (b *answerBuilder) add(next update) error {
	b.answer.FinishReason = cmp.Or(next.finishReason, b.answer.FinishReason)
	b.answer.PromptTokens = cmp.Or(next.usage.PromptTokens, b.answer.PromptTokens)
	b.answer.CompletionTokens = cmp.Or(next.usage.CompletionTokens, b.answer.CompletionTokens)
	b.answer.CachedTokens = cmp.Or(next.usage.CachedTokens, b.answer.CachedTokens)
	b.size += len(next.text) + len(next.reasoning)
	for _, piece := range next.calls {
		b.size += len(piece.ID) + len(piece.Function.Name) + len(piece.Function.Arguments)
		b.assembler.add(piece)
	}
	if b.size > maxAnswerBytes || len(b.assembler.calls)+len(b.filter.calls) > maxToolCalls {
		return errAnswerTooLarge()
	}
	if wanted := b.request.Logprobs; wanted != nil && len(next.logprobs) > 0 {
		for i, token := range next.logprobs {
			next.logprobs[i].Top = token.Top[:min(len(token.Top), *wanted)]
		}
		b.detail(Detail{Logprobs: next.logprobs})
	}
	b.take(next.reasoning, "")
	b.take(b.thinkTags.push(next.text))
	if b.request.OnDetail != nil && len(next.calls) > 0 {
		b.streamer.advance(b.assembler.calls, b.request.Tools)
	}
	if b.request.EndLoops && b.loop.add(next.reasoning+next.text) {
		b.answer.Looped, b.answer.FinishReason, b.answer.CompletionTokens = true, FinishLength, len(b.loop.pieces)
		return errLoop
	}
	return nil
}

func (b *answerBuilder) take(reasoning, text string) {
	if reasoning != "" {
		b.reasoning.WriteString(reasoning)
		b.detail(Detail{Reasoning: reasoning})
	}
	if len(b.request.Tools) > 0 && text != "" {
		text = b.filter.push(text)
	}
	b.write(text)
}

func (b *answerBuilder) write(text string) {
	if text != "" {
		b.text.WriteString(text)
		b.emit(text)
	}
}

func (b *answerBuilder) finish() (Answer, error) {
	answer := b.answer
	switch answer.FinishReason {
	case FinishStop, FinishToolCalls, "function_call", "eos", "eos_token", "stop_sequence", "end_turn", "load":
		answer.FinishReason = FinishStop
	case FinishLength, "max_tokens", "model_length":
		answer.FinishReason = FinishLength
	case "content_filter":
		return Answer{}, &engine.Error{Kind: engine.Refused, Reason: "the engine's content filter stopped the answer"}
	default:
		return Answer{}, &engine.Error{Kind: engine.Failed, Reason: "the engine stopped before the answer was finished"}
	}
	b.take(b.thinkTags.flush())
	held, textErr := b.filter.finish()
	calls, callErr := b.assembler.finish(b.filter.calls)
	cut := answer.FinishReason == FinishLength
	if err := cmp.Or(textErr, callErr); cut && (err != nil || b.assembler.endsWithoutArguments()) {
		if b.request.OnDetail == nil {
			return Answer{}, errOutOfTokens("in the middle of a tool call")
		}
		// This caller has seen the pieces, and learns from the finish reason that it must run none of them.
		b.write(string(b.filter.held))
		answer.Text, answer.Reasoning = b.text.String(), b.reasoning.String()
		return answer, nil
	} else if err != nil {
		return Answer{}, err
	}
	b.write(held)
	calls = calls[:min(len(calls), b.streamer.limit)]
	answer.Text, answer.Reasoning, answer.ToolCalls = b.text.String(), b.reasoning.String(), calls
	if len(calls) > 0 {
		answer.FinishReason = FinishToolCalls
		return answer, b.streamer.finish(calls, b.assembler.calls)
	}
	return answer, b.checkWithoutCalls(cut)
}

func (b *answerBuilder) checkWithoutCalls(cut bool) error {
	// A caller's stop sequence may rightly leave nothing, and a tiny limit only white space.
	reasoned := b.reasoning.Len() > 0
	mayBeBlank := !reasoned && (cut && b.text.Len() > 0 || !cut && len(b.request.Stop) > 0) ||
		cut && b.request.MayBeCutEmpty || b.request.OnDetail != nil || b.request.Raw || b.request.Continue
	empty := strings.TrimSpace(b.text.String()) == "" && !mayBeBlank
	switch {
	case cut && b.request.OnDetail != nil:
	case b.request.RequireTool && cut:
		return errOutOfTokens("before it called a tool")
	case b.request.RequireTool:
		return &engine.Error{Kind: engine.BadAnswer, Reason: "the model called no tool although one was required"}
	case empty && cut && reasoned:
		return errOutOfTokens("while it was still reasoning")
	case empty && cut:
		return errOutOfTokens("before it wrote anything")
	case empty && reasoned:
		return &engine.Error{Kind: engine.BadAnswer, Reason: "the model reasoned but gave no answer"}
	case empty:
		return &engine.Error{Kind: engine.BadAnswer, Reason: "the model gave an empty answer"}
	case b.request.WantJSON && !cut && !b.request.Continue && len(b.request.Stop) == 0 && !json.Valid([]byte(b.text.String())):
		return &engine.Error{Kind: engine.BadAnswer, Reason: "the engine ignored the response format: its answer is not JSON"}
	}
	return nil
}

func errOutOfTokens(when string) error {
	return &engine.Error{Kind: engine.Refused, Reason: "the model ran out of tokens " + when + "; allow more or shorten the prompt"}
}

func errAnswerTooLarge() error {
	return &engine.Error{
		Kind: engine.BadAnswer, Reason: fmt.Sprintf("the answer is larger than %d MiB or %d tool calls", maxAnswerBytes>>20, maxToolCalls),
	}
}
