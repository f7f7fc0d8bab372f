package e2e

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

const gatewayToken = "0123456789abcdef"

// httpURL is where a process with --http serves.
func (p *process) httpURL() string { p.tb.Helper(); return p.await(`serving HTTP" url=(\S+)\n`) }

// openAIGateway is `fhsnode gateway`, with the official client. That does not retry, which would hide failures.
type openAIGateway struct {
	*process
	openai.Client
}

// startOpenAIGateway returns when the gateway has heard from the swarm's providers.
func startOpenAIGateway(m *machine, args ...string) *openAIGateway {
	m.tb.Helper()
	p := m.start(append([]string{"gateway", "--http", "0"}, args...)...)
	p.await("joined the swarm")
	g := &openAIGateway{p, openAIClient(p.httpURL())}
	eventually(m.tb, "a model", func() bool { list, err := g.Models.List(m.tb.Context()); return err == nil && len(list.Data) > 0 })
	return g
}

func openAIClient(url string) openai.Client {
	return openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey(gatewayToken), option.WithMaxRetries(0))
}

func openAIQuestion(text string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{Model: "auto", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(text)}}
}

// complete asks in either way. After an error, the answer holds what had streamed.
func (g *openAIGateway) complete(ctx context.Context, streamed bool, params openai.ChatCompletionNewParams, options ...option.RequestOption) (*openai.ChatCompletion, http.Header, error) {
	response := &http.Response{}
	options = append(options, option.WithResponseInto(&response))
	if !streamed {
		answer, err := g.Chat.Completions.New(ctx, params, options...)
		return cmp.Or(answer, &openai.ChatCompletion{}), cmp.Or(response, &http.Response{}).Header, err
	}
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	var whole openai.ChatCompletionAccumulator
	stream := g.Chat.Completions.NewStreaming(ctx, params, options...)
	defer stream.Close()
	for stream.Next() {
		whole.AddChunk(stream.Current())
	}
	return &whole.ChatCompletion, cmp.Or(response, &http.Response{}).Header, stream.Err()
}

func (g *openAIGateway) mustComplete(streamed bool, params openai.ChatCompletionNewParams, options ...option.RequestOption) (*openai.ChatCompletion, http.Header) {
	g.tb.Helper()
	answer, header, err := g.complete(g.tb.Context(), streamed, params, options...)
	if err != nil {
		g.tb.Fatal(err)
	}
	return answer, header
}

func (g *openAIGateway) embeddings(name string, texts ...string) (vectors [][]float32, err error) {
	list, err := g.Embeddings.New(g.tb.Context(), openai.EmbeddingNewParams{Model: name, Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: texts}})
	if err != nil {
		return nil, err
	}
	vectors = make([][]float32, len(list.Data))
	for _, item := range list.Data {
		for _, value := range item.Embedding {
			vectors[item.Index] = append(vectors[item.Index], float32(value))
		}
	}
	return vectors, nil
}

