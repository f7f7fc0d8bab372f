package proto

import "slices"

// Null is the value with no kind. FHS has no null; this is what stands for JSON's.
func Null() *DynamicValue { return &DynamicValue{} }

// Bool makes a boolean value.
func Bool(b bool) *DynamicValue { return &DynamicValue{Kind: &DynamicValue_BooleanValue{b}} }

// Int makes an integer value.
func Int(n int64) *DynamicValue { return &DynamicValue{Kind: &DynamicValue_IntegerValue{n}} }

// Float makes a number value.
func Float(f float64) *DynamicValue { return &DynamicValue{Kind: &DynamicValue_NumberValue{f}} }

// String makes a string value.
func String(s string) *DynamicValue { return &DynamicValue{Kind: &DynamicValue_StringValue{s}} }

// Bytes makes a bytes value.
func Bytes(b []byte) *DynamicValue { return &DynamicValue{Kind: &DynamicValue_BytesValue{b}} }

// List makes a list value.
func List(values ...*DynamicValue) *DynamicValue {
	return &DynamicValue{Kind: &DynamicValue_ListValue{&DynamicList{Values: values}}}
}

// Object makes an object value. Its fields keep their order, as they would in JavaScript.
func Object(fields ...*Field) *DynamicValue {
	sortAsJavaScript(fields)
	return &DynamicValue{Kind: &DynamicValue_ObjectValue{&DynamicObject{Fields: fields}}}
}

// NewField makes one field of an Object.
func NewField(key string, value *DynamicValue) *Field { return &Field{Key: &key, Value: value} }

// Get returns a field of an object, and nil if v is not an object or has no such field.
func (v *DynamicValue) Get(key string) *DynamicValue {
	// Of repeated keys the last counts, as in any protobuf map.
	for _, field := range slices.Backward(v.GetObjectValue().GetFields()) {
		if field.GetKey() == key {
			return field.GetValue()
		}
	}
	return nil
}
