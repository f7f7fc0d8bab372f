package proto

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	pb "google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A TypeScript peer checks a signature over its own encoding of what it decoded, and drops a
// mismatch in silence. This file keeps us from sending anything that would not survive that.

const byteOrderMark = "\ufeff"

var errTooDeep = Errorf(InvalidArguments, "a value is nested more than %d levels deep", MaxValueDepth)

// CheckText refuses a string that FHS cannot carry.
func CheckText(text string) error {
	switch {
	case strings.HasPrefix(text, byteOrderMark):
		return Errorf(InvalidArguments, "FHS cannot carry a string that starts with a byte order mark (U+FEFF)")
	case !utf8.ValidString(text):
		return Errorf(InvalidArguments, "FHS cannot carry a string that is not valid UTF-8")
	}
	return nil
}

// CleanText returns the nearest string to text that FHS can carry.
func CleanText(text string) string {
	return strings.TrimLeft(strings.ToValidUTF8(text, "\ufffd"), byteOrderMark)
}

// Check reports whether FHS can carry message, and puts its map entries in wire order.
func Check(message pb.Message) error { return canonicalize(message.ProtoReflect()) }

func marshal(message pb.Message) ([]byte, error) {
	if err := Check(message); err != nil {
		return nil, err
	}
	return pb.Marshal(message)
}

func canonicalize(message protoreflect.Message) (err error) {
	switch typed := message.Interface().(type) {
	case *DynamicValue:
		return typed.canonicalize(0)
	case *ToolInputSchema:
		return typed.canonicalize(0)
	}
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if !field.IsList() {
			err = canonicalizeField(field, value)
			return err == nil
		}
		for i, list := 0, value.List(); i < list.Len() && err == nil; i++ {
			err = canonicalizeField(field, list.Get(i))
		}
		return err == nil
	})
	return err
}

func canonicalizeField(field protoreflect.FieldDescriptor, value protoreflect.Value) error {
	switch field.Kind() {
	case protoreflect.StringKind:
		return CheckText(value.String())
	case protoreflect.MessageKind:
		return canonicalize(value.Message())
	default:
		return nil
	}
}

// canonicalize walks a value by hand: reflection is too slow for a batch of token lists.
func (v *DynamicValue) canonicalize(depth int) error {
	if depth > MaxValueDepth {
		return errTooDeep
	}
	switch kind := v.GetKind().(type) {
	case *DynamicValue_StringValue:
		return CheckText(kind.StringValue)
	case *DynamicValue_ArtifactRef:
		return Check(kind.ArtifactRef)
	case *DynamicValue_ObjectValue:
		return canonicalizeMap[*DynamicValue](kind.ObjectValue.GetFields(), depth)
	case *DynamicValue_ListValue:
		for _, item := range kind.ListValue.GetValues() {
			if err := item.canonicalize(depth + 1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *ToolInputSchema) canonicalize(depth int) error {
	if depth > MaxValueDepth {
		return errTooDeep
	}
	for _, text := range slices.Concat([]string{s.GetType(), s.GetDescription()}, s.GetRequired(), s.GetEnumValues()) {
		if err := CheckText(text); err != nil {
			return err
		}
	}
	return canonicalizeMap[*ToolInputSchema](s.GetProperties(), depth)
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

func canonicalizeMap[V interface{ canonicalize(depth int) error }, E mapEntry[V]](entries []E, depth int) error {
	seen := make(map[string]bool)
	for _, entry := range entries {
		entry.fill()
		key := entry.GetKey()
		switch {
		case key == "__proto__":
			return Errorf(InvalidArguments, `FHS cannot carry the key "__proto__"`)
		case seen[key]:
			return Errorf(InvalidArguments, "the key %.80q appears twice in one object", key)
		}
		seen[key] = true
		if err := cmp.Or(CheckText(key), entry.GetValue().canonicalize(depth+1)); err != nil {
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
