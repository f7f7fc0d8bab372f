package star

import (
	"context"
	"io"
	"math"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestABadConfigNamesTheFix(t *testing.T) {
	for says, config := range map[string]Config{
		"Config.EngineURL":      {},
		"not both":              {EngineURL: "http://127.0.0.1", ModelFile: "m.gguf"},
		"http://127.0.0.1:8080": {EngineURL: "127.0.0.1"},
		"negative":              {EngineURL: "http://127.0.0.1", Slots: -1},
		"with Config.ModelFile": {EngineURL: "http://127.0.0.1", EngineArgs: []string{"-ngl"}},
	} {
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%+v: %v", config, err)
		}
	}
}

func TestReadyComesFirstAndToolCallingOnceProved(t *testing.T) {
	r := startScripted(t, enginetest.Config{CallsTools: true, Slots: 3, ContextTokens: 2048}, Config{})
	proved := r.await(callsTools)
	statuses, _ := r.history()
	first := statuses[0]
	if !first.Ready || first.Slots != 3 || first.Models[0].Id != "scripted" || first.Models[0].ContextWindow != 2048 ||
		!declares(first, proto.CapabilityChat) || first.Retention != proto.RetentionPolicy_RETENTION_NONE || !proved.Models[0].ToolCalling {
		t.Errorf("%+v", statuses)
	}
}

func TestASlowProbeDelaysNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		r := startScripted(t, enginetest.Config{Routes: map[string]http.HandlerFunc{
			"/v1/chat/completions": func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body); <-r.Context().Done() },
		}}, Config{})
		if status := r.await(isReady); time.Since(began) != 0 || callsTools(status) {
			t.Errorf("%+v after %s", status, time.Since(began))
		}
	})
}

func TestADeadEngineEndsReadinessUntilItIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startScripted(t, enginetest.Config{}, Config{})
		for _, askFirst := range []bool{false, true} {
			r.engine.SetDown(true)
			died := time.Now()
			if askFirst {
				_, _ = r.try(question("Hi", nil))
			}
			down := r.await(func(s mission.Status) bool { return !s.Ready })
			if noticed := time.Since(died); down.Problem == "" || noticed > checkWhileUp || askFirst && noticed > 0 {
				t.Errorf("%+v after %s", down, noticed)
			}
			if _, err := r.try(question("Hi", nil)); proto.CodeOf(err) != proto.UpstreamUnavailable {
				t.Errorf("got %v", err)
			}
			time.Sleep(time.Minute)
			r.engine.Reconfigure(enginetest.Config{Model: "another", CallsTools: true})
			r.engine.SetDown(false)
			back := time.Now()
			if status := r.await(isReady); status.Models[0].Id != "another" || time.Since(back) >= 200*time.Millisecond {
				t.Errorf("%+v after %s", status, time.Since(back))
			}
			r.ask(question("Hi", nil))
		}
	})
}

func TestAStarThatIsNeverReadyLogsEachCauseOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{EngineURL: "http://127.0.0.1"})
		r.engine = enginetest.New(enginetest.Config{Routes: map[string]http.HandlerFunc{
			"/v1/models": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		}})
		r.client = r.engine.Client(t)
		go func() {
			for i := range 6 {
				r.engine.SetDown(i%2 == 0)
				time.Sleep(time.Second)
			}
		}()
		ctx, stop := context.WithTimeout(t.Context(), 10*time.Second)
		defer stop()
		err := r.Run(ctx, r.record)
		if _, log := r.history(); err != nil || strings.Count(log, "waiting for the engine") != 2 || strings.Count(log, "is loading") != 1 {
			t.Errorf("%v\n%s", err, log)
		}
	})
}

func TestAQueuedMissionIsNotAnsweredByAnotherModel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startScripted(t, enginetest.Config{}, Config{})
		mission := turn{queued: make(chan struct{})}
		time.AfterFunc(time.Second, func() { r.engine.Reconfigure(enginetest.Config{Model: "another"}) })
		time.AfterFunc(time.Minute, func() { close(mission.queued) })
		request := question("Hi", nil)
		request.Model = "scripted"
		if completion, err := r.Chat(t.Context(), request, &mission); proto.CodeOf(err) != proto.UpstreamUnavailable || r.engine.Chats() != 0 {
			t.Errorf("%v, %v", completion, err)
		}
	})
}

func TestAToolProbeThatBreaksOffIsMadeAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startScripted(t, enginetest.Config{Routes: map[string]http.HandlerFunc{
			"/v1/chat/completions": func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) },
		}}, Config{})
		synctest.Wait()
		r.engine.Reconfigure(enginetest.Config{CallsTools: true})
		r.await(callsTools)
	})
}

func TestAnEmptyAnswerIsTheModelsFaultUnlessAStopSequenceCausedIt(t *testing.T) {
	r := startScripted(t, enginetest.Config{Chat: enginetest.Say()}, Config{})
	if _, err := r.try(question("Hi", nil)); proto.CodeOf(err) != proto.InternalError {
		t.Errorf("got %v", err)
	}
	if completion := r.ask(question("Hi", &proto.ChatOptions{Stop: []string{"Hello"}})); completion.Content != "" || completion.Report.FinishReason != "stop" {
		t.Errorf("got %v", completion)
	}
}

