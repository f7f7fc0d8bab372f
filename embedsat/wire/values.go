package wire

import (
	"math"

	"github.com/fhsnode/fhsnode/proto"
)

func invalid(format string, args ...any) error {
	return proto.Errorf(proto.InvalidArguments, format, args...)
}

func text(name, value string) *proto.Field { return proto.NewField(name, proto.String(value)) }

func number(name string, value int) *proto.Field {
	return proto.NewField(name, proto.Int(int64(value)))
}

// present is false for a missing field and for JSON's null.
func present(v *proto.DynamicValue) bool { return v.GetKind() != nil }

func property(name, kind, description string) *proto.Property {
	return &proto.Property{Key: &name, Value: &proto.ToolInputSchema{Type: kind, Description: description}}
}

// optionalText reads a string, which is empty if the field is missing.
func optionalText(v *proto.DynamicValue) (string, bool) {
	_, ok := v.GetKind().(*proto.DynamicValue_StringValue)
	return v.GetStringValue(), ok || !present(v)
}

// asNumber reads a number in either of the forms that FHS has for one.
func asNumber(v *proto.DynamicValue) (float64, bool) {
	switch kind := v.GetKind().(type) {
	case *proto.DynamicValue_IntegerValue:
		return float64(kind.IntegerValue), true
	case *proto.DynamicValue_NumberValue:
		return kind.NumberValue, !math.IsNaN(kind.NumberValue) && !math.IsInf(kind.NumberValue, 0)
	}
	return 0, false
}

// asCount reads a whole number that fits an int32 and is not negative. JavaScript may send it as a double.
func asCount(v *proto.DynamicValue) (int, bool) {
	n, ok := asNumber(v)
	if !ok || n < 0 || n > math.MaxInt32 || n != math.Trunc(n) {
		return 0, false
	}
	return int(n), true
}
