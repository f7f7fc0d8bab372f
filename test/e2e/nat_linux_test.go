package e2e

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
)

const (
	reserved = "reachable through the bootstrap's relay"
	punched  = "found a direct way"
)

// chatOverHTTP asks the node that has --http on the host's usual port, and reports whether the Star answered.
func (h *labHost) chatOverHTTP() bool {
	const request = `{"model":"scripted","messages":[{"role":"user","content":"hi"}]}`
	response, err := h.httpClient().Post("http://127.0.0.1:4080/v1/chat/completions", "application/json", strings.NewReader(request))
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		h.tb.Logf("%s", body)
	}
	return strings.Contains(string(body), `"hello"`)
}

func TestTwoNATsAreCrossedByAPunchedHole(t *testing.T) {
	for name, caller := range map[string][]string{
		"a caller that does not listen": {"gateway"},
		"a node that listens":           {"--type", "bootstrap", "--http", "127.0.0.1:4080"},
	} {
		t.Run(name, func(t *testing.T) {
			lab := newLab(t)
			here, there := lab.home(coneNAT), lab.home(coneNAT)
			hub := lab.host(lab.internet).start("--type", "bootstrap", "--relay", "open")
			lab.host(there).star("--bootstrap", hub.addr()).await(reserved)
			desk := lab.host(here)
			asker := desk.start(append(caller, "-v", "--bootstrap", hub.addr())...)
			if addr := asker.await(punched + `.* addr=(\S+)`); !strings.HasPrefix(addr, "/ip4/"+there.gateway.ip+"/udp/") {
				t.Errorf("the direct way is %s", addr)
			}
			hub.kill()
			asker.await("lost the bootstrap")
			eventually(t, "an answer with the relay gone", desk.chatOverHTTP)
		})
	}
}

func TestTwoNATsAreCrossedByRelayAlone(t *testing.T) {
	lab := newLab(t)
	server, box, laptop := lab.host(lab.internet), lab.host(lab.home(symmetricNAT)), lab.host(lab.home(symmetricNAT))
	// Nothing passes between the two routers, so no punch can succeed by luck.
	lab.internet.gateway.sh("bridge link set dev port3 isolated on; bridge link set dev port4 isolated on")
	key := laptop.dir + "/friend.json"
	friend := laptop.output("id", "--identity", key)
	hub := server.start("--type", "bootstrap", "--allow", friend, "--allow", box.output("id", "--type", "star"))

	long := slices.Repeat([]string{strings.Repeat("0123456789abcdef", 64)}, 512) // Four times what a default relay passes.
	box.start("--type", "star", "--engine-url", box.engine(long...), "--bootstrap", hub.addr()).await(`(?s)ready for missions.*` + reserved + `|` + reserved + `.*ready for missions`)
	got := laptop.run("ask", "hi", "-v", "--identity", key, "--bootstrap", hub.addr())
	if strings.TrimSpace(got.stdout) != strings.Join(long, "") || !strings.Contains(got.stderr, "connected through a relay") || strings.Contains(got.stderr, punched) {
		t.Errorf("got %d bytes\n%s", len(got.stdout), got.stderr)
	}
	laptop.fails("--allow", "ask", "hi", "--bootstrap", hub.addr())
}

func TestWithoutARelayBothEndsNameTheNAT(t *testing.T) {
	lab := newLab(t)
	hub := lab.host(lab.internet).start("--type", "bootstrap")
	lab.host(lab.home(coneNAT)).star("--bootstrap", hub.addr()).await("behind NAT or in a container, with no relay")
	lab.host(lab.home(coneNAT)).fails("a bootstrap that relays", "ask", "hi", "--bootstrap", hub.addr())
}

// A galaxIA Navigator listens, and has no relay.
func TestAProviderBehindNATDialsACallerThatListens(t *testing.T) {
	lab := newLab(t)
	hub, desk := lab.host(lab.internet).start("--type", "bootstrap"), lab.host(lab.internet)
	lab.host(lab.home(symmetricNAT)).star("--bootstrap", hub.addr())
	desk.start("--type", "bootstrap", "--relay", "off", "--listen", "/ip4/0.0.0.0/tcp/4010/ws", "--http", "127.0.0.1:4080", "--bootstrap", hub.addr())
	eventually(t, "an answer", desk.chatOverHTTP)
}

func TestTwentyFourNodesBehindOneAddressAllJoin(t *testing.T) {
	const count = 24
	lab := newSerialLab(t)
	server, box := lab.host(lab.internet), lab.host(lab.home(coneNAT))
	hub, engine := server.start("--type", "bootstrap", "--relay", "open").addr(), box.engine("hello")
	var stars []*process
	for i := range count {
		listen := fmt.Sprintf("/ip4/0.0.0.0/tcp/%d/ws", 5000+i)
		stars = append(stars, box.start("--type", "star", "--engine-url", engine, "--bootstrap", hub, "--listen", listen, "--data-dir", fmt.Sprint("star", i)))
	}
	for _, star := range stars {
		star.await("joined the swarm")
		star.await(reserved)
		if strings.Contains(star.log(), "cannot join yet") {
			t.Errorf("a node was turned away at first:\n%s", star.log())
		}
	}
	outsider := lab.host(lab.home(coneNAT))
	eventually(t, "all to be listed", func() bool {
		listed := outsider.run("peers", "--json", "--bootstrap", hub).stdout
		return !slices.ContainsFunc(stars, func(star *process) bool { return !strings.Contains(listed, star.did()) })
	})
	// So many nodes starting at once can starve a small machine past an auction's deadline.
	eventually(t, "an answer", func() bool { return strings.TrimSpace(outsider.run("ask", "hi", "--bootstrap", hub).stdout) == "hello" })
}
