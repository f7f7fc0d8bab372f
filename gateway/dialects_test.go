package gateway

import (
	"context"
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/encoding/prototext"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/gateway/internal/chat/chattest"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

// script answers a request for a scriptedStar.
type script func(*proto.ChatRequestMessage, mission.DetailedTurn) (*proto.ChatCompletedMessage, error)

// scriptedStar declares every option, and keeps the last request.
type scriptedStar struct {
	*missiontest.Star
	script script

	mu   sync.Mutex
	last *proto.ChatRequestMessage
}

func newScriptedStar(answer script) *scriptedStar {
	star := &scriptedStar{Star: missiontest.NewStar(nil), script: answer}
	star.Change(func(status *mission.Status) {
		ids := []string{proto.CapabilityChatOptions, proto.CapabilityChatTools, proto.CapabilityChatImages}
		fields := (*proto.ChatOptions)(nil).ProtoReflect().Descriptor().Fields()
		for i := range fields.Len() {
			if name := string(fields.Get(i).Name()); name != "typical_p" {
				ids = append(ids, proto.OptionCapability(name))
			}
		}
		for _, id := range ids {
			status.Capabilities = append(status.Capabilities, &proto.CapabilityDescriptor{Id: id})
		}
		model := status.Models[0]
		model.ToolCalling, model.ContextWindow = true, 1<<20
		model.Capabilities = []proto.ModelCapability{proto.ModelCapability_MODEL_CAPABILITY_VISION}
	})
	return star
}

func (s *scriptedStar) Chat(ctx context.Context, request *proto.ChatRequestMessage, turn mission.Turn) (*proto.ChatCompletedMessage, error) {
	if err := turn.TakeSlot(ctx); err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.last = pb.CloneOf(request)
	s.mu.Unlock()
	return s.script(request, turn.(mission.DetailedTurn))
}

// simulation is a gateway in front of one scripted Star, in simulated time.
type simulation struct {
	t    *testing.T
	mux  http.Handler
	star *scriptedStar
}

func simulate(t *testing.T, answer script, test func(simulation)) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		star := newScriptedStar(answer)
		provider, gateway := swarm.Add(node.Config{Service: star}), swarm.Add(node.Config{})
		gateway.AwaitPeers(t, provider)
		test(simulation{t, handlerOf(t, gateway), star})
	})
}

// post also returns what was written before the handler cut its connection, with "CUT" after it.
func (s simulation) post(path, body string) (recorder *httptest.ResponseRecorder) {
	recorder = httptest.NewRecorder()
	defer func() {
		if cause := recover(); cause == http.ErrAbortHandler { //nolint:errorlint // A panic's value is not wrapped.
			recorder.Body.WriteString("CUT")
		} else if cause != nil {
			panic(cause)
		}
	}()
	method := http.MethodPost
	if body == "GET" {
		method = http.MethodGet
	}
	s.mux.ServeHTTP(recorder, httptest.NewRequestWithContext(s.t.Context(), method, path, strings.NewReader(body)))
	return recorder
}

// expect checks that the reply has the status, and the texts in their order.
func (s simulation) expect(path, body string, status int, texts ...string) *httptest.ResponseRecorder {
	s.t.Helper()
	recorder := s.post(path, body)
	rest := recorder.Body.String()
	for _, text := range texts {
		_, after, found := strings.Cut(rest, text)
		if !found {
			s.t.Errorf("%s %.200s: want %s in\n%s", path, body, text, recorder.Body)
			break
		}
		rest = after
	}
	if recorder.Code != status {
		s.t.Errorf("%s %.200s: got %d %s, want %d", path, body, recorder.Code, recorder.Body, status)
	}
	return recorder
}

// expectRequest checks what the Star was last sent, which want gives in protobuf's text form.
func (s simulation) expectRequest(want string) {
	s.t.Helper()
	wanted := &proto.ChatRequestMessage{}
	if err := prototext.Unmarshal([]byte(want), wanted); err != nil {
		s.t.Fatal(err)
	}
	s.star.mu.Lock()
	defer s.star.mu.Unlock()
	got := s.star.last
	got.MissionId, got.Model, got.Options.Details = "", "", false
	for _, tool := range got.Tools {
		tool.InputSchema = nil
	}
	if pb.Size(got.Options) == 0 {
		got.Options = nil
	}
	if !pb.Equal(got, wanted) {
		s.t.Errorf("the Star got\n%v\nwant\n%v", got, wanted)
	}
}

