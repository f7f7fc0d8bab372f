package reply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// CodeContextExceeded is the code on which clients shorten a conversation and try again.
const CodeContextExceeded = "context_length_exceeded"

// Error is a refused or failed request.
type Error struct {
	Status int
	// Code becomes a metric's label, so it never holds text from a client or a peer.
	Code    string
	Message string
	// Param is the request's field that is at fault, if one is.
	Param string
}

func (e *Error) Error() string { return e.Message }

// MarshalJSON gives the whole body of the reply, in OpenAI's shape.
func (e *Error) MarshalJSON() ([]byte, error) {
	type detail struct {
		Message string  `json:"message"`
		Type    string  `json:"type"`
		Param   *string `json:"param"`
		Code    string  `json:"code"`
	}
	body := detail{Message: e.Message, Type: "invalid_request_error", Code: e.Code}
	if e.Status == http.StatusTooManyRequests {
		body.Type = "rate_limit_error"
	} else if e.Status >= http.StatusInternalServerError {
		body.Type = "server_error"
	}
	if e.Param != "" {
		body.Param = &e.Param
	}
	return json.Marshal(map[string]detail{"error": body})
}

// Invalid refuses the value of a field.
func Invalid(param, format string, args ...any) error {
	message := strings.TrimSpace(param + " " + fmt.Sprintf(format, args...))
	return &Error{Status: http.StatusBadRequest, Code: "invalid_value", Param: param, Message: message}
}

// Unsupported refuses a field that cannot be honoured.
func Unsupported(param, advice string) error {
	return &Error{Status: http.StatusBadRequest, Code: "unsupported_parameter", Param: param, Message: param + " is not supported: " + advice}
}

// TooLarge refuses a body of more than limit bytes.
func TooLarge(limit int64) *Error {
	return &Error{Status: http.StatusRequestEntityTooLarge, Code: "request_too_large", Message: fmt.Sprintf("the request is larger than %d MiB", limit>>20)}
}

// NoSuchModel refuses a model's name, and lists those that the swarm has for that purpose.
func NoSuchModel(name, purpose string, known []string) error {
	const maxListed = 20
	message := fmt.Sprintf("the swarm has no model %.80q for %s; it has %.80q", name, purpose, known[:min(len(known), maxListed)])
	return &Error{Status: http.StatusNotFound, Code: "model_not_found", Param: "model", Message: message}
}

// Explain gives an error the status by which a client knows whether to try again.
func Explain(err error) *Error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure
	}
	if errors.Is(err, context.Canceled) {
		// A client that has left reads nothing, so the message is for the other cause.
		return &Error{Status: http.StatusServiceUnavailable, Code: "cancelled", Message: "the gateway is stopping"}
	}
	cause, ok := errors.AsType[*proto.Error](err)
	if !ok {
		return &Error{Status: http.StatusInternalServerError, Code: "internal_error", Message: err.Error()}
	}
	failure := &Error{Status: http.StatusBadGateway, Code: "internal_error", Message: cause.Message}
	if name, known := proto.FhsErrorCode_name[int32(cause.Code)]; known {
		failure.Code = strings.ToLower(name)
	}
	switch cause.Code {
	case proto.InvalidArguments, proto.UnsupportedCapability:
		failure.Status = http.StatusBadRequest
	case proto.Unauthorized:
		failure.Status = http.StatusForbidden
	case proto.Overloaded:
		failure.Status = http.StatusTooManyRequests
	case proto.BidTimeout, proto.UpstreamUnavailable:
		failure.Status = http.StatusServiceUnavailable
	case proto.UpstreamTimeout:
		failure.Status = http.StatusGatewayTimeout
	}
	if errors.As(err, new(*mission.UntrustedError)) {
		failure.Message += `. Bring that machine into the gateway's swarm with fhsnode invite, or add its DID, or "any" for all strangers, to the gateway's provider setting`
	}
	if cause.ExceedsContext() {
		// Several clients go by OpenAI's or llama.cpp's words, and not by the code.
		failure.Code, failure.Message = CodeContextExceeded, "the request exceeds the available context size: "+cause.Message
	}
	return failure
}
