package toolbox

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/fhsnode/fhsnode/internal/schemacheck"
	"github.com/fhsnode/fhsnode/proto"
)

func checkArguments(schema *schemacheck.Checker, arguments *proto.DynamicValue) error {
	if arguments.GetObjectValue() == nil {
		return errors.New("they must be an object")
	}
	instance, err := instanceOf(arguments)
	if err != nil {
		return err
	}
	return schema.Check(instance)
}

// instanceOf gives the validator what the value's JSON would, with whole numbers exact. It refuses what
// the validator and the tool could read differently.
func instanceOf(value *proto.DynamicValue) (instance any, err error) {
	switch kind := value.GetKind().(type) {
	case *proto.DynamicValue_BooleanValue:
		return kind.BooleanValue, nil
	case *proto.DynamicValue_IntegerValue:
		return kind.IntegerValue, nil
	case *proto.DynamicValue_NumberValue:
		if math.IsNaN(kind.NumberValue) || math.IsInf(kind.NumberValue, 0) {
			return nil, errors.New("a number is not finite")
		}
		return kind.NumberValue, nil
	case *proto.DynamicValue_StringValue:
		return kind.StringValue, nil
	case *proto.DynamicValue_BytesValue:
		return base64.StdEncoding.EncodeToString(kind.BytesValue), nil
	case *proto.DynamicValue_ListValue:
		items := make([]any, len(kind.ListValue.GetValues()))
		for i, item := range kind.ListValue.GetValues() {
			items[i], err = instanceOf(item)
			if err != nil {
				return nil, err
			}
		}
		return items, nil
	case *proto.DynamicValue_ObjectValue:
		fields := make(map[string]any, len(kind.ObjectValue.GetFields()))
		for _, field := range kind.ObjectValue.GetFields() {
			if _, repeated := fields[field.GetKey()]; repeated {
				return nil, fmt.Errorf("the key %.80q comes twice", field.GetKey())
			}
			fields[field.GetKey()], err = instanceOf(field.GetValue())
			if err != nil {
				return nil, err
			}
		}
		return fields, nil
	}
	err = decode(value, &instance)
	return instance, err
}

// invalidArguments keeps both ends of the cause: the place comes first and the rule last, with the value between.
func invalidArguments(cause error) error {
	const end = 200
	text := strings.TrimPrefix(cause.Error(), "validating root: ")
	if len(text) > 2*end {
		text = strings.ToValidUTF8(text[:end]+" … "+text[len(text)-end:], "")
	}
	return proto.Errorf(proto.InvalidArguments, "the arguments do not fit the tool: %s", text)
}
