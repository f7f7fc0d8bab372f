// Package body reads the JSON of requests, with errors that name the field at fault.
package body

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

// Read decodes a request's JSON, and refuses a field that into does not have.
func Read(r *http.Request, into any) error {
	body, err := io.ReadAll(transform.NewReader(r.Body, unicode.BOMOverride(transform.Nop)))
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return reply.TooLarge(tooLarge.Limit)
	} else if refusal, ok := errors.AsType[*reply.Error](err); ok {
		return refusal
	} else if err != nil {
		return malformed("it did not arrive whole")
	}
	if !utf8.Valid(body) {
		return malformed("it is not UTF-8")
	}
	return Decode(body, "", into)
}

func malformed(cause string) error {
	return &reply.Error{Status: http.StatusBadRequest, Code: "invalid_json", Message: "the body must be one JSON object: " + cause}
}

// Decode is json.Unmarshal that refuses unknown fields. path says where text is in the request.
func Decode(text []byte, path string, into any) error {
	decoder := newDecoder(text)
	if err := decoder.Decode(into); err != nil {
		return locate(err, path)
	}
	if len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
		return malformed("more follows it")
	}
	return nil
}

func newDecoder(text []byte) *json.Decoder {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder
}

// locate names the field that a decoder's error is about.
func locate(err error, path string) error {
	within := func(field string) string { return strings.Trim(fmt.Sprintf("%s.%.80s", path, field), ".") }
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if param := within(wrong.Field); param != "" {
			return reply.Invalid(param, "must be %s", describeType(wrong.Type))
		}
		return malformed("it is a JSON " + wrong.Value)
	}
	if quoted, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok { // That error has no type.
		field, _ := strconv.Unquote(quoted)
		return reply.Unsupported(within(field), "leave it out")
	}
	return malformed(err.Error())
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int32, reflect.Int64:
		return fmt.Sprintf("a whole number of at most %d bits", t.Bits())
	case reflect.Float64:
		return "a number"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list"
	default:
		return "an object"
	}
}

// Each decodes a list an item at a time, so that a long one is refused before it takes memory.
func Each[T any](list json.RawMessage, path string, limit int, take func(path string, item T) error) error {
	if IsEmpty(list) {
		return nil
	}
	decoder := newDecoder(list)
	if opening, _ := decoder.Token(); opening != json.Delim('[') {
		return reply.Invalid(path, "must be a list")
	}
	for i := 0; decoder.More(); i++ {
		if i == limit {
			return reply.Invalid(path, "has more than %d items", limit)
		}
		var item T
		itemPath := path + "[" + strconv.Itoa(i) + "]"
		if err := decoder.Decode(&item); err != nil {
			return locate(err, itemPath)
		}
		if err := take(itemPath, item); err != nil {
			return err
		}
	}
	return nil
}

// OneOrMore reads a string, or a list of them.
func OneOrMore(value json.RawMessage, path string, limit int) (texts []string, err error) {
	if IsString(value) {
		return []string{Unquote(value)}, nil
	}
	err = Each(value, path, limit, func(_ string, text string) error {
		texts = append(texts, text)
		return nil
	})
	return texts, err
}

// IsString is true of a JSON string.
func IsString(value json.RawMessage) bool { return bytes.HasPrefix(value, []byte(`"`)) }

// Unquote reads a string that a decoder has checked.
func Unquote(value json.RawMessage) (text string) {
	_ = json.Unmarshal(value, &text)
	return text
}

// IsEmpty is true of a field that is absent, null, or an empty list or object.
func IsEmpty(value json.RawMessage) bool {
	if bytes.HasPrefix(value, []byte("[")) || bytes.HasPrefix(value, []byte("{")) {
		return len(bytes.TrimSpace(value[1:])) == 1
	}
	return len(value) == 0 || string(value) == "null"
}

// Nothing stands for a field that the gateway cannot honour, and that clients send empty when they do not want it.
type Nothing struct{ asked bool }

func (n *Nothing) UnmarshalJSON(value []byte) error {
	n.asked = !IsEmpty(value) && string(value) != "false" && string(value) != "0" && string(value) != `""`
	return nil
}

// RefuseAsked refuses the first of the struct's nothing fields that was asked for.
func RefuseAsked(path string, fields any) error {
	for field, value := range reflect.ValueOf(fields).Fields() {
		if n, ok := reflect.TypeAssert[Nothing](value); ok && n.asked {
			return reply.Unsupported(strings.TrimPrefix(path+"."+field.Tag.Get("json"), "."), "leave it out")
		}
	}
	return nil
}
