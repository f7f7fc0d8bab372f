package body

import (
	"iter"

	"github.com/tidwall/gjson"
)

const maxFields = 256

// Object is a JSON object whose fields a parser takes one by one.
type Object struct {
	Value
	path     string
	fields   []field
	children []*Object
}

type field struct {
	name  string
	json  gjson.Result
	taken bool
}

func (v Value) open() *Object {
	object := &Object{Value: v, path: v.Path()}
	if !v.expect(v.IsObject(), "an object") {
		return object
	}
	object.fields = make([]field, 0, 4)
	v.json.ForEach(func(name, value gjson.Result) bool {
		if len(object.fields) == maxFields {
			v.Invalid("has more than %d fields", maxFields)
			return false
		}
		object.fields = append(object.fields, field{name: name.Str, json: value})
		return true
	})
	return object
}

// close reports the fields that ask for something and were not taken.
func (o *Object) close() {
	for _, value := range o.Rest() {
		if value.Asks() {
			value.LeaveOut("")
		}
	}
	for _, child := range o.children {
		child.close()
	}
}

// Get takes a field. If the name comes twice, the later one counts.
func (o *Object) Get(name string) Value {
	value := Value{document: o.document, parent: o.path, key: name}
	for i := range o.fields {
		if field := &o.fields[i]; field.name == name {
			field.taken, value.json = true, field.json
		}
	}
	return value
}

// Object takes a field that is an object. One that is absent has no fields.
func (o *Object) Object(name string) *Object {
	child := o.Get(name).open()
	o.children = append(o.children, child)
	return child
}

// Skip takes fields that change nothing, so that they are not reported as left out.
func (o *Object) Skip(names ...string) {
	for _, name := range names {
		o.Get(name)
	}
}

// LeaveOut reports that the request is served without the whole object, which is of that kind.
func (o *Object) LeaveOut(kind string) {
	o.fields = nil
	o.Value.LeaveOut(kind)
}

// Rest shows the fields that have not been taken, and does not take them.
func (o *Object) Rest() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		for i := range o.fields {
			field := &o.fields[i]
			if !field.taken && !yield(field.name, Value{field.json, o.document, o.path, field.name}) {
				return
			}
		}
	}
}
