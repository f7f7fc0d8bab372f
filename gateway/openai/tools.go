package openai

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/google/uuid"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/internal/schemacheck"
	"github.com/fhsnode/fhsnode/proto"
)

const maxTools = 256

type toolBody struct {
	Type     string `json:"type"`
	Function struct {
		Name        string          `json:"name"`
		Description string          `json:"description"`
		Parameters  json.RawMessage `json:"parameters"`
		Strict      bool            `json:"strict"`
	} `json:"function"`
}

func (q *question) addTool(path string, given toolBody) error {
	function := given.Function
	if given.Type != "function" {
		return reply.Unsupported(path+".type", `only "function" is`)
	}
	if function.Name == "" {
		return reply.Invalid(path+".function.name", "is missing")
	}
	if body.IsEmpty(function.Parameters) {
		function.Parameters = (*proto.ToolInputSchema)(nil).JSON()
	}
	schema, err := proto.SchemaFromJSON(function.Parameters)
	if err != nil {
		return reply.Invalid(path+".function.parameters", "cannot be used: %s", proto.AsError(err).Message)
	}
	q.Tools = append(q.Tools, &proto.ToolDefinition{Name: function.Name, Description: function.Description, InputSchema: schema})
	q.Options.ToolSchemas = append(q.Options.ToolSchemas, string(function.Parameters))
	if !function.Strict {
		return nil
	}
	q.strict[function.Name], err = schemacheck.Compile(string(function.Parameters))
	if err != nil {
		return reply.Invalid(path+".function.parameters", "cannot be checked (%v): change it, or turn strict off", err)
	}
	return nil
}

// toolCalls converts an answer's calls.
func (q *question) toolCalls(calls []*proto.ToolCall) ([]toolCall, error) {
	converted := make([]toolCall, len(calls))
	for i, call := range calls {
		next := &converted[i]
		next.ID, next.Type, next.Function.Name = cmp.Or(call.GetId(), newID("call_")), "function", call.GetFunction().GetName()
		next.Function.Arguments = "{}"
		if arguments := call.GetFunction().GetArguments(); arguments.GetKind() != nil {
			next.Function.Arguments = cmp.Or(arguments.GetStringValue(), string(arguments.JSON())) // Some Stars pass their engine's text on.
		}
		if q.stream {
			next.Index = &i
		}
		schema := q.strict[next.Function.Name]
		if schema == nil {
			continue
		}
		var arguments any
		err := json.Unmarshal([]byte(next.Function.Arguments), &arguments)
		if err := cmp.Or(err, schema.Check(arguments)); err != nil {
			return nil, proto.Errorf(proto.InternalError, "the model's call of %s does not fit its strict schema: %v", next.Function.Name, err)
		}
	}
	return converted, nil
}

func newID(prefix string) string { return prefix + strings.ReplaceAll(uuid.NewString(), "-", "") }
