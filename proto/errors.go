package proto

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// The error codes that providers and callers use.
const (
	NotIdentified         = FhsErrorCode_NOT_IDENTIFIED
	InvalidManifest       = FhsErrorCode_INVALID_MANIFEST
	InvalidSignature      = FhsErrorCode_INVALID_SIGNATURE
	UnsupportedVersion    = FhsErrorCode_UNSUPPORTED_VERSION
	UpstreamUnavailable   = FhsErrorCode_UPSTREAM_UNAVAILABLE
	UpstreamTimeout       = FhsErrorCode_UPSTREAM_TIMEOUT
	InvalidArguments      = FhsErrorCode_INVALID_ARGUMENTS
	UnsupportedCapability = FhsErrorCode_UNSUPPORTED_CAPABILITY
	Unauthorized          = FhsErrorCode_UNAUTHORIZED
	Cancelled             = FhsErrorCode_CANCELLED
	Overloaded            = FhsErrorCode_OVERLOADED
	InternalError         = FhsErrorCode_INTERNAL_ERROR
	PeerUnreachable       = FhsErrorCode_PEER_UNREACHABLE
	DHTRecordInvalid      = FhsErrorCode_DHT_RECORD_INVALID
	BidTimeout            = FhsErrorCode_BID_TIMEOUT
)

// Error is a failure with an FHS code. Its message is meant for the peer, and is never logged.
type Error struct {
	Code    FhsErrorCode
	Message string
}

// Errorf returns an *Error.
func Errorf(code FhsErrorCode, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Error gives "CODE: message", the form that chat and tool errors take on the wire.
func (e *Error) Error() string { return e.Code.String() + ": " + e.Message }

// AsError finds the *Error in err. Any other error gets a fixed message, so that its text,
// which may hold a path or a URL, never reaches a peer.
func AsError(err error) *Error {
	if typed, ok := errors.AsType[*Error](err); ok {
		return typed
	}
	switch {
	case errors.Is(err, context.Canceled):
		return &Error{Cancelled, "the mission was cancelled"}
	case errors.Is(err, context.DeadlineExceeded):
		return &Error{UpstreamTimeout, "the mission ran out of time"}
	}
	return &Error{InternalError, "the provider failed"}
}

// CodeOf returns the FHS code of err, and the unspecified code for nil.
func CodeOf(err error) FhsErrorCode {
	if err == nil {
		return FhsErrorCode_FHS_ERROR_CODE_UNSPECIFIED
	}
	return AsError(err).Code
}

// ParseError reads the text of a chat or tool error. Text with no known code is an InternalError.
func ParseError(text string) *Error {
	name, message, _ := strings.Cut(text, ": ")
	if code := FhsErrorCode_value[name]; code != 0 {
		return &Error{FhsErrorCode(code), message}
	}
	return &Error{InternalError, text}
}