func sayOK(*proto.ChatRequestMessage, mission.DetailedTurn) (*proto.ChatCompletedMessage, error) {
	return &proto.ChatCompletedMessage{Content: "OK", Report: &proto.ChatReport{PromptTokens: 7, CompletionTokens: 1}}, nil
}

func callOf(id, arguments string) *proto.ToolCall {
	value, _ := proto.ValueFromJSON([]byte(arguments))
	return &proto.ToolCall{Id: id, Function: &proto.ToolCallFunction{Name: "f", Arguments: value}}
}

func sendCall(turn mission.DetailedTurn, piece *proto.ToolCallDelta) {
	turn.Details(&proto.DeltaDetails{ToolCalls: []*proto.ToolCallDelta{piece}})
	time.Sleep(time.Second)
}

func thinkSayAndCall(_ *proto.ChatRequestMessage, turn mission.DetailedTurn) (*proto.ChatCompletedMessage, error) {
	turn.Details(&proto.DeltaDetails{Reasoning: "Hm."})
	turn.Delta("Wait.")
	sendCall(turn, &proto.ToolCallDelta{Id: "a", Name: "f", Arguments: `{"x"`})
	sendCall(turn, &proto.ToolCallDelta{Arguments: `:1}`})
	report := &proto.ChatReport{PromptTokens: 7, CachedPromptTokens: 2, CompletionTokens: 3}
	return &proto.ChatCompletedMessage{Content: "Wait.", ToolCalls: []*proto.ToolCall{callOf("a", `{"x":1}`)}, Report: report}, nil
}

const (
	chatPath      = "/v1/chat/completions"
	responsesPath = "/v1/responses"
	messagesPath  = "/v1/messages"
	ollamaPath    = "/api/chat"
)

// greetings holds the fields of a short request to each route that answers.
var greetings = map[string]string{
	chatPath: hello, messagesPath: hello, ollamaPath: hello,
	responsesPath: `"input":"Hi"`, "/v1/completions": `"prompt":"Hi"`, "/api/generate": `"prompt":"Hi"`,
}

var conversations = map[string]string{
	chatPath: chattest.ChatCompletions, responsesPath: chattest.Responses, messagesPath: chattest.Anthropic, ollamaPath: chattest.Ollama,
}

func TestEveryDialectMakesTheSameRequest(t *testing.T) {
	simulate(t, sayOK, func(s simulation) {
		for path, body := range conversations {
			if leftOut := s.expect(path, body, 200, "OK").Header().Get("X-FHS-Left-Out"); leftOut != "" {
				t.Errorf("%s left out %s", path, leftOut)
			}
			s.expectRequest(`messages{role:"system" content:"Be brief."}
				messages{role:"user" content:"What?" details{images{media_type:"image/gif" data:"GIF89a"}}}
				messages{role:"assistant" content:"Wait." details{reasoning:"Hm."}
					tool_calls{id:"call_1" type:"function" function{name:"f" arguments{` + prototext.Format(callOf("", `{"x":1}`).Function.Arguments) + `}}}}
				messages{role:"tool" content:"2" tool_call_id:"call_1"} tools{name:"f"}
				options{temperature:0 max_tokens:9 think:false tool_schemas:'{"type":"object"}'
					response_format:'{"type":"json_schema","json_schema":{"name":"answer","schema":{"type":"string"}}}'}`)
		}
	})
}

