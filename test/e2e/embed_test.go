package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

func dictionary(tb testing.TB) []string {
	tb.Helper()
	text, err := os.ReadFile("/usr/share/dict/words")
	if err != nil {
		tb.Fatalf("%v: install Debian's wamerican", err)
	}
	return strings.Fields(string(text))
}

func (m *machine) writeList(name string, words []string) string {
	return m.write(name, strings.Join(words, "\n")+"\n")
}

// embedded is a line of a .jsonl output.
type embedded struct {
	Key    string
	Vector space.Vector `json:"embedB64"`
}

func (m *machine) vectors(name string) (rows []embedded) {
	m.tb.Helper()
	file, err := os.Open(filepath.Join(m.dir, name))
	if err != nil {
		m.tb.Fatal(err)
	}
	defer file.Close()
	for scanner := bufio.NewScanner(file); scanner.Scan(); {
		var row embedded
		if err := json.Unmarshal(scanner.Bytes(), &row); err != nil {
			m.tb.Fatal(err)
		}
		rows = append(rows, row)
	}
	return rows
}

// mustEqualLocal checks that an output is each of the words once, in order, with exactly the vectors of --local.
func (m *machine) mustEqualLocal(name string, words []string, flags ...string) {
	m.tb.Helper()
	m.output(append([]string{"embed", m.writeList("local.txt", words), "-o", "local-" + name, "--local"}, flags...)...)
	got, want := m.vectors(name), m.vectors("local-"+name)
	if len(got) != len(words) {
		m.tb.Fatalf("%s has %d keys, not %d", name, len(got), len(words))
	}
	for i, word := range words {
		if got[i].Key != word || !slices.Equal(got[i].Vector, want[i].Vector) {
			m.tb.Fatalf("line %d of %s is %q, at cosine %v to the local %q", i+1, name, got[i].Key, space.Cosine(got[i].Vector, want[i].Vector), word)
		}
	}
}

// satelliteOn starts a Satellite on a machine of its own.
func satelliteOn(tb testing.TB, hub *process, flags ...string) *process {
	return newMachine(tb).node("satellite", append([]string{"--bootstrap", hub.addr()}, flags...)...)
}

func (m *machine) awaitJournal(output string, bytes int64) {
	eventually(m.tb, "the journal to grow", func() bool {
		info, err := os.Stat(filepath.Join(m.dir, output+".partial", "journal"))
		return err == nil && info.Size() > bytes
	})
}

func TestEmbedOutlastsAKilledSatelliteAndAKilledJob(t *testing.T) {
	needsModel(t)
	m, words := newMachine(t), dictionary(t)[30_000:50_000]
	flags := []string{"--model", modeltest.SmolLM2(t), "--layer", "8"}
	hub := m.node("bootstrap")
	doomed := satelliteOn(t, hub, flags...)
	satelliteOn(t, hub, flags...)
	command := []string{"embed", m.writeList("words.txt", words), "-o", "out.jsonl", "--layer", "8", "--bootstrap", hub.addr()}

	const vectorBytes = 4 * 576
	first := m.start(command...)
	m.awaitJournal("out.jsonl", 1500*vectorBytes)
	doomed.kill()
	m.awaitJournal("out.jsonl", 3000*vectorBytes)
	first.kill()

	ended := m.run(command...)
	if !regexp.MustCompile(`20000 keys added \(\d{4,} from an earlier run\)`).MatchString(ended.stderr) || ended.status != 0 {
		t.Fatalf("status %d\n%s", ended.status, ended.stderr)
	}
	m.mustEqualLocal("out.jsonl", words, flags...)
}

// llamaQuantize lies beside llama-server, of which PATH may hold only a link.
func llamaQuantize(t *testing.T) string {
	server, err := exec.LookPath("llama-server")
	if err == nil {
		server, err = filepath.EvalSymlinks(server)
	}
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(filepath.Dir(server), "llama-quantize")
}

