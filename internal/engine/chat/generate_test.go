package chat

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
)

var allDialects = map[Kind]enginetest.Dialect{
	LlamaCPP: enginetest.LlamaCPP, Ollama: enginetest.Ollama, VLLM: enginetest.VLLM, Generic: enginetest.Generic,
	LlamaSwap: enginetest.LlamaSwap, LMStudio: enginetest.LMStudio,
}

func offered() []Tool {
	return []Tool{{Name: "get_weather", Schema: []byte("{}")}, {Name: "get_time", Schema: []byte("{}")}}
}

func discover(t testing.TB, config enginetest.Config) (*Model, *enginetest.Engine) {
	scripted := enginetest.New(config)
	found, err := Discover(t.Context(), scripted.Client(t), Config{})
	if err != nil {
		t.Fatal(err)
	}
	return found[0], scripted
}

// generate also checks that the pieces add up to the answer.
func generate(t *testing.T, config enginetest.Config, request Request) (Answer, error) {
	t.Helper()
	found, scripted := discover(t, config)
	var streamed strings.Builder
	request.Messages = append(request.Messages, Message{Role: "user", Content: "Hi"})
	answer, err := found.Generate(t.Context(), request, func(text string) { streamed.WriteString(text) })
	if err == nil && streamed.String() != answer.Text {
		t.Errorf("streamed %q, but the answer is %q", &streamed, answer.Text)
	}
	if scripted.Chats() != 1 {
		t.Errorf("the engine was asked %d times", scripted.Chats())
	}
	return answer, err
}

func raw(stream string) enginetest.Config {
	return enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) { reply.Raw(stream) }}
}

func TestEveryEngineStreamsTextWithUsage(t *testing.T) {
	for kind, dialect := range allDialects {
		answer, err := generate(t, enginetest.Config{Dialect: dialect, Chat: enginetest.Say("A", "\n\"b\"", " é", "\\", " 🙂")}, Request{})
		if err != nil || answer.Text != "A\n\"b\" é\\ 🙂" || answer.FinishReason != FinishStop || answer.CompletionTokens != 5 || answer.PromptTokens == 0 {
			t.Errorf("%s: %+v, %v", kind, answer, err)
		}
	}
}

const plainStream = `data: {"choices":[{"delta":{"content":"Hel"}}]}

data: {"choices":[{"delta":{"content":"lo"}}]}

data: {"choices":[{"delta":{},"finish_reason":"stop"}]}

data: [DONE]

`