func TestOptionsReachTheStarOrAreNamed(t *testing.T) {
	const hi = `messages{role:"user" content:"Hi"} `
	simulate(t, sayOK, func(s simulation) {
		for _, c := range []struct{ path, fields, want, leftOut string }{
			{chatPath, hello + `,"n":1,"logprobs":false,"top_logprobs":null,"stop":[ ],"tools":[],"tool_choice":"auto","logit_bias":{},"mirostat":0,"max_tokens":-1,
				"response_format":{ "type": "text" },"parallel_tool_calls":false,"user":"u","metadata":{"a":"b"},"store":true,"cache_prompt":true,"seed":-1`, hi, ""},
			{chatPath, hello + `,"top_p":1,"top_k":5.0,"min_p":0.1,"stop":"x","seed":9007199254740993,"frequency_penalty":0,"presence_penalty":1,"logit_bias":{"1":2},
				"repetition_penalty":1.1,"repeat_last_n":8,"mirostat":2,"mirostat_tau":5,"mirostat_eta":0.1,"dry_base":2,"grammar":"root ::= [a]","logprobs":true,
				"top_logprobs":2,"continue_final_message":true,"reasoning_effort":"low","chat_template_kwargs":{"a":1},"store":false`,
				hi + `options{top_p:1 top_k:5 min_p:0.1 stop:"x" seed:9007199254740993 frequency_penalty:0 presence_penalty:1 logit_bias:'{"1":2}' repeat_penalty:1.1
				repeat_last_n:8 mirostat:2 mirostat_tau:5 mirostat_eta:0.1 llama_samplers:'{"dry_base":2}' grammar:"root ::= [a]" logprobs:2 continue_final_message:true
				reasoning_effort:"low" chat_template_kwargs:'{"a":1}' no_store:true}`, ""},
			{chatPath, `"messages":[{"role":"user","content":"\ufeffHi","name":"Al","mood":1}],"tools":[{"type":"web_search"}],"a\r\nb":1,"typical_p":0.5,"model":"GPT-5:latest"`,
				`messages{role:"user" content:"\ufeffHi" details{name:"Al"}}`, "messages.mood, tools.web_search, a__b, typical_p"},
			{chatPath, hello + `,"tools":[{"function":{"name":"f","parameters":{"type":"object"}}}],"parallel_tool_calls":false,"tool_choice":{"type":"function","function":{"name":"f"}}`,
				hi + `tools{name:"f"} options{tool_schemas:'{"type":"object"}' parallel_tool_calls:false tool_choice:'{"type":"function","function":{"name":"f"}}'}`, ""},
			{messagesPath, `"messages":[{"role":"user","content":"Hi"},{"role":"assistant","content":"Oh"}],"stop_sequences":["x"],"tools":[{"type":"web_search_20250305","name":"w"}]`,
				hi + `messages{role:"assistant" content:"Oh"} options{stop:"x" continue_final_message:true}`, "tools.web_search_20250305"},
			{responsesPath, `"instructions":"A","input":[{"role":"developer","content":"B"},{"role":"user","content":"Hi"}],"tools":[{"type":"web_search"}]`,
				`messages{role:"system" content:"A\nB"} ` + hi, "tools.web_search"},
			{"/v1/completions", `"prompt":["Hi"],"suffix":"!","logprobs":1,"best_of":1`, hi + `options{raw:true suffix:"!" logprobs:1}`, ""},
			{"/api/generate", `"prompt":"Hi","system":"A","format":"json","options":{"num_ctx":8192,"num_gpu":1}`,
				`messages{role:"system" content:"A"} ` + hi + `options{response_format:'{"type":"json_object"}'}`, "options.num_ctx"},
			{"/api/generate", `"prompt":"Hi","raw":true,"think":"high"`, hi + `options{raw:true reasoning_effort:"high"}`, ""},
			{"/v1/messages/count_tokens", hello + `,"max_tokens":5`, hi + `options{count_tokens:true}`, ""},
		} {
			if got := s.expect(c.path, "{"+c.fields+"}", 200).Header().Get("X-FHS-Left-Out"); got != c.leftOut {
				t.Errorf("%s: left out %q, want %q", c.fields, got, c.leftOut)
			}
			s.expectRequest(c.want)
		}
	})
}

