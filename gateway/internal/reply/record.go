package reply

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/proto"
)

// HeaderLeftOut names the fields and tools that a request was served without.
const HeaderLeftOut = "X-FHS-Left-Out"

// Record is a ResponseWriter that keeps what the log says of a request. It never holds content.
type Record struct {
	http.ResponseWriter
	// ErrorShape makes the body of an error. If it is nil, errors have OpenAI's shape.
	ErrorShape func(*Error) json.RawMessage

	Status int
	// Failure is the code of the error that the request ended in, which a stream's status cannot show.
	Failure                        string
	Model                          string
	Provider                       proto.DID
	PromptTokens, CompletionTokens int
	LeftOut                        []string
}

// RecordOf returns the Record that w is. Any other writer gets one that is not kept.
func RecordOf(w http.ResponseWriter) *Record {
	if record, ok := w.(*Record); ok {
		return record
	}
	return &Record{ResponseWriter: w}
}

// WriteHeader implements http.ResponseWriter.
func (r *Record) WriteHeader(status int) {
	r.Status = cmp.Or(r.Status, status)
	r.ResponseWriter.WriteHeader(status)
}

// Unwrap lets an http.ResponseController flush.
func (r *Record) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// CreditSatellites names the Satellites that read the tokens, in the reply's header and in the record.
func (r *Record) CreditSatellites(tokens int, satellites ...proto.DID) {
	r.PromptTokens = tokens
	for _, did := range satellites {
		r.Header().Add(HeaderProvider, string(did))
		r.Provider = did
	}
}

var unfitForAName = regexp.MustCompile(`[^\w.-]`)

// LeaveOut names a field in the reply's header and in the record.
func (r *Record) LeaveOut(name string) {
	const maxNames, maxLength = 16, 64
	if len(r.LeftOut) == maxNames || slices.Contains(r.LeftOut, name) {
		return
	}
	name = unfitForAName.ReplaceAllString(strings.Clone(name[:min(len(name), maxLength)]), "_")
	if !slices.Contains(r.LeftOut, name) {
		r.LeftOut = append(r.LeftOut, name)
		r.Header().Set(HeaderLeftOut, strings.Join(r.LeftOut, ", "))
	}
}
