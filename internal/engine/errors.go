package engine

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"syscall"
)

// Kind says whose fault an [Error] is, and so what to do about it.
type Kind int

const (
	// Unavailable means that the engine is down, loading, or refuses our key.
	Unavailable Kind = iota + 1
	// Timeout means that the engine stayed silent for too long.
	Timeout
	// Busy means that the engine has no room for another request now.
	Busy
	// NotFound means that the engine lacks the route or the model.
	NotFound
	// Refused means that the engine is well but will not take this request.
	Refused
	// TooLong means that the input does not fit the engine's context.
	TooLong
	// Failed means that the engine took the request and then broke, or answered nonsense.
	Failed
	// BadAnswer means that the engine is well, but what its model wrote cannot be used.
	BadAnswer
)

// Error is a failed engine request. Engines quote prompts, answers and addresses in their messages,
// so its Reason holds only our own words and numbers, and is safe to log and to send to a peer.
type Error struct {
	Kind   Kind
	Reason string
	// Status is the HTTP status that the engine gave, or 0.
	Status int
	// Loading is true if the engine is only starting, and should answer soon.
	Loading bool
	// Cause is the engine's own message without addresses. It may quote the request, so it is never logged.
	Cause string
}

func (e *Error) Error() string { return e.Reason }

// KindOf returns the kind of the [*Error] in err, or 0 if there is none.
func KindOf(err error) Kind {
	if engineErr, ok := errors.AsType[*Error](err); ok {
		return engineErr.Kind
	}
	return 0
}

// TransportError turns a network error, which names the engine's address, into one that does not.
func TransportError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	reason := "the connection to the engine failed"
	if engineErr, ok := errors.AsType[*Error](err); ok {
		return engineErr
	} else if _, ok := errors.AsType[*net.DNSError](err); ok {
		reason = "the engine's host name does not resolve"
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		reason = "the engine's TLS certificate is not trusted"
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		reason = "nothing listens at the engine's address"
	}
	return &Error{Kind: Unavailable, Reason: reason}
}

// report is the union of the error objects of llama.cpp, vLLM, Ollama and OpenAI.
type report struct {
	Error        json.RawMessage `json:"error"`
	Code         json.RawMessage `json:"code"`
	PromptTokens int             `json:"n_prompt_tokens"`
	Context      int             `json:"n_ctx"`
}

const (
	tooLongPattern = `(?i)exceed_context_size|context_length_exceeded|maximum context length|maximum model length|` +
		`exceeds the (available )?context (size|length)|longer than the context length|too large to process|` +
		`greater than (the context length|max_model_len)|context length of only`
	templatePattern = `(?i)jinja exception|roles must alternate`
	// How vLLM, OpenAI and llama.cpp put the two counts into words.
	contextCountPattern = `(?:context length is(?: only)?|model length of|context size \(|batch size:) ?(\d+)`
	promptCountPattern  = `(?:you requested|resulted in|request has|you passed|contains at least|prompt \(length|request \(|input \() ?(\d+)`
)

// ReportedError classifies an error that the engine sent, as an HTTP body or, with status 0, inside a stream.
func ReportedError(status int, body []byte) *Error {
	var parsed report
	_ = json.Unmarshal(body, &parsed) // Any shape is allowed; what is not understood stays zero.
	_ = json.Unmarshal(parsed.Error, &parsed)
	if code, err := strconv.Atoi(string(parsed.Code)); err == nil && status == 0 {
		status = code
	}
	fail := func(kind Kind, reason string) *Error {
		if status != 0 {
			reason += fmt.Sprintf(" (HTTP %d)", status)
		}
		return &Error{Kind: kind, Reason: reason, Status: status, Loading: status == http.StatusServiceUnavailable, Cause: causeIn(body)}
	}
	switch {
	case regexp.MustCompile(tooLongPattern).Match(body):
		tooLong := TooLongError(
			countOr(parsed.PromptTokens, promptCountPattern, body), countOr(parsed.Context, contextCountPattern, body))
		tooLong.Status = status
		return tooLong
	case regexp.MustCompile(templatePattern).Match(body):
		return fail(Refused, "the model's chat template rejects these messages; check their roles and order")
	case bytes.Contains(body, []byte("image input is not supported")):
		return fail(Refused, "the model reads no images")
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		refusal := fail(Unavailable, "the engine refuses our key")
		refusal.Cause = "" // It may quote a part of the key.
		return refusal
	case status == http.StatusNotFound || status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented:
		return fail(NotFound, "the engine lacks this route or model")
	case status == http.StatusTooManyRequests:
		return fail(Busy, "the engine is busy")
	case status == http.StatusRequestTimeout || status == http.StatusGatewayTimeout:
		return fail(Timeout, "the engine timed out")
	case status == http.StatusServiceUnavailable || status == http.StatusBadGateway:
		return fail(Unavailable, "the engine is loading or unavailable")
	case status/100 == 3:
		return fail(Unavailable, "the engine's address redirects elsewhere; give the final address")
	case status/100 == 4:
		return fail(Refused, "the engine refused the request")
	}
	return fail(Failed, "the engine failed")
}

// TooLongError says that a prompt does not fit. A count of 0 is unknown and left out.
func TooLongError(promptTokens, contextTokens int) *Error {
	prompt, room := "the prompt", "the engine's context"
	if promptTokens > 0 {
		prompt += fmt.Sprintf(" of %d tokens", promptTokens)
	}
	if contextTokens > 0 {
		room += fmt.Sprintf(" of %d tokens", contextTokens)
	}
	return &Error{Kind: TooLong, Reason: prompt + " does not fit " + room + "; shorten it"}
}

func countOr(known int, pattern string, body []byte) int {
	if match := regexp.MustCompile(pattern).FindSubmatch(body); known == 0 && match != nil {
		known, _ = strconv.Atoi(string(match[1]))
	}
	return known
}