// refusals maps a route and a request to what its error must name.
var refusals = map[[2]string]string{
	{chatPath, ``}: "JSON", {chatPath, `[]`}: "JSON", {chatPath, `{} {}`}: "JSON", {chatPath, "{\"model\":\"\xff\"}"}: "UTF-8",
	{chatPath, strings.Repeat("[", 20000)}: "depth",

	{chatPath, `{}`}:                                   "messages must have",
	{chatPath, `{"messages":"Hi"}`}:                    "messages must be a list",
	{chatPath, `{"messages":[{"role":"robot"}]}`}:      "messages[0].role",
	{chatPath, `{"messages":[{"role":"user"}]}`}:       "messages[0].content",
	{chatPath, `{` + hello + `,"n":2}`}:                "n is not",
	{chatPath, `{` + hello + `,"temperature":"warm"}`}: "temperature",
	{chatPath, `{` + hello + `,"temperature":1e999}`}:  "temperature",
	{chatPath, `{` + hello + `,"max_tokens":1e12}`}:    "max_tokens",
	{chatPath, `{` + hello + `,"stop":[1]}`}:           "stop[0]",

	{chatPath, `{` + hello + `,"tools":[{"function":{"name":"f","parameters":1}}]}`}:                                     "tools[0].function.parameters",
	{chatPath, `{` + hello + `,"tools":[{"function":{"name":"f","strict":true,"parameters":{"$ref":"#"}}}]}`}:            "leads back to itself",
	{chatPath, `{` + hello + `,"tools":[{"function":{"name":"f","strict":true,"parameters":{"$ref":"file:///x"}}}]}`}:    "only within the schema",
	{chatPath, `{"messages":[{"role":"assistant","audio":{"id":"a"}}]}`}:                                                 "messages[0].audio",
	{chatPath, `{"messages":[{"role":"assistant","tool_calls":[{"function":{"arguments":"{"}}]}]}`}:                      "messages[0].tool_calls[0].function.arguments",
	{chatPath, `{"messages":[` + strings.Repeat(`{"role":"assistant"},`, 10_000) + `{}]}`}:                               "more than 10000",
	{chatPath, `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"http://localhost"}}]}]}`}: "image_url.url is not supported: an image's URL",
	{chatPath, `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":"data:image/png;base64,AA"}]}]}`}: "must hold a PNG",
	{messagesPath, `{"messages":[{"role":"user","content":[{"type":"image","source":{"type":"url","url":"x"}}]}]}`}:      `{"type":"error","error":{"type":"invalid_request_error","message":"messages[0].content[0].source`,
	{ollamaPath, `{"messages":[{"role":"user","images":["file:///x"]}]}`}:                                                `{"error":"messages[0].images[0] is not supported`,

	{responsesPath, `{"input":"Hi","previous_response_id":"resp_1"}`}: "previous_response_not_found",
	{responsesPath, `{"input":"Hi","background":true}`}:               "background",
	{"/v1/completions", `{"prompt":["a","b"]}`}:                       "several prompts",
	{"/v1/completions", `{"prompt":[1,2,3]}`}:                         "token ids",
	{"/api/generate", `{"prompt":"a","template":"{{.Prompt}}"}`}:      "template",
	{"/v1/embeddings", `{"model":"m","input":[[1]]}`}:                 "token ids",
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	simulate(t, sayOK, func(s simulation) {
		for request, text := range refusals {
			s.expect(request[0], request[1], 400, text)
		}
		image := base64.StdEncoding.EncodeToString(append([]byte("GIF89a"), make([]byte, 20<<20)...))
		s.expect("/api/generate", `{"prompt":"a","images":["`+image+`"]}`, 413, "20 MiB")
		if s.star.last != nil {
			t.Errorf("the Star was sent %v", s.star.last)
		}
	})
}

func TestABodyAsEditorsSaveItReadsTheSame(t *testing.T) {
	body := "{\r\n\"messages\":[{\"role\":\"user\",\"content\":[{\"type\":\"text\",\"text\":\"café\"},{\"type\":\"text\",\"text\":\"au lait\"}]}]}\r\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(body)
	simulate(t, sayOK, func(s simulation) {
		for _, variant := range []string{body, "\ufeff" + body, utf16} {
			s.expect(chatPath, variant, 200)
			s.expectRequest(`messages{role:"user" content:"café\nau lait"}`)
		}
	})
}