func TestOfficialClientsUseARealSwarm(t *testing.T) {
	needsModel(t)
	m, name := newMachine(t), model.ID(model.Demo)
	star := m.node("star", "--model", model.Demo, "--chat-template", enginetest.ToolTemplate(t), "--llama-flags=--threads 1")
	m.node("satellite", "--model", model.Demo, "--bootstrap", star.addr())
	g := startOpenAIGateway(m, "--http-token", gatewayToken)

	for way, streamed := range map[string]bool{"plain": false, "streamed": true} {
		params := openAIQuestion("What is the capital of France? Answer in one sentence.")
		params.Temperature, params.MaxTokens = openai.Float(0), openai.Int(60)
		answer, header := g.mustComplete(streamed, params)
		t.Logf("Go, %s: %q", way, answer.Choices[0].Message.Content)
		if !strings.Contains(answer.Choices[0].Message.Content, "Paris") || answer.Model != name || answer.Usage.CompletionTokens == 0 || header.Get("X-FHS-Provider") != star.did() {
			t.Errorf("%+v\n%v", answer, header)
		}

		params.Messages, params.Tools = weatherHistory(), []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
			Name: "get_weather", Description: openai.String("Get the weather in a city"),
			Parameters: openai.FunctionParameters{"type": "object", "properties": map[string]any{"city": map[string]string{"type": "string"}}, "required": []string{"city"}},
		})}
		answer, _ = g.mustComplete(streamed, params)
		asked := answer.Choices[0].Message
		if len(asked.ToolCalls) != 1 || strings.ReplaceAll(asked.ToolCalls[0].Function.Arguments, " ", "") != `{"city":"Madrid"}` || answer.Choices[0].FinishReason != "tool_calls" {
			t.Fatalf("%+v", answer)
		}
		params.Messages = append(params.Messages, asked.ToParam(), openai.ToolMessage("Sunny", asked.ToolCalls[0].ID))
		answer, _ = g.mustComplete(streamed, params)
		t.Logf("Go, %s: get_weather(%s), then %q", way, asked.ToolCalls[0].Function.Arguments, answer.Choices[0].Message.Content)
		if !strings.Contains(answer.Choices[0].Message.Content, "Madrid") {
			t.Errorf("%+v", answer)
		}
	}

	references := slices.DeleteFunc(modeltest.SmolLM2Vectors(t), func(r modeltest.Reference) bool { return r.Text == "" })[:8]
	var texts []string
	for _, reference := range references {
		texts = append(texts, reference.Text)
	}
	vectors, err := g.embeddings(name, texts...)
	if err != nil {
		t.Fatal(err)
	}
	for i, reference := range references {
		if cosine := modeltest.Cosine(vectors[i], reference.Mean); !(cosine > 0.99) {
			t.Errorf("%q has cosine %f with PyTorch's vector", reference.Text, cosine)
		}
	}

	for _, script := range [][]string{{"testdata/openai_client.py", name}, {"testdata/dialect_clients.py", g.httpURL(), gatewayToken, name}} {
		python := exec.CommandContext(t.Context(), cmp.Or(os.Getenv("FHSNODE_TEST_PYTHON"), "python3"), script...)
		python.Env = append(os.Environ(), "OPENAI_BASE_URL="+g.httpURL()+"/v1", "OPENAI_API_KEY="+gatewayToken, "no_proxy=127.0.0.1")
		printed, err := python.CombinedOutput()
		if t.Logf("Python:\n%s", printed); err != nil {
			t.Errorf("%s: %v (`make test` installs its clients and sets FHSNODE_TEST_PYTHON)", script[0], err)
		}
	}
	if status := g.stop(); status != 0 || strings.Contains(g.log(), "France") || strings.Contains(g.log(), gatewayToken) {
		t.Errorf("status %d, and the log must hold neither prompt nor token", status)
	}
}

// weatherHistory shows two calls, without which so small a model makes none.
func weatherHistory() (messages []openai.ChatCompletionMessageParamUnion) {
	for _, city := range []string{"Oslo", "Lima"} {
		var call openai.ChatCompletionAssistantMessageParam
		call.ToolCalls = []openai.ChatCompletionMessageToolCallUnionParam{{OfFunction: &openai.ChatCompletionMessageFunctionToolCallParam{
			ID: city, Function: openai.ChatCompletionMessageFunctionToolCallFunctionParam{Name: "get_weather", Arguments: `{"city":"` + city + `"}`},
		}}}
		messages = append(messages, openai.UserMessage("What is the weather in "+city+"?"), openai.ChatCompletionMessageParamUnion{OfAssistant: &call},
			openai.ToolMessage("Sunny", city), openai.AssistantMessage("It is sunny in "+city+"."))
	}
	return append(messages, openai.UserMessage("What is the weather in Madrid?"))
}

func TestKillingAStarUnderLoadFailsOnlyAnswersThatHadBegunToStream(t *testing.T) {
	needsModel(t)
	const clients, afterKill = 6, 2
	hub := newMachine(t).node("bootstrap")
	flags := []string{"--bootstrap", hub.addr(), "--model", model.Demo, "--slots", "2", "--context", "256", "--llama-flags=--threads 1", "--http", "0"}
	victim := newMachine(t).node("star", flags...)
	newMachine(t).node("star", flags...)
	g := startOpenAIGateway(newMachine(t), "--bootstrap", hub.addr())

	var answered, broken atomic.Int32
	var load sync.WaitGroup
	for client := range clients {
		load.Go(func() {
			params := openAIQuestion("Tell a long story.")
			params.MaxTokens = openai.Int(12)
			for left := afterKill; left > 0 && !t.Failed(); {
				if victim.hasExited() {
					left--
				}
				answer, header, err := g.complete(t.Context(), client%2 == 0, params)
				switch {
				case err == nil && answer.Choices[0].Message.Content != "" && answer.Choices[0].FinishReason != "":
					answered.Add(1)
				case err != nil && len(answer.Choices) > 0 && header.Get("X-FHS-Provider") == victim.did():
					broken.Add(1)
				default:
					t.Errorf("a request that had not begun to stream ended with %v: %+v", err, answer)
				}
			}
		})
	}
	eventually(t, "the Star to have full slots and a queue", func() bool {
		_, metrics := httpGet(t, victim.httpURL()+"/metrics")
		return t.Failed() || answered.Load() > 0 && !strings.Contains(metrics, "\nfhsnode_missions_queued 0\n")
	})
	victim.kill()
	before := answered.Load()
	load.Wait()
	t.Logf("%d requests were answered before the kill and %d after it; %d broke off in mid-stream", before, answered.Load()-before, broken.Load())
}

