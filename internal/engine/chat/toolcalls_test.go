package chat

import (
	"slices"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
)

const (
	oslo = `get_weather{"city":"Oslo"}`
	lima = `get_weather{"city":"Lima"}`
)

// spell also checks that each call has an id of its own.
func spell(t *testing.T, calls []ToolCall) string {
	var spelt, ids []string
	for _, call := range calls {
		if call.ID == "" || slices.Contains(ids, call.ID) {
			t.Errorf("id %q in %q", call.ID, ids)
		}
		spelt, ids = append(spelt, call.Name+string(call.Arguments)), append(ids, call.ID)
	}
	return strings.Join(spelt, " ")
}

// streamPieces sends tool call pieces written as index|id|name|arguments, where any part may be empty.
func streamPieces(finish string, pieces ...string) enginetest.Config {
	return enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
		for _, piece := range pieces {
			parts := strings.Split(piece, "|")
			index := ""
			if parts[0] != "" {
				index = `"index":` + parts[0] + ","
			}
			reply.Delta(`{"tool_calls":[{` + index + `"id":"` + parts[1] + `","function":{"name":"` + parts[2] +
				`","arguments":"` + strings.ReplaceAll(parts[3], `"`, `\"`) + `"}}]}`)
		}
		reply.Finish(finish)
	}}
}

func TestEveryStreamedCallArrivesOnceAndWhole(t *testing.T) {
	for name, c := range map[string]struct {
		want   string
		pieces []string
	}{
		"in pieces":             {oslo, []string{`0|a|get_weather|`, `0|||{"city"`, `0|||: "Oslo"}`}},
		"no index or id":        {oslo, []string{`||get_weather|{"ci`, `|||ty":"Oslo"}`}},
		"all repeated":          {oslo, []string{`0|a|get_weather|{"city":`, `0|a|get_weather|"Oslo"}`}},
		"late id and name":      {oslo, []string{`0|||{"city":`, `0||get_weather|"Oslo"}`, `0|a||`}},
		"name in pieces":        {oslo, []string{`0|a|get_|`, `0||weather|`, `0|||{"city":"Oslo"}`}},
		"a new id in each":      {oslo, []string{`0|a|get_weather|`, `0|b||{"city":`, `0|c||"Oslo"}`}},
		"id and name in each":   {oslo, []string{`0|a|get_weather|{"city":`, `0|b|get_weather|"Oslo"}`}},
		"whole again":           {oslo, []string{`0|a|get_weather|{"city":`, `0|||"Oslo"}`, `0|a|get_weather|{"city":"Oslo"}`}},
		"growing":               {oslo, []string{`0|a|get_weather|{"ci`, `0|||{"city":"Os`, `0|||{"city":"Oslo"}`}},
		"placeholder first":     {oslo, []string{`0|a|get_weather|{}`, `0|||{"city":"Oslo"}`}},
		"placeholder last":      {oslo, []string{`0|a|get_weather|{"city":"Oslo"}`, `0|||{}`}},
		"no arguments":          {"get_time{}", []string{`0|a|get_time|`}},
		"nested":                {`get_time{"a":{"b":{}}}`, []string{`0|a|get_time|{"a":`, `0|||{"b":`, `0|||{}`, `0|||}}`}},
		"interleaved":           {oslo + " " + lima, []string{`0|a|get_weather|{"city":`, `1|b|get_weather|{"city":`, `0|||"Oslo"}`, `1|||"Lima"}`}},
		"interleaved, by id":    {oslo + " " + lima, []string{`|a|get_weather|{"city":`, `|b|get_weather|{"city":`, `|a||"Oslo"}`, `|b||"Lima"}`}},
		"always index 0":        {oslo + " " + lima, []string{`0|a|get_weather|{"city":"Oslo"}`, `0|b|get_weather|{"city":"Lima"}`}},
		"index 0 and no ids":    {oslo + " " + lima, []string{`0||get_weather|`, `0|||{"city":"Oslo"}`, `0||get_weather|`, `0|||{"city":`, `0|||"Lima"}`}},
		"one id for two":        {oslo + " " + lima, []string{`0|a|get_weather|{"city":"Oslo"}`, `1|a|get_weather|{"city":"Lima"}`}},
		"two told by name only": {"get_time{} " + oslo, []string{`||get_time|`, `||get_weather|{"city":"Oslo"}`}},
		"a rising index":        {oslo, []string{`0|a|get_weather|`, `1|||{"city":`, `2|||"Oslo"}`}},
	} {
		answer, err := generate(t, streamPieces("stop", c.pieces...), Request{Tools: offered()})
		if got := spell(t, answer.ToolCalls); err != nil || got != c.want || answer.FinishReason != FinishToolCalls || answer.Text != "" {
			t.Errorf("%s: %s, %v", name, got, err)
		}
		var streamed seen
		answer, err = generate(t, streamPieces("stop", c.pieces...), Request{Tools: offered(), OnDetail: streamed.add})
		if got := spell(t, answer.ToolCalls); err != nil || got != c.want {
			t.Errorf("%s, streamed: %s, %v", name, got, err)
		}
		streamed.checkCalls(t, name, answer.ToolCalls)
	}
}

