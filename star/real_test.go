package star

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

const capitalQuestion = "What is the capital of France? Answer in one sentence."

// startReal runs SmolLM2 on llama-server. One thread is quickest when other tests share the cores.
func startReal(t testing.TB, config Config) *rig {
	config.ModelFile, config.ModelID = modeltest.GGUF(t, modeltest.SmolLM2(t)), "smollm2"
	config.EngineArgs = append(config.EngineArgs, "--threads", "1")
	return newRig(t, config).start()
}

func greedy(maxTokens int32) *proto.ChatOptions {
	return &proto.ChatOptions{Temperature: new(0.0), MaxTokens: &maxTokens}
}

func TestRealLlamaServer(t *testing.T) {
	r := startReal(t, Config{Slots: 2, ContextTokens: 512})
	if status := r.await(isReady); status.Slots != 2 || status.Models[0].ContextWindow != 512 {
		t.Errorf("%+v", status)
	}
	if r.current.Load().models[0].callsTools.wait(t.Context(), time.Hour) {
		t.Error("SmolLM2's own template ignores tools, yet the probe passed")
	}
	answer := r.ask(question(capitalQuestion, greedy(40)))
	if report := answer.Report; !strings.Contains(answer.Content, "Paris") || report.FinishReason != "stop" || report.PromptTokens < 20 || report.CompletionTokens < 2 {
		t.Errorf("%v", answer)
	}
	if cut := r.ask(question("Tell a long story.", greedy(3))).Report; cut.FinishReason != "length" || cut.CompletionTokens != 3 {
		t.Errorf("%v", cut)
	}
	options := greedy(40)
	options.ResponseFormat = `{"type":"json_schema","json_schema":{"name":"a","schema":` +
		`{"type":"object","properties":{"city":{"enum":["Paris","Rome"]}},"required":["city"],"additionalProperties":false}}}`
	var shaped struct{ City string }
	if text := r.ask(question(capitalQuestion, options)).Content; json.Unmarshal([]byte(text), &shaped) != nil || shaped.City == "" {
		t.Errorf("not in the schema: %q", text)
	}
	options.ResponseFormat = `{"type":"json_object"}`
	if text := r.ask(question(capitalQuestion, options)).Content; !strings.HasPrefix(text, "{") {
		t.Errorf("not an object: %q", text)
	}
	_, err := r.try(question(strings.Repeat("word ", 600), nil))
	if proto.CodeOf(err) != proto.InvalidArguments || !strings.Contains(err.Error(), "tokens does not fit the engine's context of 512") {
		t.Errorf("got %v", err)
	}
	if statuses, _ := r.history(); len(statuses) > 2 || callsTools(r.await(isReady)) {
		t.Errorf("%+v", statuses)
	}
}

func TestRealToolCall(t *testing.T) {
	r := startReal(t, Config{EngineArgs: []string{"--chat-template-file", enginetest.ToolTemplate(t)}})
	if !r.current.Load().models[0].callsTools.wait(t.Context(), time.Hour) {
		t.Fatal("the probe failed")
	}
	r.await(callsTools)
	request := &proto.ChatRequestMessage{Tools: weatherTool(), Options: greedy(60)}
	for _, city := range []string{"Oslo", "Lima"} {
		call := &proto.ToolCall{Id: city, Function: &proto.ToolCallFunction{
			Name: "get_weather", Arguments: proto.Object(proto.NewField("city", proto.String(city))),
		}}
		request.Messages = append(request.Messages,
			user("What is the weather in "+city+"?"), &proto.Message{Role: "assistant", ToolCalls: []*proto.ToolCall{call}},
			&proto.Message{Role: "tool", ToolCallId: city, Content: "Sunny"}, &proto.Message{Role: "assistant", Content: "It is sunny in " + city + "."})
	}
	request.Messages = append(request.Messages, user("What is the weather in Madrid?"))
	answer := r.ask(request)
	if len(answer.ToolCalls) != 1 || answer.ToolCalls[0].Function.Arguments.Get("city").GetStringValue() != "Madrid" || answer.Content != "" {
		t.Fatalf("%v", answer)
	}
	request.Messages = append(request.Messages,
		&proto.Message{Role: "assistant", ToolCalls: answer.ToolCalls},
		&proto.Message{Role: "tool", ToolCallId: answer.ToolCalls[0].Id, Content: "Sunny"})
	if final := r.ask(request); !strings.Contains(final.Content, "Madrid") {
		t.Errorf("%v", final)
	}
}

func TestRealRouterIsOneStarThatLoadsOnlyWhatIsAskedFor(t *testing.T) {
	file, dir := modeltest.GGUF(t, modeltest.SmolLM2(t)), t.TempDir()
	for _, name := range []string{"first-Q8_0.gguf", "second.gguf"} {
		if err := os.Symlink(file, filepath.Join(dir, name)); err != nil {
			t.Skip("needs symbolic links:", err)
		}
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	router := exec.CommandContext(t.Context(), "llama-server", "--models-dir", dir, "--port", port, "-t", "1", "-c", "1536", "-np", "3")
	router.Env = append(os.Environ(), "HOME="+dir, "LLAMA_CACHE="+t.TempDir(), "HF_HOME="+t.TempDir()) // It would list cached models too.
	router.Cancel = func() error { return router.Process.Signal(os.Interrupt) }                        // It then ends its models' processes.
	router.WaitDelay = time.Minute
	if err := router.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = router.Wait() })

	r := newRig(t, Config{EngineURL: listener.Addr().String()}).start()
	request := question(capitalQuestion, greedy(8))
	request.Model = "second"
	if answer := r.ask(request); !strings.Contains(answer.Content, "Paris") || answer.Report.Model != "second" {
		t.Errorf("%v", answer)
	}
	status := r.await(func(s mission.Status) bool { return s.Ready && modelNames(s) == "second first" })
	if status.Slots != 3 || status.Models[0].ContextWindow != 512 || !status.ModelDetails["first"].Unloaded {
		t.Errorf("%+v", status)
	}
}
