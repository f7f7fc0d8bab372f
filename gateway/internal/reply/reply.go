// Package reply writes JSON replies, and errors in the shape that OpenAI's clients read.
package reply

import (
	"encoding/json"
	"fmt"
	"net/http"
)

// HeaderProvider names each provider that worked on a reply.
const HeaderProvider = "X-FHS-Provider"

// Error is a refused or failed request.
type Error struct {
	Status        int
	Code, Message string
	// Param is the request's field that is at fault, if one is.
	Param string
}

func (e *Error) Error() string { return e.Message }

// MarshalJSON gives the whole body of the reply.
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

// TooLarge refuses a body of more than limit bytes.
func TooLarge(limit int64) *Error {
	return &Error{Status: http.StatusRequestEntityTooLarge, Code: "request_too_large", Message: fmt.Sprintf("the request is larger than %d MiB", limit>>20)}
}

// Fail answers with an error.
func Fail(w http.ResponseWriter, failure *Error) {
	if failure.Status == http.StatusTooManyRequests || failure.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	JSON(w, failure.Status, failure)
}

// JSON answers with a value.
func JSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // It fails only if the client has left.
}