func TestEachDialectWritesReasoningTextAndCalls(t *testing.T) {
	simulate(t, thinkSayAndCall, func(s simulation) {
		for _, c := range []struct {
			path            string
			whole, streamed []string
		}{
			{
				chatPath, []string{`"content":"Wait."`, `"reasoning_content":"Hm.","reasoning":"Hm."`, `"arguments":"{\"x\":1}"`, `"tool_calls"`, `"cached_tokens":2`},
				[]string{`"role":"assistant","reasoning_content":"Hm."`, `"content":"Wait."`, `"index":0,"id":"a"`, `"arguments":"{\"x\""`, `"arguments":":1}"`, `"tool_calls"`, "[DONE]"},
			},
			{
				responsesPath, []string{`"status":"completed"`, `"summary_text","text":"Hm."`, `"output_text","text":"Wait."`, `"call_id":"a","name":"f","arguments":"{\"x\":1}"`, `"total_tokens":10`},
				[]string{"response.created", "reasoning_summary_text.delta", "output_item.done", "content_part.added", `"delta":"Wait."`, `"delta":":1}"`, "arguments.done", "response.completed"},
			},
			{
				messagesPath, []string{`"thinking":"Hm."`, `"text":"Wait."`, `"input":{"x":1}`, `"stop_reason":"tool_use"`, `"input_tokens":5,"cache_read_input_tokens":2`},
				[]string{"message_start", `"thinking":"Hm."`, "content_block_stop", `"text":"Wait."`, `"index":2`, `"partial_json":":1}"`, `"stop_reason":"tool_use"`, "message_stop"},
			},
			{
				ollamaPath, []string{`"content":"Wait.","thinking":"Hm."`, `"arguments":{"x":1}`, `"done_reason":"stop"`, `"eval_count":3`},
				[]string{`"thinking":"Hm."`, "\n", `"content":"Wait."`, "\n", `"arguments":{"x":1}`, "\n", `"done":true`},
			},
			{"/api/generate", []string{`"response":"Wait.","thinking":"Hm."`}, []string{`"response":"Wait."`, `"done":true`}},
			{"/v1/completions", []string{`"text":"Wait."`, `"total_tokens":10`}, []string{`"text":"Wait."`, "[DONE]"}},
		} {
			s.expect(c.path, `{"stream":false,`+greetings[c.path]+`}`, 200, c.whole...)
			s.expect(c.path, `{"stream":true,`+greetings[c.path]+`}`, 200, c.streamed...)
		}
	})
}

func TestCallsThatInterleaveComeOutWhole(t *testing.T) {
	simulate(t, func(_ *proto.ChatRequestMessage, turn mission.DetailedTurn) (*proto.ChatCompletedMessage, error) {
		sendCall(turn, &proto.ToolCallDelta{Id: "a", Name: "f", Arguments: `{"x"`})
		turn.Delta("Oh.")
		sendCall(turn, &proto.ToolCallDelta{Index: 1, Id: "b", Name: "f", Arguments: `{"x":2}`})
		sendCall(turn, &proto.ToolCallDelta{Arguments: `:1}`})
		return &proto.ChatCompletedMessage{Content: "Oh.", ToolCalls: []*proto.ToolCall{callOf("a", `{"x":1}`), callOf("b", `{"x":2}`)}}, nil
	}, func(s simulation) {
		s.expect(ollamaPath, `{`+hello+`}`, 200, `"id":"a"`, `{"x":1}`, "Oh.", `"id":"b"`, `{"x":2}`, `"done":true`)
	})
}

func TestALimitThatEndsReasoningOrACallIsALength(t *testing.T) {
	simulate(t, func(_ *proto.ChatRequestMessage, turn mission.DetailedTurn) (*proto.ChatCompletedMessage, error) {
		turn.Details(&proto.DeltaDetails{Reasoning: "Hm", Logprobs: []*proto.TokenLogprob{{Token: []byte("Hm"), Logprob: -0.5}}})
		sendCall(turn, &proto.ToolCallDelta{Id: "a", Name: "f", Arguments: `{"x"`})
		return &proto.ChatCompletedMessage{Report: &proto.ChatReport{FinishReason: "length"}}, nil
	}, func(s simulation) {
		for _, stream := range []string{`{"stream":true,`, `{"stream":false,`} {
			s.expect(chatPath, stream+hello+`}`, 200, "Hm", `"token":"Hm","logprob":-0.5,"bytes":[72,109]`, `"finish_reason":"length"`)
			s.expect(messagesPath, stream+hello+`}`, 200, "Hm", `"stop_reason":"max_tokens"`)
			s.expect(ollamaPath, stream+hello+`}`, 200, "Hm", `"done_reason":"length"`)
			s.expect(responsesPath, stream+`"input":"Hi"}`, 200, "Hm", `"reason":"max_output_tokens"`)
		}
	})
}

