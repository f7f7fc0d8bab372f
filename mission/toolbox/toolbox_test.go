package toolbox_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/mission/toolbox"
	"github.com/fhsnode/fhsnode/proto"
)

const orderSchema = `{
	"type": "object", "required": ["item"],
	"properties": {
		"item": {"type": "string", "pattern": "^[a-z]+$"}, "count": {"type": "integer", "maximum": 10}, "id": {"type": "integer"},
		"sizes": {"type": "array", "items": {"$ref": "#/$defs/size"}}, "photo": {"type": "string"}
	},
	"$defs": {"size": {"enum": ["s", 42]}}
}`

type order struct {
	Item  string `json:"item"`
	Count int    `json:"count,omitempty"`
	ID    int64  `json:"id,omitempty"`
	Photo []byte `json:"photo,omitempty"`
}

func orderTool() toolbox.Tool {
	return toolbox.Tool{Name: "order", Schema: orderSchema, Call: toolbox.Func(func(_ context.Context, in order) (order, error) { return in, nil })}
}

func newBox(tb testing.TB, tools ...toolbox.Tool) *toolbox.Box {
	tb.Helper()
	box, err := toolbox.New(tools...)
	if err != nil {
		tb.Fatal(err)
	}
	return box
}

func value(tb testing.TB, text string) *proto.DynamicValue {
	tb.Helper()
	parsed, err := proto.ValueFromJSON([]byte(text))
	if err != nil {
		tb.Fatal(err)
	}
	return parsed
}

func TestFittingArgumentsArriveExactly(t *testing.T) {
	box := newBox(t, orderTool())
	for arguments, want := range map[string]string{
		`{"item":"tea","count":3.0,"sizes":["s",42]}`: `{"item":"tea","count":3}`,
		`{"item":"tea","id":9007199254740993}`:        `{"item":"tea","id":9007199254740993}`,
		`{"item":"tea","photo":"AAEC"}`:               `{"item":"tea","photo":"AAEC"}`,
		`{"item":"tea","COUNT":1000,"Item":"X"}`:      `{"item":"tea"}`,
	} {
		if got, err := box.CallTool(t.Context(), "order", value(t, arguments)); err != nil || string(got.JSON()) != want {
			t.Errorf("%s gave %s, %v; want %s", arguments, got.JSON(), err, want)
		}
	}
}

func TestUnfitArgumentsNeverReachTheFunction(t *testing.T) {
	tool := orderTool()
	tool.Call = func(context.Context, *proto.DynamicValue) (*proto.DynamicValue, error) {
		return nil, errors.New("it ran")
	}
	box := newBox(t, tool)
	item := proto.NewField("item", proto.String("tea"))
	for saying, arguments := range map[string]*proto.DynamicValue{
		"required":   nil,
		"an object":  value(t, `["tea"]`),
		"maximum":    value(t, `{"item":"tea","count":11}`),
		"integer":    value(t, `{"item":"tea","count":1.5}`),
		"enum":       value(t, `{"item":"tea","sizes":["xl"]}`),
		"null":       value(t, `{"item":null}`),
		"^[a-z]+$":   value(t, `{"item":"`+strings.Repeat("É", 1<<20)+`"}`),
		"twice":      proto.Object(item, item),
		"not finite": proto.Object(item, proto.NewField("count", proto.Float(math.NaN()))),
	} {
		_, err := box.CallTool(t.Context(), "order", arguments)
		if proto.CodeOf(err) != proto.InvalidArguments || !strings.Contains(err.Error(), saying) || len(err.Error()) > 600 {
			t.Errorf("got %.700v, want a short INVALID_ARGUMENTS that says %q", err, saying)
		}
	}
	if _, err := box.CallTool(t.Context(), "other", nil); proto.CodeOf(err) != proto.UnsupportedCapability {
		t.Errorf("an unknown tool gave %v", err)
	}
}

