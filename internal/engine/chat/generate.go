package chat

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine"
)

// closingGrace is how long an engine gets to end its reply after the last event, so that the connection can be used again.
const closingGrace = 50 * time.Millisecond

var errSilent = errors.New("the engine is silent")

// Generate streams the answer's text to emit, which must not block, and returns the whole answer.
// Reasoning and tool calls never reach emit. Ending ctx closes the request, which stops the engine.
func (m *Model) Generate(ctx context.Context, request Request, emit func(text string)) (Answer, error) {
	began := time.Now()
	answer := newAnswerBuilder(request, emit)
	err := m.generate(ctx, answer)
	// vLLM and others refuse a limit that the context has no room for. The context is then the tighter limit of the two.
	if engine.KindOf(err) == engine.TooLong && request.MaxTokens > 0 && !answer.began() && m.Kind != LlamaCPP && m.Kind != Ollama {
		answer.request.MaxTokens = 0
		err = m.generate(ctx, answer)
	}
	if err != nil && !errors.Is(err, errLoop) {
		return Answer{}, err
	}
	answer.answer.Took = time.Since(began)
	return answer.finish()
}

func (m *Model) generate(ctx context.Context, answer *answerBuilder) error {
	request := answer.request
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(m.engine.config.FirstTokenTimeout, func() { cancel(errSilent) })
	defer watchdog.Stop()
	idleTimeout := m.engine.config.IdleTimeout
	if m.Kind == Ollama && len(request.Tools) > 0 {
		idleTimeout = max(idleTimeout, m.engine.config.FirstTokenTimeout) // It sends nothing while the model writes a call.
	}

	err := m.stream(ctx, request, func(next update) error {
		m.events.Add(1)
		if next.last {
			watchdog.Reset(closingGrace)
		} else if next.text != "" || next.reasoning != "" || len(next.calls) > 0 {
			watchdog.Reset(idleTimeout)
		}
		return answer.add(next)
	})
	switch {
	case errors.Is(err, errSilent) && answer.began():
		return &engine.Error{Kind: engine.Timeout, Reason: fmt.Sprintf("the engine fell silent for %s in the middle of its answer", idleTimeout)}
	case errors.Is(err, errSilent):
		return &engine.Error{Kind: engine.Timeout, Reason: fmt.Sprintf("the engine gave no first token in %s", m.engine.config.FirstTokenTimeout)}
	case engine.KindOf(err) == engine.TooLong && m.Kind == Ollama:
		return engine.TooLongError(0, cmp.Or(loadedOnOllama(ctx, m.engine.client)[m.ID], m.ContextTokens)) // Ollama gives no counts.
	}
	return err
}

// stream sends the request and hands each update to handle, until the last one or the end of the reply.
func (m *Model) stream(ctx context.Context, request Request, handle func(update) error) error {
	var body io.ReadCloser
	var err error
	decode := parseOllamaChunk
	if m.Kind == Ollama {
		path, native := m.newOllamaRequest(request)
		body, err = m.engine.client.Stream(ctx, path, native)
	} else {
		decode = new(openAIDecoder).decode
		path, standard := m.newOpenAIRequest(request)
		body, err = m.engine.client.Stream(ctx, path, standard)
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
