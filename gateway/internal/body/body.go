// Package body reads the JSON of requests.
//
// A parser takes the fields that it knows, and need not check each step: the first fault is kept, and
// becomes an error that names its field. Fields that it does not take are reported as left out.
package body

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"unicode/utf8"
	"unsafe"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

// Read gives the request's JSON object to parse, and closes the body.
func Read(w http.ResponseWriter, r *http.Request, parse func(*Object)) error {
	defer r.Body.Close()
	var buffer bytes.Buffer
	buffer.Grow(int(max(r.ContentLength, 0)) + bytes.MinRead) // The server has bounded that size, and made room for it.
	_, err := io.Copy(&buffer, transform.NewReader(r.Body, unicode.BOMOverride(transform.Nop)))
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return reply.TooLarge(tooLarge.Limit)
	} else if refusal, ok := errors.AsType[*reply.Error](err); ok {
		return refusal
	} else if err != nil {
		return malformed("it did not arrive whole")
	}

	text := buffer.Bytes()
	if !utf8.Valid(text) {
		return malformed("it is not UTF-8")
	}
	// This also bounds the nesting, which gjson does not.
	if !json.Valid(text) {
		return malformed(json.Unmarshal(text, new(struct{})).Error())
	}
	// Nothing writes to text again, and a copy of a body with images would take 30 MB.
	root := Value{json: gjson.Parse(unsafe.String(unsafe.SliceData(text), len(text))), document: &document{record: reply.RecordOf(w)}}
	if !root.json.IsObject() {
		return malformed("it is another kind of JSON value")
	}
	object := root.open()
	parse(object)
	object.close()
	return root.document.fault
}

func malformed(cause string) error {
	return &reply.Error{Status: http.StatusBadRequest, Code: "invalid_json", Message: "the body must be one JSON object: " + cause}
}

// document is what all the values of one request share.
type document struct {
	fault  error
	record *reply.Record
}