func TestRefOpensNoFileOrURL(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the $ref was fetched") }))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "schema.json")
	if err := os.WriteFile(file, []byte(`{"type":"object"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, ref := range []string{server.URL + "/schema.json", "file://" + filepath.ToSlash(file)} {
		tool := orderTool()
		tool.Schema = fmt.Sprintf(`{"$ref": %q}`, ref)
		if _, err := toolbox.New(tool); err == nil || !strings.Contains(err.Error(), "only within the schema") {
			t.Errorf("a $ref to %s gave %v", ref, err)
		}
	}
}

func TestASchemaMayRecurOnlyIntoTheArguments(t *testing.T) {
	for schema, usable := range map[string]bool{
		`{"properties": {"next": {"$ref": "#"}}}`:                                                   true,
		`{"properties": {"a/b": {"anyOf": [true]}, "next": {"$ref": "#/properties/a~1b/anyOf/0"}}}`: true,
		`{"$ref": "#"}`: false,
		`{"properties": {"next": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"not": {"allOf": [{"$ref": "#/$defs/a"}]}}}}`: false,
		`{"$anchor": "a", "$ref": "#a"}`:               false,
		`{"$dynamicAnchor": "a", "$dynamicRef": "#a"}`: false,
	} {
		tool := orderTool()
		tool.Schema = schema
		if _, err := toolbox.New(tool); (err == nil) != usable {
			t.Errorf("%s gave %v", schema, err)
		}
	}
}

func TestArgumentsThatWouldTakeTooLongToCheckAreRefused(t *testing.T) {
	nested := func(depth int, open, core, end string) string {
		return strings.Repeat(open, depth) + core + strings.Repeat(end, depth)
	}
	const list, field = `{"items": {"$ref": "#/$defs/a"}}`, `{"additionalProperties": {"$ref": "#/$defs/a"}}`
	const anyJSON = `{"anyOf": [{"type": "string"}, {"type": "number"}, {"type": "null"}, {"type": "array", "items": {"$ref": "#/$defs/a"}}]}`
	long := `"` + strings.Repeat("a", 3<<20) + `"`
	for name, c := range map[string]struct {
		schema, argument string
		fits             bool
	}{
		"anyOf, shallow":       {`{"anyOf": [` + list + `,` + list + `]}`, nested(8, "[", "", "]"), true},
		"anyOf":                {`{"anyOf": [` + list + `,` + list + `,` + list + `]}`, nested(22, "[", "", "]"), false},
		"oneOf":                {`{"oneOf": [` + field + `,` + field + `,` + field + `]}`, nested(22, `{"a":`, "1", "}"), false},
		"items and contains":   {`{"items": {"$ref": "#/$defs/a"}, "contains": {"$ref": "#/$defs/a"}}`, nested(22, "[", "1", "]"), false},
		"one branch at a time": {anyJSON, nested(22, "[", "1", "]"), true},
		"a long list":          {anyJSON, "[" + strings.Repeat("1,", 50_000) + "1]", true},
		"a long text":          {anyJSON, long, true},
		"quoted at each level": {anyJSON, nested(22, "[", long, "]"), false},
	} {
		box := newBox(t, toolbox.Tool{
			Name: "tool", Schema: `{"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": ` + c.schema + `}}`,
			Call: func(context.Context, *proto.DynamicValue) (*proto.DynamicValue, error) { return proto.Null(), nil },
		})
		_, err := box.CallTool(t.Context(), "tool", value(t, `{"a":`+c.argument+`}`))
		if c.fits != (err == nil) || err != nil && !strings.Contains(err.Error(), "too deeply nested to check") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzAnAcceptedSchemaCannotLoop(f *testing.F) {
	for _, seed := range []string{orderSchema, `{"if":{"$ref":"#/if"}}`, `{"properties":{"a":{"$ref":"#"}}}`, `{"$id":"x:a","$ref":"#/$defs/a","$defs":{"a":{"$id":"x:b","$ref":"#"}}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, schema string) {
		tool := orderTool()
		tool.Schema = schema
		if box, err := toolbox.New(tool); err == nil {
			if _, err := box.CallTool(t.Context(), "order", value(t, `{"a":{"a":[1]}}`)); err != nil && proto.CodeOf(err) != proto.InvalidArguments {
				t.Error(err)
			}
		}
	})
}

func TestBadToolsAreRefusedAtOnce(t *testing.T) {
	for saying, spoil := range map[string]func(*toolbox.Tool){
		"1 to 128":        func(tool *toolbox.Tool) { tool.Name = "a,b" },
		"two tools":       func(tool *toolbox.Tool) { tool.Name = "order" },
		"no function":     func(tool *toolbox.Tool) { tool.Call = nil },
		"not JSON Schema": func(tool *toolbox.Tool) { tool.Schema = "" },
		"use draft":       func(tool *toolbox.Tool) { tool.Schema = `{"$schema": "http://json-schema.org/draft-04/schema#"}` },
		"cannot be used":  func(tool *toolbox.Tool) { tool.Schema = `{"pattern": "(?!x)"}` },
	} {
		tool := orderTool()
		tool.Name = "second"
		spoil(&tool)
		if _, err := toolbox.New(orderTool(), tool); err == nil || !strings.Contains(err.Error(), saying) {
			t.Errorf("got %v, want an error that says %q", err, saying)
		}
	}
}

func FuzzFunctionSeesOnlyWhatTheSchemaAllows(f *testing.F) {
	for _, seed := range []string{`{"item":"a","count":10}`, `{"item":"a","Count":11}`, `{"count":11,"item":"a","count":1}`, `{"item":"a","count":1e1}`} {
		f.Add([]byte(seed))
	}
	box := newBox(f, orderTool())
	f.Fuzz(func(t *testing.T, text []byte) {
		arguments, err := proto.ValueFromJSON(text)
		if err != nil {
			return
		}
		seen, err := box.CallTool(t.Context(), "order", arguments)
		if err == nil && (seen.Get("count").GetIntegerValue() > 10 || seen.Get("item").GetStringValue() == "") {
			t.Errorf("%s reached the function as %s", text, seen.JSON())
		}
	})
}

func BenchmarkCall(b *testing.B) {
	box := newBox(b, orderTool())
	for _, size := range []int{16, 1 << 20} {
		arguments := proto.Object(proto.NewField("item", proto.String("tea")), proto.NewField("photo", proto.Bytes(make([]byte, size))))
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
			for b.Loop() {
				if _, err := box.CallTool(b.Context(), "order", arguments); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "calls/s")
		})
	}
}

func Example() {
	type name struct {
		Name string `json:"name"`
	}
	tools, err := toolbox.New(toolbox.Tool{
		Name:   "greet",
		Schema: `{"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}`,
		Call:   toolbox.Func(func(_ context.Context, in name) (string, error) { return "Hello, " + in.Name, nil }),
	})
	if err != nil {
		panic(err)
	}
	// A node does this for each mission, given node.Config{Service: tools}.
	result, _ := tools.CallTool(context.Background(), "greet", proto.Object(proto.NewField("name", proto.String("swarm"))))
	fmt.Println(result.GetStringValue())
	// Output: Hello, swarm
}
