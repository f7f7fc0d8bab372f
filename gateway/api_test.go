package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	client "github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
	"github.com/fhsnode/fhsnode/star"
)

const hello = `"messages":[{"role":"user","content":"Hi"}]`

type rig struct {
	client.Client
	t       testing.TB
	url     string
	engines map[string]*enginetest.Engine
}

// newRig puts a gateway in front of one Star for each engine.
func newRig(t *testing.T, engines ...enginetest.Config) *rig {
	t.Parallel()
	swarm, byDID := nodetest.Loopback(t), map[string]*enginetest.Engine{}
	var stars []*nodetest.Member
	for _, config := range engines {
		engine := enginetest.Start(t, config)
		service, err := star.New(star.Config{EngineURL: engine.URL, Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		stars = append(stars, swarm.Add(node.Config{Service: service}))
		byDID[string(stars[len(stars)-1].DID())] = engine
	}
	r := serve(t, swarm.Add(node.Config{}), stars...)
	r.engines = byDID
	return r
}

func handlerOf(t testing.TB, gateway *nodetest.Member) *http.ServeMux {
	mux := http.NewServeMux()
	if err := MountAPI(mux, APIConfig{Node: gateway.Node, Aliases: map[string]string{"gpt-5": "auto", "lost": "absent"}}).Run(t.Context()); err != nil {
		t.Fatal(err)
	}
	return mux
}

func serve(t testing.TB, gateway *nodetest.Member, providers ...*nodetest.Member) *rig {
	gateway.AwaitPeers(t, providers...)
	server := httptest.NewServer(handlerOf(t, gateway))
	t.Cleanup(server.Close)
	return &rig{Client: client.NewClient(option.WithBaseURL(server.URL+"/v1/"), option.WithAPIKey("none"), option.WithMaxRetries(0)), t: t, url: server.URL}
}

func (r *rig) post(ctx context.Context, body string) *http.Response {
	r.t.Helper()
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, r.url+"/v1/chat/completions", strings.NewReader(body))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { response.Body.Close() })
	return response
}

// expect returns the provider of a reply that has that status and text.
func (r *rig) expect(body string, status int, text string) string {
	r.t.Helper()
	response := r.post(r.t.Context(), body)
	if got, _ := io.ReadAll(response.Body); response.StatusCode != status || !strings.Contains(string(got), text) {
		r.t.Errorf("%s: got %d %s, want %d with %s", body, response.StatusCode, got, status, text)
	}
	return response.Header.Get("X-FHS-Provider")
}

func hi() client.ChatCompletionNewParams {
	return client.ChatCompletionNewParams{Model: "auto", Messages: []client.ChatCompletionMessageParamUnion{client.UserMessage("Hi")}}
}

func (r *rig) stream(params client.ChatCompletionNewParams) (*client.ChatCompletion, error) {
	var whole client.ChatCompletionAccumulator
	stream := r.Chat.Completions.NewStreaming(r.t.Context(), params)
	defer stream.Close()
	for stream.Next() {
		if !whole.AddChunk(stream.Current()) {
			r.t.Errorf("a chunk does not fit: %s", stream.Current().RawJSON())
		}
	}
	return &whole.ChatCompletion, stream.Err()
}

func TestPlainAndStreamedAnswersAgree(t *testing.T) {
	const schema = `{"type":"object","properties":{"days":{"type":"array","items":{"type":"integer","minimum":1}}}}`
	r := newRig(t, enginetest.Config{CallsTools: true, Chat: func(reply *enginetest.Reply, request enginetest.Request) {
		if !strings.Contains(request.Field("tools"), schema) {
			t.Errorf("the schema was changed: %s", request.Field("tools"))
		}
		reply.Text("Let me", " look.\n\ndata: [DONE]\n\n")
		reply.ToolCall("a", "weather", `{"days":[1,2]}`)
		reply.ToolCall("b", "weather", `{"days":[0]}`)
		reply.Finish("tool_calls")
	}})
	params := hi()
	params.StreamOptions.IncludeUsage = client.Bool(true)
	params.SetExtraFields(map[string]any{"tools": rawJSON(`[{"type":"function","function":{"name":"weather","parameters":` + schema + `}}]`)})
	plain, err := r.Chat.Completions.New(t.Context(), params)
	streamed, streamErr := r.stream(params)
	if err := errors.Join(err, streamErr); err != nil {
		t.Fatal(err)
	}
	for _, got := range []*client.ChatCompletion{plain, streamed} {
		choice := got.Choices[0]
		text := fmt.Sprint(got.Model, "|", choice.Message.Role, "|", choice.Message.Content, "|", choice.FinishReason)
		for _, call := range choice.Message.ToolCalls {
			text += "|" + call.ID + call.Function.Name + call.Function.Arguments
		}
		if want := "scripted|assistant|Let me look.\n\ndata: [DONE]\n\n|tool_calls|aweather{\"days\":[1,2]}|bweather{\"days\":[0]}"; text != want {
			t.Errorf("got %q", text)
		}
		if counts := got.Usage; counts.PromptTokens == 0 || counts.CompletionTokens == 0 || counts.TotalTokens != counts.PromptTokens+counts.CompletionTokens {
			t.Errorf("usage %+v", counts)
		}
	}
	r.expect(`{`+hello+`,"tools":[{"type":"function","function":{"name":"weather","strict":true,"parameters":`+schema+`}}]}`, 502, "strict schema")
}

