package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/node/nodetest"
)

func TestDemo(t *testing.T) {
	needsModel(t)
	shown := newMachine(t).output("demo")
	for _, pattern := range []string{
		`offer +chat\n(?s:.*)bid +Star ., with smollm2-135m-instruct\n(?s:.*)assign +Star .\n.*(?i:network).*\n +Star . generated it`,
		`Star (A served Star B|B served Star A)'s answer from its cache`, `assign +Satellite\n +cat +dog`, `\n +cat +1\.00 +0\.\d\d `,
	} {
		if !regexp.MustCompile(pattern).MatchString(shown) {
			t.Errorf("no match of %s in:\n%s", pattern, shown)
		}
	}
}

func TestCallersFindTheNodeOnTheirMachine(t *testing.T) {
	m := newMachine(t)
	engine := enginetest.Start(t, enginetest.Config{Chat: enginetest.Say("a \x1b]0;title\a", "b\u009b")})
	star := m.start("--type", "star", "--engine-url", engine.URL, "--name", "\x1b[2Jshed\nrow")
	star.await("ready for missions")
	if log := star.log(); !strings.Contains(log, "this machine alone") || !strings.HasPrefix(star.addr(), "/ip4/127.0.0.1/") {
		t.Errorf("with no address it must stay on loopback and say so:\n%s", log)
	}
	if did := m.output("id"); did != star.did() {
		t.Errorf("id printed %s", did)
	}

	// Text from a peer stays text, and JSON keeps it whole.
	if table := m.output("peers"); strings.Count(table, "\n") != 1 || strings.Contains(table, "\x1b") || !strings.Contains(table, "shed row") {
		t.Errorf("peers printed %q", table)
	}
	if text := m.output("ask", "hello"); text != "a \ufffd]0;title\ufffdb\ufffd" {
		t.Errorf("ask printed %q", text)
	}
	var asking sync.WaitGroup
	for range 4 {
		asking.Go(func() {
			if ended := m.run("ask", "--json", "hello"); !strings.Contains(ended.stdout, `"content":"a \u001b]0;title\u0007b\u009b","provider":"`+star.did()) {
				t.Errorf("ask --json: %+v", ended)
			}
		})
	}
	asking.Wait()
	if keys, _ := filepath.Glob(filepath.Join(m.dir, "fhsnode", "caller", "*.json")); len(keys) == 0 || len(keys) > 4 {
		t.Errorf("seven callers, four at once, keep these identities: %q", keys)
	}

	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("¿qué?")
	if ended := m.pipe(utf16, "ask", "-"); ended.status != 0 || engine.LastChat().Question() != "¿qué?" {
		t.Errorf("the engine got %q: %+v", engine.LastChat().Question(), ended)
	}
	m.fails("BID_TIMEOUT: no Satellite with the tool nothing", "call", "nothing", "{}")
	m.fails("The swarm has: ", "ask", "--model", "OWNER/NAME", "hello")
	m.fails("another fhsnode is using it", "--type", "star", "--engine-url", engine.URL)
	if status := star.stop(); status != 0 || strings.Contains(star.log(), "hello") {
		t.Errorf("status %d:\n%s", status, star.log())
	}
}

func TestNoKeyIsUsedTwiceAtOnce(t *testing.T) {
	m := newMachine(t)
	engine := enginetest.Start(t, enginetest.Config{Chat: enginetest.Say("hi")})
	star := m.node("star", "--engine-url", engine.URL, "--identity", "star.json")
	m.fails("another fhsnode runs with the DID", "gateway", "--http", "127.0.0.1:0", "--identity", "star.json")
	m.fails("another fhsnode runs with the DID", "ask", "--identity", "star.json", "hello")

	mine := m.output("id", "--identity", "me.json")
	first := m.start("gateway", "--http", "127.0.0.1:0", "--identity", "me.json")
	first.await("serving HTTP")
	second := m.start("ask", "--json", "--identity", "me.json", "hello")
	second.await("Waiting for another fhsnode")
	first.stop()
	second.await(`"content":"hi"`)

	m.env = []string{"IDENTITY_KEY_PATH=star.json"}
	if m.output("id", "--type", "caller") == star.did() {
		t.Error("id gave the node's DID for a caller's")
	}
	if m.env = append(m.env, "FHSNODE_CALLER_IDENTITY=me.json"); m.output("id", "--type", "caller") != mine {
		t.Error("id did not give the DID that callers use")
	}
}

func TestAFileTakesValuesAsPeopleWriteThem(t *testing.T) {
	m := newMachine(t)
	m.node("bootstrap", "--config", m.write("a.toml", "http = 0\nname = 5\nidentity = \"\"\nannounce = []")).await("serving HTTP")
	ended := m.run("--type", "satellite", "--listen", "/ip4/127.0.0.1/tcp/0/ws", "--config", m.write("b.toml", `model = "~/absent.gguf"`))
	if !strings.Contains(ended.stderr, "absent.gguf: no such file") || strings.Contains(ended.stderr, "~") || strings.Contains(ended.stderr, "interrupt again") {
		t.Errorf("%+v", ended)
	}
}

