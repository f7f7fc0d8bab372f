package body

import (
	"encoding/json"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

// Value is a field or a list's item. One that is absent or null reads as the zero value of any type.
type Value struct {
	json     gjson.Result
	document *document
	// The value's path is put together from these only if it is needed.
	parent, key string
}

// Path says where the value is in the request, as in "messages[2].content".
func (v Value) Path() string {
	if v.parent == "" || strings.HasPrefix(v.key, "[") {
		return v.parent + v.key
	}
	return v.parent + "." + v.key
}

// Key is the name of the field that holds the value.
func (v Value) Key() string { return strings.Clone(v.key) }

// Fail refuses the request, unless it already has a fault.
func (v Value) Fail(err error) {
	if v.document.fault == nil {
		v.document.fault = err
	}
}

// Invalid refuses the request because of this value. The text follows the value's path.
func (v Value) Invalid(format string, args ...any) { v.Fail(reply.Invalid(v.Path(), format, args...)) }

// Unsupported refuses the request because this value cannot be honoured.
func (v Value) Unsupported(advice string) { v.Fail(reply.Unsupported(v.Path(), advice)) }

// Refuse is Unsupported if the value asks for anything.
func (v Value) Refuse(advice string) {
	if v.Asks() {
		v.Unsupported(advice)
	}
}

// LeaveOut reports that the request is served without this value. kind, if set, says what the value is.
func (v Value) LeaveOut(kind string) {
	var name strings.Builder
	for step := range strings.SplitSeq(v.Path(), ".") {
		field, _, _ := strings.Cut(step, "[")
		name.WriteString(field + ".")
	}
	v.document.record.LeaveOut(strings.TrimSuffix(name.String()+kind, "."))
}

// Given is false of a value that is absent or null.
func (v Value) Given() bool { return v.json.Type != gjson.Null }

// IsEmpty is true of a value that is absent, null, or an empty list or object.
func (v Value) IsEmpty() bool {
	return !v.Given() || v.json.Type == gjson.JSON && len(strings.TrimSpace(v.json.Raw[1:])) == 1
}

// Asks is false of what clients send for a feature that they do not want: an empty value, false, 0 or "".
func (v Value) Asks() bool {
	return !v.IsEmpty() && v.json.Raw != "false" && v.json.Raw != "0" && v.json.Raw != `""`
}

// IsString is true of a JSON string.
func (v Value) IsString() bool { return v.json.Type == gjson.String }

// IsObject is true of a JSON object.
func (v Value) IsObject() bool { return v.json.IsObject() }

func (v Value) expect(holds bool, description string) bool {
	if !holds && v.Given() {
		v.Invalid("must be %s", description)
	}
	return holds
}

// Peek is Text without a copy. What it returns keeps the whole body in memory.
func (v Value) Peek() string {
	v.expect(v.IsString(), "a string")
	return v.json.Str
}

// Text reads a string.
func (v Value) Text() string { return strings.Clone(v.Peek()) }

// Required is Text for a string that must not be empty.
func (v Value) Required() string {
	text := v.Text()
	if text == "" {
		v.Invalid("is missing")
	}
	return text
}

// OneOf reads a string that must be among the choices. Make "" one of them if it may be absent.
func (v Value) OneOf(choices ...string) string {
	index := slices.Index(choices, v.Peek())
	if index < 0 {
		v.Invalid("must be one of %q", slices.DeleteFunc(choices, func(choice string) bool { return choice == "" }))
		return ""
	}
	return choices[index]
}

// Bool reads true or false.
func (v Value) Bool() bool {
	return v.expect(v.json.IsBool(), "true or false") && v.json.Type == gjson.True
}

// Float reads a number.
func (v Value) Float() float64 {
	if !v.expect(v.json.Type == gjson.Number && !math.IsInf(v.json.Num, 0), "a number") {
		return 0
	}
	return v.json.Num
}

// Int32 reads a whole number, which may be written as 40.0.
func (v Value) Int32() int32 {
	number := v.Float()
	v.expect(number == float64(int32(number)), "a whole number of at most 32 bits")
	return int32(number)
}

// Int64 is Int32 for a larger number.
func (v Value) Int64() int64 {
	number, err := strconv.ParseInt(v.json.Raw, 10, 64)
	if err != nil {
		number = int64(v.Float())
		v.expect(float64(number) == v.Float(), "a whole number of at most 64 bits")
	}
	return number
}

// JSON returns the value as the client wrote it, or nil if it is absent or null.
func (v Value) JSON() json.RawMessage {
	if !v.Given() {
		return nil
	}
	return json.RawMessage(v.json.Raw)
}

// Items reads a list of at most limit items. It stops at the request's first fault.
func (v Value) Items(limit int) iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if !v.expect(v.json.IsArray(), "a list") {
			return
		}
		path, index := v.Path(), -1
		v.json.ForEach(func(_, item gjson.Result) bool {
			index++
			if index == limit {
				v.Invalid("has more than %d items", limit)
			}
			return v.document.fault == nil && yield(Value{item, v.document, path, "[" + strconv.Itoa(index) + "]"})
		})
	}
}

// Objects is Items for a list of objects.
func (v Value) Objects(limit int) iter.Seq[*Object] {
	return func(yield func(*Object) bool) {
		for item := range v.Items(limit) {
			object := item.open()
			more := yield(object)
			object.close()
			if !more {
				return
			}
		}
	}
}

// Texts reads a string, or a list of them.
func (v Value) Texts(limit int) (texts []string) {
	if v.IsString() {
		return []string{v.Text()}
	}
	for item := range v.Items(limit) {
		texts = append(texts, item.Text())
	}
	return texts
}