func httpGet(tb testing.TB, url string) (status int, body string) {
	tb.Helper()
	response, err := http.Get(url)
	if err != nil {
		tb.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func TestTheCacheGivesStreamedAndPlainRequestsTheSameAnswer(t *testing.T) {
	m := newMachine(t)
	engine := enginetest.Start(t, enginetest.Config{Chat: func(reply *enginetest.Reply, request enginetest.Request) {
		enginetest.Say("You asked: ", request.Question(), "\n\n«Voilà» ")(reply, request)
	}})
	star := m.node("star", "--engine-url", engine.URL, "--cache", "--http", "0")
	g := startOpenAIGateway(m)
	entries := func(count string) {
		eventually(t, "the cache's entries", func() bool {
			_, metrics := httpGet(t, star.httpURL()+"/metrics")
			return strings.Contains(metrics, `fhsnode_cache_entries{tier="monster196884"} `+count+"\n")
		})
	}
	ask := func(streamed bool, question, control, want string) *openai.ChatCompletion {
		t.Helper()
		before := engine.Chats()
		answer, header := g.mustComplete(streamed, openAIQuestion(question), option.WithHeader("Cache-Control", control))
		if hit := want == "hit"; header.Get("X-FHS-Cache") != want || hit != (engine.Chats() == before) || hit != (header.Get("X-FHS-Producer") == star.did()) {
			t.Errorf("%q with %q: want a %s, got %v", question, control, want, header)
		}
		return answer
	}
	for i, count := range []string{"1", "2"} {
		question, streamFirst := "Question "+count, i == 0
		first := ask(streamFirst, question, "", "miss")
		entries(count)
		second := ask(!streamFirst, question, "", "hit")
		if a, b := first.Choices[0], second.Choices[0]; a.Message.Content != b.Message.Content || a.FinishReason != b.FinishReason || first.Model != second.Model {
			t.Errorf("%+v\nthen %+v", first, second)
		}
	}
	ask(false, "Question 1", "private, No-Cache", "bypass")
	ask(false, "A secret", "no-store", "miss")
	ask(true, "A secret", "no-store", "miss")
	entries("2")
}

func TestAModelsNameKeepsItsVectorsAfterTheGatewayRestarts(t *testing.T) {
	m := newMachine(t)
	dir := modeltest.TinyQwen2(t)
	name := model.ID(dir)
	hub := m.node("bootstrap")
	satellite := m.node("satellite", "--model", dir, "--bootstrap", hub.addr())
	g := startOpenAIGateway(m)
	did := g.did()
	if vectors, err := g.embeddings(name, slices.Repeat([]string{"one", "two"}, 600)...); err != nil || len(vectors) != 1200 || !(modeltest.Cosine(vectors[1], vectors[1199]) > 0.9999) {
		t.Fatalf("%d vectors, %v", len(vectors), err)
	}
	refused := func(status int, saying string, options ...option.RequestOption) {
		t.Helper()
		_, err := g.Embeddings.New(t.Context(), openai.EmbeddingNewParams{Model: name, Input: openai.EmbeddingNewParamsInputUnion{OfString: openai.String("one")}}, options...)
		if failure, ok := errors.AsType[*openai.Error](err); !ok || failure.StatusCode != status || !strings.Contains(failure.Message, saying) {
			t.Errorf("got %v, want %d with %q", err, status, saying)
		}
	}
	refused(400, "cannot be shortened", option.WithJSONSet("dimensions", 3))
	refused(400, "token ids", option.WithJSONSet("input", [][]int{{1, 2}}))
	refused(400, "input[1]", option.WithJSONSet("input", []string{"a", ""}))
	refused(400, "input[1]", option.WithJSONSet("input", []string{"a", strings.Repeat("long ", 100_000)}))
	refused(404, name, option.WithJSONSet("model", "text-embedding-3-small"))

	g.stop()
	satellite.stop()
	m.node("satellite", "--model", dir, "--pooling", "last", "--bootstrap", hub.addr())
	if g = startOpenAIGateway(m); g.did() != did {
		t.Error("the gateway has a new identity")
	}
	refused(422, "has stood for")
}

func TestATokenGuardsAllButTheProbes(t *testing.T) {
	m := newMachine(t)
	hub := m.node("bootstrap", "--http", "0", "--http-token", gatewayToken)
	m.fails("choose another address", "gateway", "--http", strings.TrimPrefix(hub.httpURL(), "http://"))
	for path, want := range map[string]int{"/healthz": 200, "/readyz": 200, "/": 401, "/status.json": 401, "/metrics": 401, "/v1/models": 401, "/api/v1/cache/stats": 401} {
		if status, body := httpGet(t, hub.httpURL()+path); status != want {
			t.Errorf("%s: %d %s", path, status, body)
		}
	}
}