func legalStreams() map[string]string {
	return map[string]string{
		"plain":             plainStream,
		"CRLF":              strings.ReplaceAll(plainStream, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(plainStream, "\n", "\r"),
		"byte order mark":   "\ufeff" + plainStream,
		"no space":          strings.ReplaceAll(plainStream, "data: ", "data:"),
		"comments":          strings.ReplaceAll(plainStream, "data:", ": ping\n\n:error\ndata:"),
		"other fields":      strings.ReplaceAll(plainStream, "data:", "event: message\nid: 7\nretry: 10\ndata:"),
		"several lines":     strings.ReplaceAll(plainStream, `"choices":`, "\"choices\":\r\ndata: "),
		"empty events":      "data\n\ndata:\n\ndata:  \n\n" + plainStream,
		"no choices":        "data: {\"choices\":[]}\n\ndata: {\"choices\":null,\"usage\":null,\"error\":null}\n\ndata: {}\n\n" + plainStream,
		"null content":      `data: {"choices":[{"delta":{"role":"assistant","content":null,"tool_calls":null}}]}` + "\n\n" + plainStream,
		"no DONE":           strings.TrimSuffix(plainStream, "data: [DONE]\n\n"),
		"CRLF, cut short":   strings.ReplaceAll(strings.TrimSuffix(plainStream, "\ndata: [DONE]\n\n"), "\n", "\r\n"),
		"no last line end":  strings.TrimSpace(plainStream),
		"text with the end": `data: {"choices":[{"delta":{"content":"Hello"},"finish_reason":"stop"}]}` + "\n\n",
	}
}

func TestEveryLegalEventStreamGivesTheSameAnswer(t *testing.T) {
	streams := legalStreams()
	streams["a very long line"] = strings.Replace(plainStream, "{", `{"padding":"`+strings.Repeat("x", 3<<20)+`",`, 1)
	for name, stream := range streams {
		if answer, err := generate(t, raw(stream), Request{}); err != nil || answer.Text != "Hello" {
			t.Errorf("%s: %+v, %v", name, answer, err)
		}
	}
}

func TestAFailureInsideAStreamIsNeverAShortSuccess(t *testing.T) {
	const done = "data: [DONE]\n\n"
	then := func(text string) func(*enginetest.Reply) { return func(reply *enginetest.Reply) { reply.Raw(text) } }
	for name, fail := range map[string]func(*enginetest.Reply){
		"error object":      then(`data: {"error":{"code":500,"message":"secret"}}` + "\n\n" + done),
		"error string":      then(`data: {"error":"secret"}` + "\n\n" + done),
		"error line":        then(`error: {"code":500,"message":"secret"}` + "\n\n" + done),
		"error event":       then("event: error\ndata: secret\n\n" + done),
		"object error":      then(`data: {"object":"error","message":"secret"}` + "\n\n" + done),
		"error in a choice": then(`data: {"choices":[{"finish_reason":"stop","error":{"message":"secret"}}]}` + "\n\n" + done),
		"bare JSON":         then(`{"error":"secret"}` + "\n"),
		"not JSON":          then("data: secret\n\n" + done),
		"half an event":     then(`data: {"choices":[{"delta":{"content":"secr`),
		"DONE alone":        then(done),
		"just stops":        then(""),
		"aborted":           func(reply *enginetest.Reply) { reply.Finish("abort") },
		"crash":             (*enginetest.Reply).Drop,
		"endless answer":    func(reply *enginetest.Reply) { reply.Text(strings.Repeat("x", maxAnswerBytes)); reply.Finish("stop") },
	} {
		for _, dialect := range []enginetest.Dialect{enginetest.LlamaCPP, enginetest.Ollama} {
			_, err := generate(t, enginetest.Config{Dialect: dialect, Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
				reply.Text("Half an")
				fail(reply)
			}}, Request{})
			if kind := engine.KindOf(err); kind != engine.Failed && kind != engine.BadAnswer && kind != engine.Unavailable || strings.Contains(err.Error(), "secr") {
				t.Errorf("%s on dialect %d: %v", name, dialect, err)
			}
		}
	}
}

func TestReasoningStaysOutOfTheAnswer(t *testing.T) {
	for _, field := range []string{"reasoning_content", "reasoning", "thinking"} {
		think := func(text, finish string) (Answer, error) {
			return generate(t, enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
				reply.Delta(fmt.Sprintf(`{%q:"Let me see."}`, field))
				reply.Text(text)
				reply.Finish(finish)
			}}, Request{})
		}
		if answer, err := think("Four.", "stop"); err != nil || answer.Text != "Four." {
			t.Errorf("%s: %+v, %v", field, answer, err)
		}
		if _, err := think("", "length"); err == nil || !strings.Contains(err.Error(), "ran out of tokens while it was still reasoning") {
			t.Errorf("%s: %v", field, err)
		}
		if _, err := think("\n", "stop"); err == nil || !strings.Contains(err.Error(), "reasoned but gave no answer") {
			t.Errorf("%s: %v", field, err)
		}
	}
}

