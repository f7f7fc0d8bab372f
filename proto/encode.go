package proto

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	pb "google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A TypeScript peer checks a signature over its own encoding of what it decoded, and drops a
// mismatch in silence. This file keeps us from sending it anything that would not survive that.

// JavaScript's decoder removes a byte order mark from the start of each string.
const byteOrderMark = "\ufeff"

var (
	errTooDeep       = Errorf(InvalidArguments, "a value is nested more than %d levels deep", MaxValueDepth)
	errByteOrderMark = Errorf(InvalidArguments, "a string starts with a byte order mark")
	errProtoKey      = Errorf(UnsupportedCapability, `the key "__proto__" can be sent only to an fhsnode peer`)
)

// CheckText refuses a string that FHS cannot carry.
func CheckText(text string) error {
	if !utf8.ValidString(text) {
		return Errorf(InvalidArguments, "FHS cannot carry a string that is not valid UTF-8")
	}
	return nil
}

// CleanText returns the nearest string to text that FHS can carry.
func CleanText(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

// Check reports whether FHS can carry message, and puts its map entries in wire order.
func Check(message pb.Message) error { return checker{}.message(message.ProtoReflect()) }

// forJavaScript is Check for a peer that may run JavaScript. If a string starts with a byte order
// mark, it returns a copy of the message without the mark, which is what that peer would read.
func forJavaScript[M pb.Message](message M) (M, error) {
	strict := checker{javaScript: true}
	err := strict.message(message.ProtoReflect())
	if !errors.Is(err, errByteOrderMark) {
		return message, err
	}
	message = pb.CloneOf(message)
	_ = protorange.Range(message.ProtoReflect(), trimMark) // trimMark never fails.
	return message, strict.message(message.ProtoReflect())
}

func trimMark(path protopath.Values) error {
	last := path.Index(-1)
	text, isText := last.Value.Interface().(string)
	if !isText || !strings.HasPrefix(text, byteOrderMark) {
		return nil
	}
	parent, trimmed := path.Index(-2).Value, protoreflect.ValueOfString(strings.TrimLeft(text, byteOrderMark))
	if last.Step.Kind() == protopath.ListIndexStep {
		parent.List().Set(last.Step.ListIndex(), trimmed)
	} else {
		parent.Message().Set(last.Step.FieldDescriptor(), trimmed)
	}
	return nil
}

// checker walks a message, refuses what the peer could not read, and sorts map entries.
type checker struct{ javaScript bool }

func (c checker) text(text string) error {
	if c.javaScript && strings.HasPrefix(text, byteOrderMark) {
		return errByteOrderMark
	}
	return CheckText(text)
}

func (c checker) message(message protoreflect.Message) (err error) {
	switch typed := message.Interface().(type) {
	case *DynamicValue:
		return typed.check(c, 0)
	case *ToolInputSchema:
		return typed.check(c, 0)
	}
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if !field.IsList() {
			err = c.field(field, value)
			return err == nil
		}
		for i, list := 0, value.List(); i < list.Len() && err == nil; i++ {
			err = c.field(field, list.Get(i))
		}
		return err == nil
	})
	return err
}

func (c checker) field(field protoreflect.FieldDescriptor, value protoreflect.Value) error {
	switch field.Kind() {
	case protoreflect.StringKind:
		return c.text(value.String())
	case protoreflect.MessageKind:
		return c.message(value.Message())
	default:
		return nil
	}
}

// check walks a value by hand, because reflection is too slow for a batch of token lists.
func (v *DynamicValue) check(c checker, depth int) error {
	if depth > MaxValueDepth {
		return errTooDeep
	}
	switch kind := v.GetKind().(type) {
	case *DynamicValue_StringValue:
		return c.text(kind.StringValue)
	case *DynamicValue_ArtifactRef:
		return c.message(kind.ArtifactRef.ProtoReflect())
	case *DynamicValue_ObjectValue:
		return checkMap[*DynamicValue](c, kind.ObjectValue.GetFields(), depth)
	case *DynamicValue_ListValue:
		for _, item := range kind.ListValue.GetValues() {
			if err := item.check(c, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *ToolInputSchema) check(c checker, depth int) error {
	if depth > MaxValueDepth {
		return errTooDeep
	}
	for _, text := range slices.Concat([]string{s.GetType(), s.GetDescription()}, s.GetRequired(), s.GetEnumValues()) {
		if err := c.text(text); err != nil {
			return err
		}
	}
	return checkMap[*ToolInputSchema](c, s.GetProperties(), depth)
}

type keyed interface{ GetKey() string }

type mapEntry[V any] interface {
	keyed
	GetValue() V
	fill()
}

// A JavaScript map entry always has both its key and its value.
func (f *Field) fill() {
	if f.Key == nil {
		f.Key = new(string)
	}
	if f.Value == nil {
		f.Value = Null()
	}
}

func (p *Property) fill() {
	if p.Key == nil {
		p.Key = new(string)
	}
	if p.Value == nil {
		p.Value = &ToolInputSchema{}
	}
}

func checkMap[V interface{ check(checker, int) error }, E mapEntry[V]](c checker, entries []E, depth int) error {
	seen := make(map[string]bool)
	for _, entry := range entries {
		entry.fill()
		key := entry.GetKey()
		switch {
		case key == "__proto__" && c.javaScript:
			return errProtoKey
		case seen[key]:
			return Errorf(InvalidArguments, "the key %.80q appears twice in one object", key)
		}
		seen[key] = true
		if err := cmp.Or(c.text(key), entry.GetValue().check(c, depth+1)); err != nil {
			return err
		}
	}
	sortAsJavaScript(entries)
	return nil
}

// sortAsJavaScript puts array indexes first, in numeric order, and leaves other keys as they are.
// Entries that are in order are not written to, so they can be shared between missions.
func sortAsJavaScript[E keyed](entries []E) {
	order := func(a, b E) int { return cmp.Compare(arrayIndex(a.GetKey()), arrayIndex(b.GetKey())) }
	if !slices.IsSortedFunc(entries, order) {
		slices.SortStableFunc(entries, order)
	}
}

func arrayIndex(key string) uint64 {
	const none = math.MaxUint32
	if key == "" || key[0] > '9' || (key[0] == '0' && key != "0") {
		return none
	}
	index, err := strconv.ParseUint(key, 10, 32)
	if err != nil {
		return none
	}
	return index
}
