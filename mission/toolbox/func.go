package toolbox

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/google/jsonschema-go/jsonschema"
	exactjson "github.com/segmentio/encoding/json"

	"github.com/fhsnode/fhsnode/proto"
)

// NewTool makes a tool of a function, and infers its schema from the struct In. A field is required unless
// its json tag has omitempty or omitzero, and a jsonschema tag describes it. Set Schema for other rules.
func NewTool[In, Out any](name, description string, function func(context.Context, In) (Out, error)) Tool {
	tool := Tool{Name: name, Description: description, Call: Func(function)}
	inferred, err := jsonschema.For[In](&jsonschema.ForOptions{
		TypeSchemas: map[reflect.Type]*jsonschema.Schema{reflect.TypeFor[[]byte](): {Type: "string", ContentEncoding: "base64"}},
	})
	if err != nil {
		tool.schemaErr = err
		return tool
	}
	text, err := json.Marshal(inferred)
	tool.Schema, tool.schemaErr = string(text), err
	return tool
}

// Func adapts a typed function for [Tool.Call]. Arguments and result convert as JSON does, except that keys
// must match in case, so give In's fields json tags.
func Func[In, Out any](function func(context.Context, In) (Out, error)) func(context.Context, *proto.DynamicValue) (*proto.DynamicValue, error) {
	return func(ctx context.Context, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
		var in In
		if err := decode(arguments, &in); err != nil {
			return nil, invalidArguments(err)
		}
		out, err := function(ctx, in)
		if err != nil {
			return nil, err
		}
		text, err := json.Marshal(out)
		if err != nil {
			return nil, fmt.Errorf("a tool's result, a %T, cannot be written as JSON", out) // The cause could quote it.
		}
		result, err := proto.ValueFromJSON(text)
		if err != nil {
			return nil, proto.Errorf(proto.InternalError, "the result cannot be sent: %s", proto.AsError(err).Message)
		}
		return result, nil
	}
}

// decode matches keys exactly. With encoding/json, "COUNT" would fill the field whose limits the schema
// sets for "count".
func decode(value *proto.DynamicValue, into any) error {
	_, err := exactjson.Parse(value.JSON(), into, exactjson.DontMatchCaseInsensitiveStructFields|exactjson.DontCopyString)
	return err
}