func TestOllamaCallsHaveObjectsAsArguments(t *testing.T) {
	answer, err := generate(t, enginetest.Config{Dialect: enginetest.Ollama, Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
		reply.ToolCall("", "get_weather", `{"city":"Oslo"}`)
		reply.ToolCall("", "get_weather", `{"city":"Lima"}`)
		reply.Finish("stop")
	}}, Request{Tools: offered()})
	if got := spell(t, answer.ToolCalls); err != nil || got != oslo+" "+lima {
		t.Errorf("%s, %v", got, err)
	}
}

func TestHalfACallIsAnError(t *testing.T) {
	for name, config := range map[string]enginetest.Config{
		"cut arguments": streamPieces("length", `0|a|get_weather|{"city":`),
		"cut at a name": streamPieces("length", `0|a|get_weather|`),
		"not JSON":      streamPieces("tool_calls", `0|a|get_weather|city=Oslo`),
		"no name":       streamPieces("tool_calls", `0|a||{}`),
		"cut text":      {Chat: enginetest.Say(`{"name": "get_weather", "arguments": {"ci`)},
	} {
		if answer, err := generate(t, config, Request{Tools: offered()}); engine.KindOf(err) == 0 {
			t.Errorf("%s: %+v, %v", name, answer, err)
		}
	}
}

func TestACallerThatSeesThePiecesOfACutCallGetsLengthAndNoCall(t *testing.T) {
	for _, config := range []enginetest.Config{streamPieces("length", `0|a|get_weather|{"city":`), streamPieces("length")} {
		answer, err := generate(t, config, Request{Tools: offered(), RequireTool: true, OnDetail: func(Detail) {}})
		if err != nil || answer.FinishReason != FinishLength || answer.ToolCalls != nil {
			t.Errorf("%+v, %v", answer, err)
		}
	}
}

func TestOllamaIsMadeToCallAToolByAFormat(t *testing.T) {
	found, scripted := discover(t, enginetest.Config{Dialect: enginetest.Ollama, Chat: enginetest.Say(writtenOslo)})
	tools := []Tool{{Name: "get_weather", Schema: []byte(`{"$defs":{"City":{}}}`)}}
	answer, err := found.Generate(t.Context(), Request{Tools: tools, RequireTool: true}, func(string) {})
	if format := scripted.LastChat().Field("format"); err != nil || spell(t, answer.ToolCalls) != oslo ||
		!strings.HasPrefix(format, `{"$defs":{"City":{}},"anyOf":[{"type":"object","properties":{"name":{"const":"get_weather"}`) {
		t.Errorf("%+v, %v, with the format %s", answer, err, format)
	}
}