func TestEmbedKeepsOtherSpacesOut(t *testing.T) {
	needsModel(t)
	m, words, model := newMachine(t), dictionary(t)[50_000:50_050], modeltest.SmolLM2(t)
	coarse := filepath.Join(m.dir, "smollm2-135m-instruct-q4_k_m.gguf")
	if text, err := exec.Command(llamaQuantize(t), "--allow-requantize", modeltest.GGUF(t, model), coarse, "Q4_K_M").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	hub := m.node("bootstrap")
	satelliteOn(t, hub, "--model", model, "--lead", "")
	satelliteOn(t, hub, "--model", model, "--pooling", "last")
	satelliteOn(t, hub, "--model", coarse)
	m.output("embed", m.writeList("first.txt", words[:3]), "-o", "out.jsonl", "--local", "--model", model)

	job := m.start("embed", m.writeList("words.txt", words), "-o", "out.jsonl", "--bootstrap", hub.addr(), "--wait", patience.String())
	for _, reason := range []string{"no lead instead of", "last pooling instead of mean", "its probes differ"} {
		job.await(reason)
	}
	satelliteOn(t, hub, "--model", model)
	if status := job.wait(); status != 0 {
		t.Fatalf("status %d", status)
	}
	m.mustEqualLocal("out.jsonl", words, "--model", model)
}

func TestEmbedReadsTablesAndTokensAndListsFailures(t *testing.T) {
	m := newMachine(t)
	local := []string{"--local", "--model", modeltest.TinyQwen2(t)}
	m.write("table.csv", "\ufeffid;Word\r\n1;cat\r\n\r\n2;dog\r\n3;cat\r\n")
	m.output(append([]string{"embed", "table.csv", "--column", "word", "-o", "table.jsonl"}, local...)...)
	m.mustEqualLocal("table.jsonl", []string{"cat", "dog"}, local[1:]...)

	lines := `{"key":"cat","tokens":[364]}` + "\n" + `{"key":"bad","tokens":[99999999]}` + "\n" + `{"key":"dog","text":"dog"}`
	ended := m.pipe(lines, append([]string{"embed", "-o", "piped.jsonl"}, local...)...)
	if ended.status != 1 || !strings.Contains(ended.stderr, `failed: line 2, key "bad"`) {
		t.Errorf("status %d\n%s", ended.status, ended.stderr)
	}
	m.mustEqualLocal("piped.jsonl", []string{"cat", "dog"}, local[1:]...)
	m.fails("of another space", append([]string{"embed", "table.csv", "--column", "id", "-o", "table.jsonl", "--pooling", "last"}, local...)...)
}

func TestEmbedExtendsAnOutputWithoutBeingToldItsModelAgain(t *testing.T) {
	m, model := newMachine(t), modeltest.TinyQwen2(t)
	m.output("embed", m.writeList("first.txt", []string{"cat"}), "-o", "out.jsonl", "--local", "--model", model, "--layer", "1")
	for _, words := range [][]string{{"cat", "dog"}, {"cat", "dog", "owl"}} {
		m.output("embed", m.writeList("more.txt", words), "-o", "out.jsonl", "--local")
	}
	m.mustEqualLocal("out.jsonl", []string{"cat", "dog", "owl"}, "--model", model, "--layer", "1")
}

func TestEmbedTakesAnEncoderWithNoFlagAndRefusesItsOldVectors(t *testing.T) {
	m, model := newMachine(t), modeltest.TinyBERT(t)
	satellite := m.node("satellite", "--model", model)
	m.output("embed", m.writeList("first.txt", []string{"cat"}), "-o", "out.jsonl", "--local", "--model", model)
	m.output("embed", m.writeList("more.txt", []string{"dog"}), "-o", "out.jsonl", "--local")
	m.output("embed", m.writeList("more.txt", []string{"owl"}), "-o", "out.jsonl", "--bootstrap", satellite.addr())
	m.mustEqualLocal("out.jsonl", []string{"cat", "dog", "owl"}, "--model", model)

	// The first release ran an encoder as if it were a decoder, after a lead.
	record, _ := os.ReadFile(filepath.Join(m.dir, "out.jsonl.space.json"))
	record = regexp.MustCompile(`"(native|checksum)": .*,`).ReplaceAll(record, nil)
	m.write("out.jsonl.space.json", strings.Replace(string(record), `"lead": ""`, `"lead": "\n"`, 1))
	m.output("embed", "first.txt", "-o", "out.jsonl", "--local")
	m.fails("embed again", "embed", m.writeList("more.txt", []string{"eel"}), "-o", "out.jsonl", "--local")
}