func TestGalaxIAsVariablesWorkUnchanged(t *testing.T) {
	hub, m := newMachine(t), newMachine(t)
	cert, key := nodetest.Certificate(t, time.Hour)
	bootstrap := hub.start("--type", "bootstrap", "--listen", "/ip4/127.0.0.1/tcp/0/tls/ws", "--tls-cert", cert, "--tls-key", key)
	bare, _, _ := strings.Cut(bootstrap.addr(), "/p2p/")
	m.env = []string{
		"IDENTITY_KEY_PATH=" + m.write("key.json", `{"privateKeyHex":"080112400707070707070707070707070707070707070707070707070707070707070707ea4a6c63e29c520abef5507b132ec5f9954776aebebe7b92421eea691446d22c"}`),
		"FHS_BOOTSTRAP_ADDRS=/ip4/127.0.0.1/tcp/1/ws, " + bare, "FHS_LISTEN_ADDRS=/ip4/127.0.0.1/tcp/0/tls/ws", "FHS_ANNOUNCE_ADDRS=",
		"TLS_CERT_PATH=" + cert, "TLS_KEY_PATH=" + key, "NODE_EXTRA_CA_CERTS=" + cert, "PROVIDER_NAME=Estación",
		"LLAMA_CPP_URL=" + enginetest.Start(t, enginetest.Config{Chat: enginetest.Say("hola")}).URL + "/v1", "MODEL_ID=qwen", "MAX_OUTPUT_TOKENS=", "GLOBAL_CACHE_ENABLED=",
	}
	star := m.start("--type", "star")
	star.await("ready for missions")
	star.await("joined the swarm")
	var got answer
	if m.decode(&got, "ask", "--json", "hi"); got.Content != "hola" || got.Model != "qwen" || got.Provider != "did:key:z6MkvDqGT54cXesYGvABpF1UapVNwjCqRcafi4Px6Thv5T3Z" {
		t.Errorf("got %+v", got)
	}
	if table := m.output("peers"); !strings.Contains(table, "Estación") {
		t.Error(table)
	}
}

func TestFlagsComeBeforeTheEnvironmentAndThatBeforeTheFile(t *testing.T) {
	m := newMachine(t)
	dids := make(map[string]string)
	for _, name := range []string{"file", "environment", "flag"} {
		dids[name] = m.output("id", "--identity", name)
	}
	config := m.write("node.toml", "\ufeff# Saved on Windows.\r\ntype = \"bootstrap\"\r\nidentity = \"file\"\r\nlisten = [\"/ip4/127.0.0.1/tcp/0/ws\"]\r\nslots = 3\r\n")
	check := func(want string, args ...string) {
		node := m.start(args...)
		if node.did() != dids[want] || node.stop() != 0 {
			t.Errorf("%q did not take the %s's identity", args, want)
		}
	}
	check("file", "--config", config)
	m.env = []string{"FHSNODE_CONFIG=" + config}
	check("file")
	m.env = append(m.env, "FHSNODE_IDENTITY=environment")
	check("environment")
	check("flag", "--identity", "flag")
}

func TestMistakesGetAMessageThatNamesThem(t *testing.T) {
	m := newMachine(t)
	damaged := m.write("damaged.json", `{"privateKeyHex": "0801`)
	for saying, args := range map[string][]string{
		"--type star":                       {},
		"unknown flag --tpye":               {"--tpye", "star"},
		`but got "moon"`:                    {"--type", "moon"},
		"--layer has no meaning":            {"--type", "star", "--layer", "3"},
		"--slots must be":                   {"--type", "satellite", "--slots=-1"},
		"is not a multiaddr":                {"--type", "bootstrap", "--listen", "localhost:4001"},
		"needs a certificate":               {"--type", "bootstrap", "--listen", "/ip4/127.0.0.1/tcp/0/tls/ws"},
		"is not a DID":                      {"--type", "bootstrap", "--allow", "alice"},
		"damaged.json is damaged":           {"id", "--identity", damaged},
		`unknown key "colour"`:              {"--config", m.write("a.toml", `colour = "red"`)},
		`write "engine-url"`:                {"--config", m.write("b.toml", `engine_url = "x"`)},
		"c.toml: line 2":                    {"--config", m.write("c.toml", "\nname = shed")},
		"--slots":                           {"--config", m.write("d.toml", `slots = "many"`)},
		`type = "STAR" is not one of star,`: {"--config", m.write("e.toml", `type = "STAR"`)},
		`missing unit in duration "120"`:    {"--config", m.write("f.toml", `idle-timeout = 120`)},
		`int but got "1.5"`:                 {"--config", m.write("g.toml", `slots = 1.5`)},
		"takes one value":                   {"--config", m.write("h.toml", `llama-flags = ["-ngl", "99"]`)},
		"--allow is empty":                  {"--allow", ""},
		"--allow is empty: give":            {"--config", m.write("i.toml", `allow = []`)},
		"--provider is empty":               {"ask", "--provider", "", "--bootstrap", "/ip4/127.0.0.1/tcp/1/ws", "hi"},
		"--data-dir: it is empty":           {"id", "--data-dir", ""},
		"missing.toml":                      {"--config", "missing.toml"},
		"the question is empty":             {"ask", " "},
		"not valid JSON":                    {"call", "tool", "{key: 1}"},
		"nested more than":                  {"call", "tool", strings.Repeat("[", 10000)},
		"connection was refused":            {"ask", "--bootstrap", "/ip4/127.0.0.1/tcp/1/ws", "hi"},
	} {
		m.fails(saying, args...)
	}
	if kept, _ := os.ReadFile(damaged); string(kept) != `{"privateKeyHex": "0801` {
		t.Errorf("the damaged key became %q", kept)
	}
}

func TestVersionAndCompletion(t *testing.T) {
	m := newMachine(t)
	if version := m.output("--version"); !strings.HasPrefix(version, "fhsnode ") {
		t.Error(version)
	}
	if code := m.output("completion", "-c", "bash"); !strings.HasPrefix(code, "complete ") {
		t.Error(code)
	}
	for line, want := range map[string]string{"fhsnode pe": "peers", "fhsnode ask --js": "--json", "fhsnode --typ": "--type", "fhsnode --type sat": "satellite"} {
		if m.env = []string{"COMP_LINE=" + line}; m.output() != want {
			t.Errorf("%q completes to %q", line, m.output())
		}
	}
}