func TestEngineErrorsGetTheirCodeAndLeakNothing(t *testing.T) {
	const quoted = `"message":"my secret prompt, at http://127.0.0.1:8080"`
	for _, c := range []struct {
		status int
		body   string
		code   proto.FhsErrorCode
		says   string
	}{
		{400, `"type":"exceed_context_size_error","n_prompt_tokens":5000,"n_ctx":4096,` + quoted, proto.InvalidArguments, "5000 tokens does not fit the engine's context of 4096"},
		{400, quoted, proto.InvalidArguments, ""},
		{429, quoted, proto.Overloaded, ""},
		{500, quoted, proto.UpstreamUnavailable, ""},
		{504, quoted, proto.UpstreamTimeout, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := startScripted(t, enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
				reply.Fail(c.status, `{"error":{`+c.body+`}}`)
			}}, Config{})
			_, err := r.try(question("my secret prompt", nil))
			time.Sleep(time.Minute)
			statuses, log := r.history()
			if proto.CodeOf(err) != c.code || !strings.Contains(err.Error(), c.says) || len(statuses) != 1 {
				t.Errorf("HTTP %d: %v, statuses %v", c.status, err, statuses)
			}
			if told := err.Error() + log; strings.Contains(told, "secret") || strings.Contains(told, "127.0.0.1") {
				t.Errorf("HTTP %d leaks: %s", c.status, told)
			}
		})
	}
}

func TestACallerThatLeavesFreesTheEngine(t *testing.T) {
	for name, c := range map[string]struct {
		queued bool
		sent   []string
		chats  int
	}{"queued": {queued: true}, "in prefill": {chats: 1}, "mid-answer": {sent: []string{"Once"}, chats: 1}} {
		synctest.Test(t, func(t *testing.T) {
			r := startScripted(t, enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
				reply.Text(c.sent...)
				<-reply.Context().Done()
			}}, Config{})
			var mission turn
			if c.queued {
				mission.queued = make(chan struct{})
			}
			ctx, leave := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, leave)
			_, err := r.Chat(ctx, question("Hi", nil), &mission)
			synctest.Wait()
			if proto.CodeOf(err) != proto.Cancelled || r.engine.Chats() != c.chats || r.engine.Active() != 0 || len(mission.deltas) != len(c.sent) {
				t.Errorf("%s: %v, %d requests, %d open", name, err, r.engine.Chats(), r.engine.Active())
			}
		})
	}
}

func TestToolHistoryAndCallsCrossInBothDirections(t *testing.T) {
	r := startScripted(t, enginetest.Config{CallsTools: true, Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
		reply.ToolCall("second", "get_weather", `{"city":"Lima","days":[1,2.5]}`)
		reply.Finish("tool_calls")
	}}, Config{})
	past := &proto.ToolCall{Id: "first", Function: &proto.ToolCallFunction{
		Name: "get_weather", Arguments: proto.Object(proto.NewField("city", proto.String("Oslo"))),
	}}
	completion := r.ask(&proto.ChatRequestMessage{Tools: weatherTool(), Messages: []*proto.Message{
		{Role: "assistant", ToolCalls: []*proto.ToolCall{past}}, {Role: "tool", Content: "Sunny"},
	}})
	call := completion.ToolCalls[0]
	if call.Id != "second" || string(call.Function.Arguments.JSON()) != `{"city":"Lima","days":[1,2.5]}` || completion.Report.FinishReason != "tool_calls" {
		t.Errorf("%v", completion)
	}
	const history = `[{"role":"assistant","content":"","tool_calls":[{"id":"first","type":"function","function":` +
		`{"name":"get_weather","arguments":"{\"city\":\"Oslo\"}"}}]},{"role":"tool","content":"Sunny","tool_call_id":"first"}]`
	if sent := r.engine.LastChat(); sent.Field("messages") != history || !strings.Contains(sent.Field("tools"), `"required":["city"]`) {
		t.Errorf("the engine got %s", sent.Body)
	}
}

func TestToolsForAModelThatCallsNone(t *testing.T) {
	r := startScripted(t, enginetest.Config{}, Config{})
	request := question("Hi", nil)
	request.Tools = weatherTool()
	if completion := r.ask(request); completion.Content == "" || r.engine.LastChat().Field("tools") != "" {
		t.Errorf("a stock Navigator got %v", completion)
	}
	request.Options = &proto.ChatOptions{}
	if _, err := r.try(request); proto.CodeOf(err) != proto.UnsupportedCapability {
		t.Errorf("our own caller got %v", err)
	}
}