// queueOn starts a gateway at addr, and waits until it answers.
func (m *machine) queueOn(addr string, hub *process, flags ...string) *process {
	m.tb.Helper()
	p := m.start(append([]string{"gateway", "--bootstrap", hub.addr(), "--http", addr}, flags...)...)
	p.await("serving HTTP")
	return p
}

func postJSON[Request, Reply any](tb testing.TB, url string, request Request, reply *Reply) int {
	tb.Helper()
	body, _ := json.Marshal(request)
	response, err := http.Post(url, "application/json", strings.NewReader(string(body)))
	if err != nil {
		tb.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	if err := json.Unmarshal(text, reply); err != nil && response.StatusCode == http.StatusOK {
		tb.Fatalf("%s: %v", url, err)
	}
	return response.StatusCode
}

func TestProtocol69DrainsAQueueAcrossAKill(t *testing.T) {
	m, addr, words := newMachine(t), freeAddr(t), embedtest.Words(3000)
	url, model := "http://"+addr, []string{"--model", modeltest.TinyQwen2(t)}
	hub := m.node("bootstrap")
	off := m.queueOn(addr, hub, model...)
	if status := postJSON(t, url+"/protocol69/work/claim", map[string]string{"agentId": "a"}, new(struct{})); status != http.StatusNotFound {
		t.Errorf("without SKYMESH_EMBED_ENABLED a claim got %d", status)
	}
	off.stop()

	m.env = []string{"SKYMESH_EMBED_ENABLED=true"}
	gateway := m.queueOn(addr, hub, model...)
	var offered struct{ Enqueued int }
	offer := `{"batchId":"early","items":[{"key":"cat","tokens":[364]}],"model":"tiny-qwen2","dim":128}`
	if postJSON(t, url+"/protocol69/embed/offer", json.RawMessage(offer), &offered); offered.Enqueued != 1 {
		t.Fatalf("enqueued %d", offered.Enqueued)
	}
	gateway.kill()
	m.queueOn(addr, hub, model...)

	// An agent outside the swarm does the first list, and a Satellite in it the second.
	agent := newMachine(t).node("satellite", append([]string{"--skymesh-url", url, "--agent-id", "r1"}, model...)...)
	for i, words := range [][]string{words[:500], words[500:]} {
		name := fmt.Sprint("out", i, ".jsonl")
		m.output(append([]string{"embed", m.writeList("words.txt", words), "-o", name, "--skymesh-url", url}, model...)...)
		m.mustEqualLocal(name, words, model...)
		if i == 0 {
			agent.stop()
			satelliteOn(t, hub, model...)
		}
	}
	response, err := http.Get(url + "/protocol69/embed/result?batchId=early")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); !strings.Contains(string(text), `"done":1,"total":1`) {
		t.Errorf("the batch from before the kill: %.200s", text)
	}
}

func TestAnAgentMustReproduceItsMatchFile(t *testing.T) {
	m, model := newMachine(t), modeltest.TinyQwen2(t)
	m.output("embed", m.writeList("words.txt", []string{"cat", "photograph", "window"}), "-o", "theirs.json", "--local", "--model", model)
	if err := os.Remove(filepath.Join(m.dir, "theirs.json.space.json")); err != nil {
		t.Fatal(err)
	}
	m.fails("does not reproduce", "--type", "satellite", "--listen", "/ip4/127.0.0.1/tcp/0/ws", "--model", model, "--layer", "1",
		"--skymesh-url", "http://"+freeAddr(t), "--agent-id", "r1", "--match", "theirs.json")
}
