package chat

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine"
)

// closingGrace is how long an engine gets to end its reply after the last event, so that the connection can be used again.
const closingGrace = 50 * time.Millisecond

var errSilent = errors.New("the engine is silent")

// Generate streams the answer's text to emit, which must not block, and returns the whole answer.
// Reasoning and tool calls never reach emit. Ending ctx closes the request, which stops the engine.
func (e *Engine) Generate(ctx context.Context, request Request, emit func(text string)) (Answer, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(e.config.FirstTokenTimeout, func() { cancel(errSilent) })
	defer watchdog.Stop()
	idleTimeout := e.config.IdleTimeout
	if e.Kind == Ollama && len(request.Tools) > 0 {
		idleTimeout = max(idleTimeout, e.config.FirstTokenTimeout) // It sends nothing while the model writes a call.
	}

	answer := newAnswerBuilder(request, emit)
	err := e.stream(ctx, request, func(next update) error {
		if next.last {
			watchdog.Reset(closingGrace)
		} else if next.Content != "" || next.reasons() || len(next.ToolCalls) > 0 {
			watchdog.Reset(idleTimeout)
		}
		return answer.add(next)
	})
	switch {
	case errors.Is(err, errSilent) && answer.began():
		return Answer{}, &engine.Error{Kind: engine.Timeout, Reason: fmt.Sprintf("the engine fell silent for %s in the middle of its answer", idleTimeout)}
	case errors.Is(err, errSilent):
		return Answer{}, &engine.Error{Kind: engine.Timeout, Reason: fmt.Sprintf("the engine gave no first token in %s", e.config.FirstTokenTimeout)}
	case engine.KindOf(err) == engine.TooLong && e.Kind == Ollama:
		return Answer{}, engine.TooLongError(0, cmp.Or(e.loadedOllamaContext(ctx), e.ContextTokens)) // Ollama gives no counts.
	case err != nil:
		return Answer{}, err
	}
	return answer.finish()
}

// stream sends the request and hands each update to handle, until the last one or the end of the reply.
func (e *Engine) stream(ctx context.Context, request Request, handle func(update) error) error {
	var body io.ReadCloser
	var err error
	decode := parseOllamaChunk
	if e.Kind == Ollama {
		body, err = e.client.Stream(ctx, "/api/chat", e.newOllamaRequest(request))
	} else {
		decode = new(openAIDecoder).decode
		body, err = e.client.Stream(ctx, "/v1/chat/completions", e.newOpenAIRequest(request))
	}
	if err != nil {
		return err
	}
	defer body.Close()

	for events := newEventReader(body); ; {
		received, err := events.next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, bufio.ErrTooLong):
			return errAnswerTooLarge()
		case err != nil:
			return engine.TransportError(ctx, err)
		case received.isError:
			return engine.ReportedError(0, received.data)
		}
		next, err := decode(received.data)
		if err == nil {
			err = handle(next)
		}
		if err != nil {
			return cmp.Or(context.Cause(ctx), err) // Half an event is no fault of the engine if we hung up.
		}
		if next.last {
			_, _ = io.Copy(io.Discard, body) // The answer is whole either way.
			return nil
		}
	}
}

// answerBuilder collects a stream's updates and judges whether they make an answer.
type answerBuilder struct {
	request   Request
	emit      func(string)
	answer    Answer
	text      strings.Builder
	size      int
	reasoned  bool
	assembler callAssembler
	filter    textCallFilter
}

func newAnswerBuilder(request Request, emit func(string)) *answerBuilder {
	return &answerBuilder{
		request: request, emit: emit,
		assembler: callAssembler{offered: request.Tools}, filter: textCallFilter{offered: request.Tools},
	}
}

func (b *answerBuilder) began() bool { return b.size > 0 || b.reasoned }

func (b *answerBuilder) add(next update) error {
	b.answer.FinishReason = cmp.Or(next.finishReason, b.answer.FinishReason)
	b.answer.PromptTokens = cmp.Or(next.promptTokens, b.answer.PromptTokens)
	b.answer.CompletionTokens = cmp.Or(next.completionTokens, b.answer.CompletionTokens)
	b.reasoned = b.reasoned || next.reasons()
	b.size += len(next.Content)
	for _, piece := range next.ToolCalls {
		b.size += len(piece.ID) + len(piece.Function.Name) + len(piece.Function.Arguments)
		b.assembler.add(piece)
	}
	if b.size > maxAnswerBytes || len(b.assembler.calls)+len(b.filter.calls) > maxToolCalls {
		return errAnswerTooLarge()
	}
	if len(b.request.Tools) > 0 {
		next.Content = b.filter.push(next.Content)
	}
	b.write(next.Content)
	return nil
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
	case FinishStop, FinishToolCalls, "function_call", "eos", "eos_token", "stop_sequence", "end_turn":
		answer.FinishReason = FinishStop
	case FinishLength, "max_tokens", "model_length":
		answer.FinishReason = FinishLength
	case "content_filter":
		return Answer{}, &engine.Error{Kind: engine.Refused, Reason: "the engine's content filter stopped the answer"}
	default:
		return Answer{}, &engine.Error{Kind: engine.Failed, Reason: "the engine stopped before the answer was finished"}
	}
	held, textErr := b.filter.finish()
	calls, callErr := b.assembler.finish(b.filter.calls)
	cut := answer.FinishReason == FinishLength
	if err := cmp.Or(textErr, callErr); cut && (err != nil || b.assembler.endsWithoutArguments()) {
		return Answer{}, errOutOfTokens("in the middle of a tool call")
	} else if err != nil {
		return Answer{}, err
	}
	b.write(held)
	if parallel := b.request.ParallelTools; parallel != nil && !*parallel {
		calls = calls[:min(len(calls), 1)]
	}
	answer.Text, answer.ToolCalls = b.text.String(), calls
	if len(calls) > 0 {
		answer.FinishReason = FinishToolCalls
		return answer, nil
	}
	return answer, b.checkWithoutCalls(cut)
}

func (b *answerBuilder) checkWithoutCalls(cut bool) error {
	// A caller's stop sequence may rightly leave nothing, and a tiny limit only white space.
	mayBeBlank := !b.reasoned && (cut && b.text.Len() > 0 || !cut && len(b.request.Stop) > 0)
	empty := strings.TrimSpace(b.text.String()) == "" && !mayBeBlank
	switch {
	case b.request.RequireTool && cut:
		return errOutOfTokens("before it called a tool")
	case b.request.RequireTool:
		return &engine.Error{Kind: engine.BadAnswer, Reason: "the model called no tool although one was required"}
	case empty && cut && b.reasoned:
		return errOutOfTokens("while it was still reasoning")
	case empty && cut:
		return errOutOfTokens("before it wrote anything")
	case empty && b.reasoned:
		return &engine.Error{Kind: engine.BadAnswer, Reason: "the model reasoned but gave no answer"}
	case empty:
		return &engine.Error{Kind: engine.BadAnswer, Reason: "the model gave an empty answer"}
	case b.request.WantJSON && !cut && len(b.request.Stop) == 0 && !json.Valid([]byte(b.text.String())):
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
