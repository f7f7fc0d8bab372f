package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// mcpServerCommand runs a server on the official Python SDK.
func mcpServerCommand(tb testing.TB) (python, script string) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("runs a real MCP server")
	}
	if python = os.Getenv("FHSNODE_TEST_PYTHON"); python == "" {
		tb.Fatal("set FHSNODE_TEST_PYTHON to a Python that has the mcp package, as make test does")
	}
	script, err := filepath.Abs("testdata/mcp_server.py")
	if err != nil {
		tb.Fatal(err)
	}
	return python, script
}

func mcpTable(tb testing.TB, rest string) string {
	tb.Helper()
	python, script := mcpServerCommand(tb)
	return fmt.Sprintf("[mcp.test]\ncommand = [%q, %q]\n%s\n", python, script, rest)
}

type mcpNumber struct{ StructuredContent struct{ Result int } }

// hasEnded counts a zombie as ended: in a container, nothing may reap it.
func hasEnded(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) != nil || strings.Contains(string(stat), ") Z ")
}

func TestMCPToolIsCalledThroughTheSwarm(t *testing.T) {
	host, caller, stranger := newMachine(t), newMachine(t), newMachine(t)
	hub := newMachine(t).node("bootstrap")
	modelHub := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a model was asked for") }))
	defer modelHub.Close()
	host.env = []string{"HF_ENDPOINT=" + modelHub.URL, "HF_TOKEN=secret", "FHSNODE_ENGINE_KEY=secret", "WANTED=passed"}
	config := host.write("node.toml", mcpTable(t, `tools = ["add", "about", "start_helper"]`+"\n"+`pass-env = ["WANTED"]`+"\n"+`env = { GIVEN = "set" }`))
	satellite := host.node("satellite", "--config", config, "--bootstrap", hub.addr(), "--allow", caller.output("id", "--type", "caller"))
	caller.env = []string{"FHSNODE_BOOTSTRAP=" + hub.addr()}

	var sum mcpNumber
	if caller.decode(&sum, "call", "add", `{"numbers": [40, 2]}`); sum.StructuredContent.Result != 42 {
		t.Errorf("40 + 2 gave %+v", sum)
	}
	caller.fails("do not fit the tool", "call", "add", `{"numbers": [101]}`)
	caller.fails("no Satellite", "call", "private")
	stranger.fails("no Satellite", "call", "add", `{"numbers": []}`, "--bootstrap", hub.addr())
	if peers := caller.output("peers", "--json"); strings.Contains(peers, "runHiddenEmbed") || !strings.Contains(peers, "start_helper") {
		t.Errorf("the swarm lists %s", peers)
	}

	pids := func() (server, helper int) {
		var about struct{ StructuredContent map[string]string }
		caller.decode(&about, "call", "about", `{"note": "confidential"}`)
		env := about.StructuredContent
		if env["HF_TOKEN"]+env["FHSNODE_ENGINE_KEY"] != "" || env["WANTED"] != "passed" || env["GIVEN"] != "set" {
			t.Errorf("the server's environment is %v", env)
		}
		var started mcpNumber
		caller.decode(&started, "call", "start_helper")
		server, err := strconv.Atoi(env["pid"])
		if err != nil || started.StructuredContent.Result == 0 {
			t.Fatalf("no process ids: %v", err)
		}
		return server, started.StructuredContent.Result
	}
	server, helper := pids()
	if err := syscall.Kill(server, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	satellite.await(`(?s)not taking missions.*ready for missions`)
	eventually(t, "the dead server's helper to end", func() bool { return hasEnded(helper) })

	server, helper = pids()
	satellite.kill()
	eventually(t, "a killed node's server and helper to end", func() bool { return hasEnded(server) && hasEnded(helper) })
	if strings.Contains(satellite.log(), "confidential") {
		t.Error("an argument reached the log")
	}
}

func TestEmbeddingAndAnMCPServerAtAURLShareASatellite(t *testing.T) {
	python, script := mcpServerCommand(t)
	m, addr := newMachine(t), freeAddr(t)
	config := m.write("node.toml", fmt.Sprintf("mcp-open = true\nmodel = %q\n[mcp.web]\nurl = \"http://%s/mcp?key=secret\"\ntools = [\"add\"]\nprefix = \"web_\"\n", modeltest.TinyQwen2(t), addr))
	satellite := m.node("satellite", "--config", config)
	embed := func() { m.output("call", "runHiddenEmbed", `{"key": "k", "tokens": [1, 2]}`) }
	embed()

	_, port, _ := net.SplitHostPort(addr)
	server := startProcess(t, exec.Command(python, script, port))
	satellite.await("sharing an MCP server's tools")
	var sum mcpNumber
	if m.decode(&sum, "call", "web_add", `{"numbers": [1, 2]}`); sum.StructuredContent.Result != 3 {
		t.Errorf("1 + 2 gave %+v", sum)
	}

	server.kill()
	failed := m.run("call", "web_add", `{"numbers": []}`)
	satellite.await(`(?s)sharing an MCP.*an MCP server is down`)
	embed()
	if failed.status == 0 || strings.Contains(failed.stderr, addr) || strings.Contains(satellite.log(), "secret") {
		t.Errorf("with the server down, a call gave %+v", failed)
	}
	if status := satellite.stop(); status != 0 {
		t.Errorf("the node ended with status %d", status)
	}
}

func TestBadMCPTablesNameTheFix(t *testing.T) {
	m := newMachine(t)
	const open, good = "mcp-open = true\n", "[mcp.a]\ncommand = ['cat']\ntools = ['x']\n"
	for saying, text := range map[string]string{
		"--mcp-open":             good,
		`unknown key "tool"`:     open + good + "tool = ['y']",
		`unknown key "Slots"`:    open + good + "Slots = 1",
		`write command = [`:      open + "[mcp.a]\ncommand = 'cat -u'",
		"as [mcp.NAME]":          open + "[mcp]\ncommand = ['cat']",
		"list the tools":         open + "[mcp.a]\ncommand = ['cat']",
		"give either":            open + good + "url = 'http://127.0.0.1'",
		"install it":             open + "[mcp.a]\ncommand = ['no-such-program']\ntools = ['x']",
		`set prefix = "b_"`:      open + good + strings.Replace(good, "mcp.a", "mcp.b", 1),
		"must start with http:/": open + "[mcp.a]\nurl = '127.0.0.1:1'\ntools = ['x']",
	} {
		m.fails(saying, "--type", "satellite", "--config", m.write("node.toml", text))
	}
	m.fails("only a Satellite", "--type", "bootstrap", "--listen", "/ip4/127.0.0.1/tcp/0/ws", "--config", m.write("node.toml", open+good))
}

// BenchmarkMCPCall compares a call through the swarm with the same call straight to the same kind of server.
func BenchmarkMCPCall(b *testing.B) {
	python, script := mcpServerCommand(b)
	direct, err := mcp.NewClient(&mcp.Implementation{Name: "benchmark"}, nil).Connect(b.Context(), &mcp.CommandTransport{Command: exec.Command(python, script)}, nil)
	if err != nil {
		b.Fatal(err)
	}
	defer direct.Close()
	m := newMachine(b)
	satellite := m.node("satellite", "--mcp-open", "--config", m.write("node.toml", mcpTable(b, `tools = ["add"]`)))
	n, err := node.Join(b.Context(), node.Config{Bootstrap: []string{satellite.addr()}})
	if err != nil {
		b.Fatal(err)
	}
	defer n.Close()

	for _, count := range []int{2, 20_000} {
		text := json.RawMessage(`{"numbers":[` + strings.Repeat("1,", count-1) + `1]}`)
		arguments, _ := proto.ValueFromJSON(text)
		b.Run(fmt.Sprint(count, "numbers"), func(b *testing.B) {
			var straight, bySwarm time.Duration
			for b.Loop() {
				start := time.Now()
				_, directErr := direct.CallTool(b.Context(), &mcp.CallToolParams{Name: "add", Arguments: text})
				between := time.Now()
				_, err := n.Caller().CallTool(b.Context(), mission.Want{}, "add", arguments)
				if err := errors.Join(directErr, err); err != nil {
					b.Fatal(err)
				}
				straight, bySwarm = straight+between.Sub(start), bySwarm+time.Since(between)
			}
			b.ReportMetric(straight.Seconds()*1000/float64(b.N), "direct-ms")
			b.ReportMetric(bySwarm.Seconds()*1000/float64(b.N), "swarm-ms")
			b.ReportMetric(float64(bySwarm)/float64(straight), "swarm/direct")
		})
	}
}
