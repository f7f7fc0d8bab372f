package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/node/nodetest"
)

const examplesDir = "../../examples"

func runGo(t *testing.T, dir string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), "go", args...)
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("go %q: %v\n%s", args, err, output)
	}
}

// example builds the program in dir, and returns a command that runs it on the machine.
func (m *machine) example(t *testing.T, dir string, buildFlags ...string) func(args ...string) *exec.Cmd {
	t.Helper()
	program := filepath.Join(m.dir, "example-"+filepath.Base(dir))
	runGo(t, dir, append([]string{"build", "-o", program}, buildFlags...)...)
	return func(args ...string) *exec.Cmd {
		command := exec.Command(program, args...)
		command.Dir, command.Env = m.dir, m.command(t.Context()).Env
		return command
	}
}

func exampleFile(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(examplesDir, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestExampleSatelliteWorksAsAModuleOfItsOwn(t *testing.T) {
	m := newMachine(t)
	runGo(t, filepath.Join(examplesDir, "satellite"), "list", "-deps", ".")

	// A copy outside the clone. The clone's checksums stand in for go mod tidy, which needs the network.
	outside := newMachine(t)
	for _, name := range []string{"satellite/main.go", "satellite/go.mod", "../go.sum"} {
		outside.write(filepath.Base(name), string(exampleFile(t, name)))
	}
	clone, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	runGo(t, outside.dir, "mod", "edit", "-replace", "github.com/fhsnode/fhsnode="+clone)
	satellite := startProcess(t, m.example(t, outside.dir, "-mod=mod")())
	satellite.await("ready for missions")

	caller := m.example(t, filepath.Join(examplesDir, "caller"))
	output, err := caller(satellite.addr(), "count_words", `{"text": "one two three"}`).CombinedOutput()
	if err != nil || !strings.HasSuffix(string(output), "{\"words\":3}\n") {
		t.Errorf("the example caller printed %q, %v", output, err)
	}
	m.fails(`want "string"`, "call", "count_words", `{"text": 3}`, "--bootstrap", satellite.addr())
	if status := satellite.stop(); status != 0 {
		t.Errorf("the example ended with status %d", status)
	}
}

func TestExampleOCRReadsWhatANavigatorSends(t *testing.T) {
	if testing.Short() {
		t.Skip("runs Tesseract")
	}
	m := newMachine(t)
	ocr := startProcess(t, m.example(t, filepath.Join(examplesDir, "ocr"))())
	ocr.await("ready for missions")
	m.env = []string{"FHSNODE_BOOTSTRAP=" + ocr.addr()}
	inline := func(data []byte) string {
		encoded, _ := json.Marshal(data)
		return `{"file": {"transport": "inline", "filename": "upload-1.bin", "base64": ` + string(encoded) + `}}`
	}

	for name, want := range map[string]string{
		"page.png":              "The swarm reads this page",
		"typed-and-scanned.pdf": "This page is typed The swarm reads this page",
	} {
		var text string
		m.decode(&text, "call", "extract_text", inline(exampleFile(t, "ocr/testdata/"+name)))
		if got := strings.Join(strings.Fields(text), " "); got != want {
			t.Errorf("%s reads %q, want %q", name, got, want)
		}
	}

	page := exampleFile(t, "ocr/testdata/page.png")
	// Tesseract itself would read the file that this text names.
	m.fails("not a PDF, or a PNG", "call", "extract_text", inline([]byte(m.write("private.png", string(page))+"\n")))
	m.fails("damaged", "call", "extract_text", inline(page[:100]))
	m.fails("fetches nothing", "call", "extract_text", `{"file": {"transport": "ipfs", "cid": "x", "gatewayUrl": "http://`+freeAddr(t)+`"}}`)
	m.fails("is not installed", "call", "extract_text", `{"lang": "../eng", "file": {"transport": "inline"}}`)
}

func TestExampleOCRJoinsALabWithASelfSignedCertificate(t *testing.T) {
	if testing.Short() {
		t.Skip("runs Tesseract")
	}
	certificate, key := nodetest.Certificate(t, time.Hour)
	m := newMachine(t)
	m.env = []string{"TLS_CERT_PATH=" + certificate, "TLS_KEY_PATH=" + key, "NODE_EXTRA_CA_CERTS=" + certificate, "FHS_LISTEN_ADDRS=/ip4/127.0.0.1/tcp/0/tls/ws"}
	atlas := m.start("--type", "bootstrap") // The variables keep it on loopback.
	m.env = append(m.env, "FHS_BOOTSTRAP_ADDRS="+atlas.addr(), "PROVIDER_NAME=Lab reader")
	startProcess(t, m.example(t, filepath.Join(examplesDir, "ocr"))()).await("ready for missions")
	eventually(t, "the example is in the swarm", func() bool { return strings.Contains(m.output("peers"), "Lab reader") })
}
