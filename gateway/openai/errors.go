package openai

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/gateway/vectors"
	"github.com/fhsnode/fhsnode/proto"
)

func invalid(param, format string, args ...any) error {
	return &reply.Error{Status: http.StatusBadRequest, Code: "invalid_value", Param: param, Message: param + " " + fmt.Sprintf(format, args...)}
}

func unsupported(param, advice string) error {
	return &reply.Error{Status: http.StatusBadRequest, Code: "unsupported_parameter", Param: param, Message: param + " is not supported: " + advice}
}

// explain gives an error the status by which a client knows whether to try again.
func explain(err error) *reply.Error {
	if failure, ok := errors.AsType[*reply.Error](err); ok {
		return failure
	}
	if errors.Is(err, vectors.ErrNoSpace) {
		// Clients try again after a 409 or a 5xx, and only the operator can mend this.
		return &reply.Error{Status: http.StatusUnprocessableEntity, Code: "vector_space_mismatch", Param: "model", Message: err.Error()}
	}
	if errors.Is(err, context.Canceled) {
		return &reply.Error{Status: http.StatusServiceUnavailable, Code: "cancelled", Message: "the gateway is stopping"}
	}
	cause, ok := errors.AsType[*proto.Error](err)
	if !ok {
		return &reply.Error{Status: http.StatusInternalServerError, Code: "internal_error", Message: err.Error()}
	}
	failure := &reply.Error{Status: http.StatusBadGateway, Code: strings.ToLower(cause.Code.String()), Message: cause.Message}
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
