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

func asText(v *proto.DynamicValue) (string, bool) {
	_, ok := v.GetKind().(*proto.DynamicValue_StringValue)
	return v.GetStringValue(), ok
}

// asCount reads a whole number that fits an int32 and is not negative. JavaScript may send it as a double.
func asCount(v *proto.DynamicValue) (int, bool) {
	var n float64
	switch kind := v.GetKind().(type) {
	case *proto.DynamicValue_IntegerValue:
		n = float64(kind.IntegerValue)
	case *proto.DynamicValue_NumberValue:
		n = kind.NumberValue
	default:
		return 0, false
	}
	if n < 0 || n > math.MaxInt32 || n != math.Trunc(n) {
		return 0, false
	}
	return int(n), true
}
