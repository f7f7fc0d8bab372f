package openai

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

const hello = `"messages":[{"role":"user","content":"Hi"}]`

func parse(body string) (*question, error) {
	return readQuestion(httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
}

// refusals maps a request to the field that its error must name.
var refusals = map[string]string{
	``: "", `[]`: "", `{` + hello + `} {}`: "", "{\"model\":\"\xff\"}": "", strings.Repeat("[", 20000): "",
	`{}`:                                   "messages",
	`{"messages":"Hi"}`:                    "messages",
	`{"messages":[{"role":"robot"}]}`:      "messages[0].role",
	`{"messages":[{"role":"user"}]}`:       "messages[0].content",
	`{` + hello + `,"mirostat":2}`:         "mirostat",
	`{` + hello + `,"n":2}`:                "n",
	`{` + hello + `,"logprobs":true}`:      "logprobs",
	`{` + hello + `,"store":true}`:         "store",
	`{` + hello + `,"temperature":"warm"}`: "temperature",
	`{` + hello + `,"max_tokens":1e12}`:    "max_tokens",
	`{` + hello + `,"stop":[1]}`:           "stop[0]",

	`{` + hello + `,"max_tokens":1,"max_completion_tokens":2}`:                               "max_tokens",
	`{` + hello + `,"tools":[{"type":"web_search"}]}`:                                        "tools[0].type",
	`{` + hello + `,"tools":[{"type":"function","function":{"name":"f","parameters":1}}]}`:   "tools[0].function.parameters",
	`{"messages":[{"role":"user","content":"Hi","name":"Al"}]}`:                              "messages[0].name",
	`{"messages":[{"role":"user","content":"Hi","images":["AA=="]}]}`:                        "messages[0].images",
	`{"messages":[{"role":"assistant","audio":{"id":"a"}}]}`:                                 "messages[0].audio",
	`{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":""}}]}]}`: "messages[0].content[0]",
	`{"messages":[{"role":"assistant","tool_calls":[{"function":{"arguments":"{"}}]}]}`:      "messages[0].tool_calls[0].function.arguments",
	`{"messages":[` + strings.Repeat(`{"role":"assistant"},`, maxMessages) + `{}]}`:          "messages",
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	for body, param := range refusals {
		if _, err := parse(body); err == nil {
			t.Errorf("%.100s was taken", body)
		} else if failure := reply.Explain(err); failure.Status != http.StatusBadRequest || failure.Param != param {
			t.Errorf("%.100s: %d %q %s, want the param %q", body, failure.Status, failure.Param, failure.Message, param)
		}
	}
}

func TestDefaultsSpeltOutAskNothingOfAStar(t *testing.T) {
	q, err := parse(`{` + hello + `,"n":1,"logprobs":false,"top_logprobs":null,"stop":[ ],"tools":[],"tool_choice":"auto","logit_bias":{},
		"response_format":{ "type": "text" },"parallel_tool_calls":true,"temperature":null,"user":"u","stream_options":null}`)
	if err != nil || q.Options != nil {
		t.Errorf("%v, %v", q, err)
	}
}

func TestEveryOptionIsPassedOn(t *testing.T) {
	q, err := parse(`{` + hello + `,"temperature":0,"top_p":1,"top_k":5,"min_p":0.1,"max_completion_tokens":9,"stop":"x","seed":1,"frequency_penalty":0,
		"presence_penalty":1,"tool_choice":"none","parallel_tool_calls":false,"response_format":{"type":"json_object"},"logit_bias":{"1":2},
		"tools":[{"type":"function","function":{"name":"f"}}]}`)
	if err != nil {
		t.Fatal(err)
	}
	fields := q.Options.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); field.Number() <= 13 && !slices.Contains(q.Options.Names(), string(field.Name())) {
			t.Errorf("%s was dropped", field.Name())
		}
	}
}

func TestABodyAsEditorsSaveItReadsTheSame(t *testing.T) {
	body := "{\r\n\"messages\":[{\"role\":\"developer\",\"content\":[{\"type\":\"text\",\"text\":\"café\"},{\"type\":\"text\",\"text\":\"au lait\"}]}]}\r\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(body)
	for _, variant := range []string{body, "\ufeff" + body, utf16} {
		if q, err := parse(variant); err != nil || q.Messages[0].Content != "café\nau lait" || q.Messages[0].Role != "system" {
			t.Errorf("%q: %v, %v", variant, q, err)
		}
	}
}

func TestAStrictSchemaFetchesNothing(t *testing.T) {
	var fetched atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fetched.Store(true) }))
	defer server.Close()
	_, err := parse(`{` + hello + `,"tools":[{"type":"function","function":{"name":"f","strict":true,"parameters":{"$ref":"` + server.URL + `"}}}]}`)
	if err == nil || fetched.Load() {
		t.Errorf("error %v, fetched %v", err, fetched.Load())
	}
}

func TestAStrictSchemaThatLoopsIsRefused(t *testing.T) {
	for schema, fine := range map[string]bool{
		`{"properties":{"$ref":{"$ref":"#/$defs/a"}},"$defs":{"a":{"type":"string"}}}`: true,
		`{"$ref":"#"}`: false,
		`{"$REF":"#"}`: false,
		`{"$ref":"#/$defs/a","$defs":{"a":{"anyOf":[{"$ref":"#/$defs/a"}]}}}`:  false,
		`{"$ref":"#/$defs/%61","$defs":{"a":{"$ref":"#/$defs/%61"},"%61":{}}}`: false,
		`{"$dynamicAnchor":"a","$dynamicRef":"#a"}`:                            false,
	} {
		_, err := parse(`{` + hello + `,"tools":[{"type":"function","function":{"name":"f","strict":true,"parameters":` + schema + `}}]}`)
		if (err == nil) != fine {
			t.Errorf("%s: %v", schema, err)
		}
	}
}

func FuzzRequest(f *testing.F) {
	for body := range refusals {
		f.Add(body[:min(len(body), 200)])
	}
	f.Add(`{` + hello + `,"tools":[{"type":"function","function":{"name":"f","strict":true,"parameters":{"type":"object"}}}]}`)
	f.Add(`{"model":"m","input":["a","b"],"encoding_format":"base64"}`)
	f.Fuzz(func(t *testing.T, body string) {
		if q, err := parse(body); err != nil && reply.Explain(err).Status != http.StatusBadRequest {
			t.Errorf("the client's fault got status %d: %v", reply.Explain(err).Status, err)
		} else if err == nil && (len(q.Messages) == 0 || len(q.Tools) != len(q.GetOptions().GetToolSchemas())) {
			t.Errorf("took %v", q)
		}
	})
}
