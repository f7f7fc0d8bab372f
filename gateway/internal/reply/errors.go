package reply

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/fhsnode/fhsnode/proto"
)

// Invalid refuses the value of a field.
func Invalid(param, format string, args ...any) error {
	return &Error{Status: http.StatusBadRequest, Code: "invalid_value", Param: param, Message: param + " " + fmt.Sprintf(format, args...)}
}

// Unsupported refuses a field that cannot be honoured.
func Unsupported(param, advice string) error {
	return &Error{Status: http.StatusBadRequest, Code: "unsupported_parameter", Param: param, Message: param + " is not supported: " + advice}
}

// Explain gives an error the status by which a client knows whether to try again.
func Explain(err error) *Error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure
	}
	if errors.Is(err, context.Canceled) {
		return &Error{Status: http.StatusServiceUnavailable, Code: "cancelled", Message: "the gateway is stopping"}
	}
	cause, ok := errors.AsType[*proto.Error](err)
	if !ok {
		return &Error{Status: http.StatusInternalServerError, Code: "internal_error", Message: err.Error()}
	}
	failure := &Error{Status: http.StatusBadGateway, Code: strings.ToLower(cause.Code.String()), Message: cause.Message}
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
	return failure
}

// NoSuchModel refuses a model's name, and lists those that the swarm has for that purpose.
func NoSuchModel(name, purpose string, known []string) error {
	const maxListed = 20
	message := fmt.Sprintf("the swarm has no model %.80q for %s; it has %.80q", name, purpose, known[:min(len(known), maxListed)])
	return &Error{Status: http.StatusNotFound, Code: "model_not_found", Param: "model", Message: message}
}