func TestDocumentContextGoesBeforeTheLastQuestion(t *testing.T) {
	r := startScripted(t, enginetest.Config{}, Config{})
	for want, document := range map[string]*proto.DocumentContext{
		"[a.pdf]\nAll of it\n\nWhy?":    {Filename: "a.pdf", Text: "All of it"},
		"[a.pdf, part 3]\nSome\n\nWhy?": {Filename: "a.pdf", Text: "All of it", Chunks: []*proto.DocumentChunk{{Text: " "}, {ChunkIndex: 2, Text: "Some"}}},
		"Why?":                          {DocumentId: "only an id"},
	} {
		r.ask(&proto.ChatRequestMessage{Messages: []*proto.Message{user("Hi"), user("Why?")}, DocumentContext: document})
		if got := r.engine.LastChat().Question(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOptionsReachTheEngine(t *testing.T) {
	r := startScripted(t, enginetest.Config{CallsTools: true, Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
		reply.ToolCall("a", "get_time", "{}")
		reply.Finish("tool_calls")
	}}, Config{MaxOutputTokens: 100})
	const schema = `{"type":"object","properties":{"zones":{"type":"array","items":{"type":"string"}}}}`
	request := question("Hi", &proto.ChatOptions{
		Temperature: new(0.0), TopP: new(0.5), TopK: new(int32(3)), MinP: new(0.1), MaxTokens: new(int32(500)), Stop: []string{"."},
		Seed: new(int64(7)), FrequencyPenalty: new(1.0), PresencePenalty: new(-1.0), ParallelToolCalls: new(false),
		ResponseFormat: `{"type":"json_object"}`, LogitBias: `{"5":-100}`,
		ToolChoice: `{"type":"function","function":{"name":"get_time"}}`, ToolSchemas: []string{"", schema},
	})
	request.Tools = append(weatherTool(), &proto.ToolDefinition{Name: "get_time"})
	r.ask(request)
	for field, want := range map[string]string{
		"temperature": "0", "top_p": "0.5", "top_k": "3", "min_p": "0.1", "max_tokens": "100", "stop": `["."]`, "seed": "7",
		"frequency_penalty": "1", "presence_penalty": "-1", "parallel_tool_calls": "false", "tool_choice": `"required"`,
		"response_format": `{"type":"json_schema","json_schema":{"name":"answer","schema":{"type":"object"}}}`,
		"logit_bias":      `{"5":-100}`,
		"tools":           `[{"type":"function","function":{"name":"get_time","description":"","parameters":` + schema + `}}]`,
	} {
		if got := r.engine.LastChat().Field(field); got != want {
			t.Errorf("%s is %s", field, got)
		}
	}
	for _, name := range request.Options.Names() {
		if !declares(r.await(isReady), proto.OptionCapability(name)) {
			t.Errorf("%s is honoured but not declared", name)
		}
	}
}

func TestWhatCannotBeHonouredIsRefusedBeforeTheEngine(t *testing.T) {
	withOptions := func(options *proto.ChatOptions) *proto.ChatRequestMessage {
		request := question("Hi", options)
		request.Tools = weatherTool()
		return request
	}
	hi := []*proto.Message{user("Hi")}
	r := startScripted(t, enginetest.Config{Dialect: enginetest.Ollama, CallsTools: true}, Config{})
	for code, requests := range map[proto.FhsErrorCode][]*proto.ChatRequestMessage{
		proto.UnsupportedCapability: {
			{Messages: hi, Model: "another"},
			{Messages: hi, Artifacts: []*proto.ArtifactRef{{}}},
			withOptions(&proto.ChatOptions{LogitBias: "{}"}),
			withOptions(&proto.ChatOptions{Grammar: "root ::= [0-9]"}),
		},
		proto.InvalidArguments: {
			{},
			{Messages: []*proto.Message{{Role: "wizard"}}},
			{Messages: []*proto.Message{{Role: "assistant", ToolCalls: []*proto.ToolCall{{}}}}},
			{Messages: hi, Tools: []*proto.ToolDefinition{{}}},
			question(strings.Repeat("x", minRequestBytes), nil),
			withOptions(&proto.ChatOptions{Temperature: new(math.NaN())}),
			withOptions(&proto.ChatOptions{TopP: new(1.5)}),
			withOptions(&proto.ChatOptions{MaxTokens: new(int32(0))}),
			withOptions(&proto.ChatOptions{Stop: []string{""}}),
			withOptions(&proto.ChatOptions{ResponseFormat: `{"type":"json_schema"}`}),
			withOptions(&proto.ChatOptions{ResponseFormat: `{`}),
			withOptions(&proto.ChatOptions{ToolChoice: `{"function":{"name":"absent"}}`}),
			withOptions(&proto.ChatOptions{ToolChoice: `sometimes`}),
			withOptions(&proto.ChatOptions{ToolSchemas: []string{"{}", "{}"}}),
			withOptions(&proto.ChatOptions{ToolSchemas: []string{strings.Repeat(`{"a":`, 5000) + "1" + strings.Repeat("}", 5000)}}),
		},
	} {
		for i, request := range requests {
			if _, err := r.try(request); proto.CodeOf(err) != code {
				t.Errorf("%s, request %d: %v", code, i, err)
			}
		}
	}
	if r.engine.Chats() != 0 || declares(r.await(isReady), proto.OptionCapability("logit_bias")) {
		t.Errorf("the engine got %d requests, or logit_bias is declared", r.engine.Chats())
	}
}