func TestAResponseCanBeReferredToUnlessItWasNotStored(t *testing.T) {
	simulate(t, thinkSayAndCall, func(s simulation) {
		first := gjson.Parse(s.expect(responsesPath, `{"instructions":"Only once.","input":"Hi"}`, 200).Body.String())
		const result = `{"type":"function_call_output","call_id":"a","output":"2"}`
		want := `messages{role:"user" content:"Hi"} messages{role:"assistant" content:"Wait." details{reasoning:"Hm."}
			tool_calls{id:"a" type:"function" function{name:"f" arguments{` + prototext.Format(callOf("", `{"x":1}`).Function.Arguments) + `}}}}
			messages{role:"tool" content:"2" tool_call_id:"a"}`
		resume := `{"previous_response_id":"` + first.Get("id").Str + `","input":[` + result + `]}`
		s.expect(responsesPath, resume, 200)
		s.expectRequest(want)
		references := ""
		for _, id := range first.Get("output.#.id").Array() {
			references += `{"type":"item_reference","id":"` + id.Str + `"},`
		}
		s.expect(responsesPath, `{"input":[{"role":"user","content":"Hi"},`+references+result+`]}`, 200)
		s.expectRequest(want)

		unstored := gjson.Get(s.expect(responsesPath, `{"input":"Hi","store":false}`, 200).Body.String(), "id").Str
		s.expect(responsesPath, `{"input":"Hi","previous_response_id":"`+unstored+`"}`, 400, "previous_response_not_found")
	})
}

func TestAShortBodyCannotStandForAHugeRequest(t *testing.T) {
	simulate(t, func(*proto.ChatRequestMessage, mission.DetailedTurn) (*proto.ChatCompletedMessage, error) {
		return &proto.ChatCompletedMessage{Content: strings.Repeat("a", 1<<20)}, nil
	}, func(s simulation) {
		list := func(item string, count int) string { return "[" + strings.Repeat(item+",", count-1) + item + "]" }
		id := gjson.Get(s.expect(responsesPath, `{"input":"Hi"}`, 200).Body.String(), "output.0.id").Str
		s.expect(responsesPath, `{"input":`+list(`{"id":"`+id+`"}`, 10_000)+`}`, 413)
		s.expect(ollamaPath, `{"messages":`+list(`{"role":"user","images":`+list(`"R0lGODlh"`, 600)+`}`, 2)+`}`, 400, "1024 images")
		s.expect(ollamaPath, `{"messages":`+list(`{"role":"assistant","tool_calls":`+list(`{}`, 200)+`}`, 51)+`}`, 400, "10000 calls")
	})
}

func TestAGenerationGoesOnFromItsContext(t *testing.T) {
	simulate(t, sayOK, func(s simulation) {
		context := gjson.Get(s.expect("/api/generate", `{"system":"A","prompt":"Hi","stream":false}`, 200).Body.String(), "context").Raw
		s.expect("/api/generate", `{"system":"B","prompt":"More","context":`+context+`}`, 200, `"context":[`)
		s.expectRequest(`messages{role:"system" content:"B"} messages{role:"user" content:"Hi"} messages{role:"assistant" content:"OK"} messages{role:"user" content:"More"}`)
		s.expect("/api/generate", `{"prompt":"More","context":[504,3575]}`, 400, "context is not that of a recent answer")
	})
}