func TestToolOptionsHoldEvenIfTheEngineIgnoresThem(t *testing.T) {
	two := streamPieces("tool_calls", `0|a|get_weather|{"city":"Oslo"}`, `1|b|get_weather|{"city":"Lima"}`)
	if answer, err := generate(t, two, Request{Tools: offered(), ParallelTools: new(false)}); err != nil || spell(t, answer.ToolCalls) != oslo {
		t.Errorf("%+v, %v", answer, err)
	}
	if _, err := generate(t, enginetest.Config{}, Request{Tools: offered(), RequireTool: true}); engine.KindOf(err) != engine.BadAnswer {
		t.Errorf("plain text passed for a required call: %v", err)
	}
}

const (
	writtenOslo = `{"name": "get_weather", "arguments": {"city": "Oslo"}}`
	writtenLima = `{"name":"get_weather","parameters":{"city":"Lima"}}`
)

var writtenCalls = []struct{ written, text, calls string }{
	{writtenOslo, "", oslo},
	{"```json\n" + writtenOslo + "\n```\n", "", oslo},
	{"```\n" + writtenOslo + "\n" + writtenLima + "\n```", "", oslo + " " + lima},
	{"<tool_call>\n" + writtenOslo + "\n</tool_call>\n<tool_call>\n" + writtenLima + "\n</tool_call>", "", oslo + " " + lima},
	{"<tool_call>" + writtenOslo, "", oslo},
	{"[TOOL_CALLS][" + writtenOslo + ", " + writtenLima + "]", "", oslo + " " + lima},
	{"Let me look.\n```json\n" + writtenOslo + "\n```\nOne moment.", "Let me look.\nOne moment.", oslo},
	{`{"tool_calls":[{"id":"1","type":"function","function":{"name":"get_weather","arguments":"{\"city\":\"Oslo\"}"}}]}`, "", oslo},
	{`{"name":"get_time"}`, "", "get_time{}"},
	{`{"name":"get_time","arguments":{"s":"}\"{"}}`, "", `get_time{"s":"}\"{"}`},
	{written: `{"name": "Ada", "arguments": {}}`},
	{written: `{"name": "get_weather", "description": "A definition", "parameters": {}}`},
	{written: "```json\n{\"example\": " + writtenOslo + "}\n```"},
	{written: "```go\nfunc main() { a[0] = `x` < 1 }\n``` é{"},
	{written: `[{"a": 1}, 2] and {"open": `},
}

func filterText(written string, pieceBytes int) (text string, calls []ToolCall, err error) {
	filter := textCallFilter{offered: offered()}
	for piece := range slices.Chunk([]byte(written), pieceBytes) {
		text += filter.push(string(piece))
	}
	held, err := filter.finish()
	if err == nil {
		calls, err = new(callAssembler).finish(filter.calls)
	}
	return text + held, calls, err
}

func TestACallWrittenAsTextBecomesACallAndOtherJSONStaysText(t *testing.T) {
	for _, c := range writtenCalls {
		if c.calls == "" {
			c.text = c.written
		}
		for size := 1; size <= len(c.written); size++ {
			if text, calls, err := filterText(c.written, size); err != nil || text != c.text || spell(t, calls) != c.calls {
				t.Fatalf("%q in pieces of %d: %q, %s, %v", c.written, size, text, spell(t, calls), err)
			}
		}
	}
}

func TestProseIsNotHeldBackAndNeitherIsJSONWithoutTools(t *testing.T) {
	filter := textCallFilter{offered: offered()}
	if text := filter.push("if (a < b) { c[1] }"); text != "if (a < b) { c[1] }" {
		t.Errorf("only %q passed", text)
	}
	if answer, err := generate(t, enginetest.Config{Chat: enginetest.Say(writtenOslo)}, Request{}); err != nil || answer.Text != writtenOslo {
		t.Errorf("%+v, %v", answer, err)
	}
}

func TestACallThatComesAsTextAndAsACallArrivesOnce(t *testing.T) {
	answer, err := generate(t, enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
		reply.Text(writtenOslo)
		reply.ToolCall("a", "get_weather", `{"city":"Oslo"}`)
		reply.Finish("tool_calls")
	}}, Request{Tools: offered()})
	if err != nil || answer.Text != "" || spell(t, answer.ToolCalls) != oslo {
		t.Errorf("%+v, %v", answer, err)
	}
}
