package e2e

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// callerOfStar joins a Star's swarm from inside the test, for what `ask` cannot send.
func callerOfStar(tb testing.TB, star *process) *node.Node {
	tb.Helper()
	caller, err := node.Join(tb.Context(), node.Config{Bootstrap: []string{star.addr()}})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = caller.Close() })
	return caller
}

// llamaServers returns the process of each llama-server that the node has started, oldest first.
func llamaServers(star *process) []*os.Process {
	var servers []*os.Process
	for _, match := range regexp.MustCompile(`the engine is running.* pid=(\d+)`).FindAllStringSubmatch(star.log(), -1) {
		pid, _ := strconv.Atoi(match[1])
		server, _ := os.FindProcess(pid)
		servers = append(servers, server)
	}
	return servers
}

func awaitLlamaServerGone(t *testing.T, server *os.Process) {
	t.Helper()
	eventually(t, "llama-server to end", func() bool {
		// In a container with no init, an ended orphan stays as a zombie.
		stat, _ := os.ReadFile("/proc/" + strconv.Itoa(server.Pid) + "/stat")
		return server.Signal(syscall.Signal(0)) != nil || strings.Contains(string(stat), ") Z ")
	})
}

func TestStarAnswersRecoversItsEngineAndLeavesNoOrphan(t *testing.T) {
	needsModel(t)
	m := newMachine(t)
	star := m.node("star", "--model", model.Demo, "--llama-flags=--threads 1 --temp 0")
	ask := func() {
		t.Helper()
		var got answer
		m.decode(&got, "ask", "--json", "--max-tokens", "40", "What is the capital of France? Answer in one sentence.")
		if !strings.Contains(got.Content, "Paris") || got.Provider != star.did() || got.Model != model.ID(model.Demo) || got.FinishReason != "stop" {
			t.Errorf("%+v", got)
		}
	}
	ask()
	star.await("tool calling is not declared")
	m.fails("tokens does not fit the engine's context of 4096", "ask", strings.Repeat("word ", 5000))

	if err := llamaServers(star)[0].Kill(); err != nil {
		t.Fatal(err)
	}
	star.await(`(?s)not taking missions.*ready for missions`)
	ask()
	if log := star.log(); strings.Contains(log, "France") || strings.Contains(log, "Paris") {
		t.Error("a prompt or an answer is in the log")
	}

	star.kill()
	awaitLlamaServerGone(t, llamaServers(star)[1])
}

func TestStarMakesARealToolCall(t *testing.T) {
	needsModel(t)
	star := newMachine(t).node("star", "--model", model.Demo, "--llama-flags=--threads 1", "--chat-template", enginetest.ToolTemplate(t))
	star.await("the model calls tools")

	request := &proto.ChatRequestMessage{
		Tools: []*proto.ToolDefinition{{Name: "get_weather", Description: "Get the current weather in a city."}},
		Options: &proto.ChatOptions{
			Temperature: new(0.0), MaxTokens: new(int32(60)),
			ToolSchemas: []string{`{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}`},
		},
	}
	// A model this small calls a tool only after it has seen that done.
	for _, city := range []string{"Oslo", "Lima", "Madrid"} {
		call := &proto.ToolCall{Id: city, Function: &proto.ToolCallFunction{
			Name: "get_weather", Arguments: proto.Object(proto.NewField("city", proto.String(city))),
		}}
		request.Messages = append(request.Messages,
			&proto.Message{Role: "user", Content: "What is the weather in " + city + "?"},
			&proto.Message{Role: "assistant", ToolCalls: []*proto.ToolCall{call}},
			&proto.Message{Role: "tool", ToolCallId: city, Content: "Sunny"},
			&proto.Message{Role: "assistant", Content: "It is sunny in " + city + "."})
	}
	request.Messages = request.Messages[:len(request.Messages)-3]
	result, err := callerOfStar(t, star).Caller().Chat(t.Context(), mission.Want{}, request, func(_ proto.DID, text string) error {
		t.Errorf("the call leaked into a delta: %q", text)
		return nil
	})
	if err != nil || len(result.ToolCalls) != 1 || result.ToolCalls[0].Id == "" ||
		string(result.ToolCalls[0].Function.Arguments.JSON()) != `{"city":"Madrid"}` {
		t.Fatalf("%v, %v", result, err)
	}

	if status := star.stop(); status != 0 {
		t.Errorf("status %d", status)
	}
	awaitLlamaServerGone(t, llamaServers(star)[0])
}

func TestStarTakesUpstreamsVariables(t *testing.T) {
	engine := enginetest.Start(t, enginetest.Config{Dialect: enginetest.Ollama, Model: "tiny:latest", Key: "key"})
	m := newMachine(t)
	m.env = []string{"LLAMA_CPP_URL=" + engine.URL + "/v1", "MODEL_ID=tiny", "MODEL_CONTEXT_WINDOW=2048", "MAX_OUTPUT_TOKENS=99", "FHSNODE_ENGINE_KEY=key"}
	m.node("star")
	if got := m.output("ask", "--model", "tiny", "Hi"); got != "Hello, world." {
		t.Errorf("got %q", got)
	}
	if options := engine.LastChat().Field("options"); options != `{"num_predict":99,"num_ctx":2048}` {
		t.Errorf("the engine got %s", options)
	}
}

func TestStarWaitsForAnEngineThatIsDown(t *testing.T) {
	engine := enginetest.Start(t, enginetest.Config{Dialect: enginetest.Generic})
	engine.SetDown(true)
	m := newMachine(t)
	star := m.start("--type", "star", "--listen", "/ip4/127.0.0.1/tcp/0/ws", "--engine-url", engine.URL)
	star.await("waiting for the engine")
	engine.SetDown(false)
	star.await("ready for missions")
	if got := m.output("ask", "Hi"); got != "Hello, world." {
		t.Errorf("got %q", got)
	}
	if address := engine.URL[len("http://"):]; strings.Contains(star.log(), address) {
		t.Error("the engine's address is in the log")
	}
}

func TestStarNamesWhatIsWrongWithItsSettings(t *testing.T) {
	engine := enginetest.Start(t, enginetest.Config{Dialect: enginetest.Generic})
	m := newMachine(t)
	fails := func(saying string, args ...string) {
		t.Helper()
		m.fails(saying, append([]string{"--type", "star", "--listen", "/ip4/127.0.0.1/tcp/0/ws"}, args...)...)
	}
	fails("not both", "--engine-url", engine.URL, "--model", "some/repo")
	fails("write it like http://", "--engine-url", "ftp://127.0.0.1")
	fails(`--model-id: it has ["scripted"]`, "--engine-url", engine.URL, "--model-id", "absent")
	fails("cannot be negative", "--engine-url", engine.URL, "--context=-1")
	if !testing.Short() {
		fails("check the model file", "--model", m.write("cut.gguf", "GGUF\x03\x00\x00\x00"))
	}
	m.env = []string{"PATH=" + m.dir}
	fails("install llama.cpp", "--model", "some/repo")
}
