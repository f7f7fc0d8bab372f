package proto

import (
	"bytes"
	"math"
	"slices"
	"testing"
)

func TestJSONRoundTrip(t *testing.T) {
	for _, text := range []string{
		`{"z":1,"a":[true,null,-2.5,"<é>\n"],"":{}}`, `9007199254740993`, `[]`,
		`{"transport":"inline","base64":"aGk=","filename":"a.png"}`, `{"transport":"inline","base64":"aGk=","other":"kept"}`,
	} {
		if got := must(ValueFromJSON([]byte(text))).JSON(); string(got) != text {
			t.Errorf("%s came back as %s", text, got)
		}
	}
	if file := must(ValueFromJSON([]byte(`{"transport":"inline","base64":"aGk="}`))); string(file.GetArtifactRef().GetInline().GetData()) != "hi" {
		t.Errorf("got %v", file)
	}
	if got := List(Float(math.NaN()), Bytes([]byte("hi"))).JSON(); string(got) != `[null,"aGk="]` {
		t.Errorf("got %s", got)
	}
}

func TestBadJSON(t *testing.T) {
	for _, text := range []string{``, `{`, `{"a":1} x`, `1 2`, `{a:1}`, `[1,]`, `1e999`} {
		if _, err := ValueFromJSON([]byte(text)); CodeOf(err) != InvalidArguments {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestSchemaKeepsWhatFHSCanSay(t *testing.T) {
	schema := must(SchemaFromJSON([]byte(`{"type":"object","required":["b"],"properties":{
		"b":{"type":["null","string"],"enum":["x","y"],"description":"d"},"1":{"type":"array","items":{"type":"integer"}}}}`)))
	want := `{"type":"object","properties":{"1":{"type":"array"},"b":{"type":"string","description":"d","enum":["x","y"]}},"required":["b"]}`
	if got := schema.JSON(); string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestOptionNames(t *testing.T) {
	options := &ChatOptions{Temperature: new(0.0), Stop: []string{"x"}, NoCache: true, ToolSchemas: []string{"{}"}}
	if names := options.Names(); !slices.Equal(names, []string{"stop", "temperature"}) {
		t.Error(names)
	}
	if names := (*ChatOptions)(nil).Names(); names != nil {
		t.Error(names)
	}
}

func FuzzValueFromJSON(f *testing.F) {
	f.Add([]byte(`{"10":[1,2.5,null],"9":{"transport":"inline","base64":""},"a":"\u0000"}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		value, err := ValueFromJSON(text)
		if err != nil {
			return
		}
		again, err := ValueFromJSON(value.JSON())
		// -0.0 is written as -0, which reads as the integer 0.
		if err != nil || !bytes.Equal(must(ValueFromJSON(again.JSON())).JSON(), again.JSON()) {
			t.Fatalf("%s gave %s, which does not read back: %v", text, value.JSON(), err)
		}
	})
}