type rawJSON string

func (r rawJSON) MarshalJSON() ([]byte, error) { return []byte(r), nil }

func TestFailuresHaveTheirStatus(t *testing.T) {
	r := newRig(t, enginetest.Config{Dialect: enginetest.Generic})
	r.expect(`{`+hello+`,"model":"gpt-4o"}`, 404, `it has [\"scripted\"]`)
	r.expect(`{`+hello+`,"temperature":-1}`, 400, "temperature must be between")
	r.expect(`{`+hello+`,"grammar":"root ::= [a]","stream":true}`, 400, "grammar")
	r.expect(`{`+hello+`,"tools":[{"type":"function","function":{"name":"f"}}]}`, 400, "does not call tools")
	for _, engine := range r.engines {
		if engine.Chats() > 0 {
			t.Error("a refused request reached the engine")
		}
		r.expect(`{`+hello+`,"model":"Scripted"}`, 200, "Hello")
	}
}

func TestAnotherStarTakesOverUntilTextHasGoneOut(t *testing.T) {
	var failNext, sayFirst atomic.Bool
	seen := make(chan struct{})
	config := enginetest.Config{Chat: func(reply *enginetest.Reply, request enginetest.Request) {
		if failNext.Swap(false) {
			if sayFirst.Load() {
				reply.Text("Half an")
			}
			if request.Question() == "Wait" {
				<-seen
			}
			reply.Drop()
		}
		enginetest.Say("Whole.")(reply, request)
	}}
	r := newRig(t, config, config)
	failNext.Store(true)
	r.expect(`{`+hello+`,"stream":true}`, 200, `"content":"Whole."`)
	failNext.Store(true)
	sayFirst.Store(true)
	r.expect(`{`+hello+`}`, 200, `"content":"Whole."`)

	failNext.Store(true)
	response := r.post(t.Context(), `{"messages":[{"role":"user","content":"Wait"}],"stream":true}`)
	close(seen)
	events, err := io.ReadAll(response.Body)
	if text := string(events); err == nil || !strings.Contains(text, `data: {"error":`) || strings.Contains(text, "Whole") || strings.Contains(text, "[DONE]") {
		t.Errorf("a broken answer must end in an error: %v\n%s", err, events)
	}
}

func TestAConversationStaysOnItsStarEvenIfAnotherIsIdle(t *testing.T) {
	config := enginetest.Config{Slots: 8, Chat: func(reply *enginetest.Reply, request enginetest.Request) {
		if reply.Text("Yes."); request.Question() == "Hold" {
			<-reply.Context().Done()
		}
		reply.Finish("stop")
	}}
	r := newRig(t, config, config)
	var home string
	leave := func() {}
	// On a loaded machine a Star can miss an auction. Without affinity, the idle Star would win each time.
	nodetest.Eventually(t, "a conversation to stay on its Star", func() bool {
		leave()
		ctx, cancel := context.WithCancel(t.Context())
		leave = cancel
		history := `{"role":"user","content":"` + rand.Text() + `"}`
		home = r.expect(`{"messages":[`+history+`]}`, 200, "Yes.")
		for range 4 {
			history += `,{"role":"assistant","content":"Yes."},{"role":"user","content":"Hold"}`
			if r.post(ctx, `{"stream":true,"messages":[`+history+`]}`).Header.Get("X-FHS-Provider") != home {
				return false
			}
		}
		return true
	})
	nodetest.Eventually(t, "a new conversation to go to the idle Star", func() bool { return r.expect(`{`+hello+`}`, 200, "Yes.") != home })
	if active := r.engines[home].Active(); active < 4 {
		t.Errorf("%d answers are under way", active)
	}
	leave()
	nodetest.Eventually(t, "the engine to hear that its clients have left", func() bool { return r.engines[home].Active() == 0 })
}

func TestOnlyTrustedProvidersAreListedAndAsked(t *testing.T) {
	t.Parallel()
	swarm := nodetest.Loopback(t)
	service, _ := star.New(star.Config{EngineURL: enginetest.Start(t, enginetest.Config{Model: "org/stranger"}).URL})
	stranger, trusted := swarm.Add(node.Config{Service: service}), swarm.Add(node.Config{Service: missiontest.NewStar(missiontest.Echo)})
	r := serve(t, swarm.Add(node.Config{Providers: []proto.DID{trusted.DID()}}), stranger, trusted)
	if list, err := r.Models.List(t.Context()); err != nil || len(list.Data) != 3 || list.Data[0].ID != missiontest.Model || list.Data[1].ID != "auto" || list.Data[2].ID != "gpt-5" {
		t.Errorf("%v, %v", list, err)
	}
	if got := r.expect(`{`+hello+`}`, 200, `"finish_reason":"stop"}]}`); got != string(trusted.DID()) {
		t.Errorf("answered by %s", got)
	}
	r.expect(`{`+hello+`,"model":"org/stranger"}`, 403, "not trusted")
	if model, err := serve(t, swarm.Add(node.Config{}), stranger).Models.Get(t.Context(), "org/stranger"); err != nil || model.ID != "org/stranger" {
		t.Errorf("%v, %v", model, err)
	}
}