func TestTheFirstTokenAndLaterOnesHaveSeparateLimits(t *testing.T) {
	for name, c := range map[string]struct {
		beforeFirst, between time.Duration
		says                 string
	}{
		"a slow box":     {9 * time.Minute, 90 * time.Second, ""},
		"no first token": {11 * time.Minute, time.Second, "no first token"},
		"a stall":        {90 * time.Second, 3 * time.Minute, "fell silent"},
	} {
		synctest.Test(t, func(t *testing.T) {
			_, err := generate(t, enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
				reply.Delta(`{"role":"assistant"}`)
				pause := c.beforeFirst
				for range 20 {
					// Keep-alive comments are no progress.
					for until := time.Now().Add(pause); time.Now().Before(until); {
						select {
						case <-time.After(time.Second):
							reply.Raw(": ping\n\n")
						case <-reply.Context().Done():
							return
						}
					}
					reply.Text("word ")
					pause = c.between
				}
				reply.Finish("stop")
			}}, Request{})
			if c.says == "" && err != nil || c.says != "" && (engine.KindOf(err) != engine.Timeout || !strings.Contains(err.Error(), c.says)) {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
}

func TestLeavingClosesTheEngineRequestAtOnce(t *testing.T) {
	for _, sent := range [][]string{nil, {"Once"}} {
		synctest.Test(t, func(t *testing.T) {
			found, scripted := discover(t, enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
				reply.Text(sent...)
				<-reply.Context().Done()
			}})
			ctx, leave := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, leave)
			_, err := found.Generate(ctx, Request{}, func(string) {})
			synctest.Wait()
			if !errors.Is(err, context.Canceled) || scripted.Chats() != 1 || scripted.Active() != 0 {
				t.Errorf("after %q: %v, %d requests open", sent, err, scripted.Active())
			}
		})
	}
}

func TestOllamaIsToldNotToCutThePrompt(t *testing.T) {
	found, scripted := discover(t, enginetest.Config{Dialect: enginetest.Ollama, Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
		reply.Fail(400, `{"error":"the input length exceeds the context length"}`)
	}})
	_, err := found.Generate(t.Context(), Request{
		Messages: []Message{
			{Role: "assistant", ToolCalls: []ToolCall{{"a", "get_time", []byte(`{"zone":"UTC"}`)}}},
			{Role: "tool", ToolCallID: "a", Content: "noon"},
		},
		Sampling: Sampling{Temperature: new(0.0)}, MaxTokens: 7,
		WantJSON: true, Schema: []byte(`{"type":"string"}`),
	}, func(string) {})
	if engine.KindOf(err) != engine.TooLong || !strings.Contains(err.Error(), "4096") {
		t.Errorf("got %v", err)
	}
	for field, want := range map[string]string{
		"truncate": "false", "shift": "false", "options": `{"temperature":0,"num_predict":7}`, "format": `{"type":"string"}`,
		"messages": `[{"role":"assistant","content":"","tool_calls":[{"id":"a","function":{"name":"get_time","arguments":{"zone":"UTC"}}}]},` +
			`{"role":"tool","content":"noon","tool_call_id":"a","tool_name":"get_time"}]`,
	} {
		if got := scripted.LastChat().Field(field); got != want {
			t.Errorf("%s is %s", field, got)
		}
	}
}

func TestOllamaIsNotAskedForWhatWouldReloadOrRefuseTheModel(t *testing.T) {
	found, scripted := discover(t, enginetest.Config{Dialect: enginetest.Ollama, Routes: map[string]http.HandlerFunc{
		"/api/version": answering(200, `{"version":"0.30.0"}`), "/api/show": answering(200, `{"capabilities":["completion"]}`),
	}})
	_, err := found.Generate(t.Context(), Request{Thinking: Thinking{Enabled: new(true)}}, func(string) {})
	if sent := scripted.LastChat(); err != nil || sent.Field("shift") != "" || sent.Field("think") != "" || sent.Field("truncate") != "false" {
		t.Errorf("sent %s: %v", sent.Body, err)
	}
}

func TestProseIsAnErrorWhereJSONWasAskedFor(t *testing.T) {
	if _, err := generate(t, enginetest.Config{}, Request{WantJSON: true}); engine.KindOf(err) != engine.BadAnswer {
		t.Errorf("got %v", err)
	}
}