func TestAPromptThatIsTooLongGetsTheWordsThatClientsActOn(t *testing.T) {
	simulate(t, func(*proto.ChatRequestMessage, mission.DetailedTurn) (*proto.ChatCompletedMessage, error) {
		return nil, proto.Errorf(proto.InvalidArguments, "the prompt %s", proto.ContextExceeded)
	}, func(s simulation) {
		s.expect(chatPath, `{"stream":true,`+hello+`}`, 400, `"code":"context_length_exceeded"`)
		s.expect(responsesPath, `{"input":"Hi"}`, 400, `"code":"context_length_exceeded"`)
		s.expect(messagesPath, `{`+hello+`}`, 400, `"message":"prompt is too long`)
		s.expect(ollamaPath, `{`+hello+`}`, 400, `{"error":"the request exceeds`)
	})
}

func TestASilentStreamIsKeptAliveAndCanStillFail(t *testing.T) {
	simulate(t, func(request *proto.ChatRequestMessage, turn mission.DetailedTurn) (*proto.ChatCompletedMessage, error) {
		time.Sleep(25 * time.Second)
		if request.Options.Seed != nil {
			return nil, proto.Errorf(proto.InvalidArguments, "it broke")
		}
		turn.Delta("Slow")
		time.Sleep(15 * time.Second)
		return &proto.ChatCompletedMessage{Content: "Slow"}, nil
	}, func(s simulation) {
		for path, fields := range greetings {
			beat := ": keep-alive\n\n"
			if strings.HasPrefix(path, "/api") {
				beat = `:""`
			}
			s.expect(path, `{"stream":true,`+fields+`}`, 200, beat, beat, "Slow", beat)
			s.expect(path, `{"stream":true,"seed":1,`+fields+`}`, 200, beat, "error", "it broke", "CUT")
			s.expect(path, `{"stream":false,"seed":1,`+fields+`}`, 400, "it broke")
		}
	})
}

func TestOllamasClientsCanListAndLoadModels(t *testing.T) {
	simulate(t, sayOK, func(s simulation) {
		s.expect("/api/tags", "GET", 200, `"model":"test-model"`, `"model":"auto"`, `"model":"gpt-5"`)
		s.expect("/api/ps", "GET", 200, `"model":"test-model"`, `"context_length":1048576`)
		s.expect("/api/show", `{"name":"test-model:latest"}`, 200, `"fhs.context_length":1048576`, `["completion","tools","vision"]`)
		s.expect("/api/show", `{"model":"lost"}`, 404, `{"error":"the swarm has no model`)
		s.expect("/api/generate", `{"model":"test-model"}`, 200, `"done_reason":"load"`)
		s.expect(ollamaPath, `{"model":"test-model","keep_alive":0}`, 200, `"done_reason":"unload"`)
		s.expect("/api/pull", `{}`, 404, `{"error":"of Ollama's API`)
		if version := s.expect("/api/version", "GET", 200).Body.String(); !regexp.MustCompile(`"\d+\.\d+\.\d+"`).MatchString(version) {
			t.Error(version)
		}
	})
}

func TestAStarsTextStaysOutOfHeaders(t *testing.T) {
	simulate(t, func(*proto.ChatRequestMessage, mission.DetailedTurn) (*proto.ChatCompletedMessage, error) {
		return &proto.ChatCompletedMessage{Report: &proto.ChatReport{Cached: true, Reasoning: "Hm.", Producer: "x\r\nSet-Cookie: a", Cid: "\x1b[2J"}}, nil
	}, func(s simulation) {
		header := s.expect(chatPath, `{`+hello+`}`, 200, `"reasoning":"Hm."`).Header()
		if len(header) != 3 || header.Get("X-FHS-Cache") != "hit" {
			t.Error(header)
		}
	})
}

func TestMessagesAreServedByAStarThatTakesNoOptions(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		provider, gateway := swarm.Add(node.Config{Service: missiontest.NewStar(missiontest.Echo)}), swarm.Add(node.Config{})
		gateway.AwaitPeers(t, provider)
		s, limited := simulation{t: t, mux: handlerOf(t, gateway)}, `{`+hello+`,"max_tokens":1024}`
		if leftOut := s.expect(messagesPath, limited, 200, "Hi").Header().Get("X-FHS-Left-Out"); leftOut != "max_tokens" {
			t.Errorf("left out %q", leftOut)
		}
		s.expect(chatPath, limited, 400, "max_tokens") // There the limit is the client's own choice.
	})
}
