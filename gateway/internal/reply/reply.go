// Package reply writes replies and errors, and keeps the record of each request for the log.
package reply

import (
	"encoding/json"
	"net/http"
)

// HeaderProvider names each provider that worked on a reply.
const HeaderProvider = "X-FHS-Provider"

// Handler serves a route. It returns an error only if it has written nothing.
type Handler func(http.ResponseWriter, *http.Request) error

// Fail answers with an error, in the shape that the route's clients read.
func Fail(w http.ResponseWriter, failure *Error) {
	if failure.Status == http.StatusTooManyRequests || failure.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	record := RecordOf(w)
	record.Failure = failure.Code
	if record.ErrorShape == nil {
		JSON(w, failure.Status, failure)
		return
	}
	JSON(w, failure.Status, record.ErrorShape(failure))
}

// JSON answers with a value.
func JSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // It fails only if the client has left.
}
