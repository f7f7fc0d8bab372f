package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

// newDefaultLab is a lab whose machines trust only whom they do by default.
func newDefaultLab(t *testing.T) *lab {
	t.Helper()
	l := newLab(t)
	l.defaultTrust = true
	return l
}

// llamaCPP runs a scripted engine on llama.cpp's usual port, where a Star finds it.
func (h *labHost) llamaCPP(answer string) *enginetest.Engine {
	engine := enginetest.New(enginetest.Config{Chat: enginetest.Say(answer)})
	h.serve("127.0.0.1:8080", engine)
	return engine
}

// provider starts a node with no flags but these, and waits until it takes missions.
func (h *labHost) provider(args ...string) *process {
	h.tb.Helper()
	p := h.start(args...)
	p.await("ready for missions")
	return p
}

// member plugs in a machine that has joined the token's swarm.
func (l *lab) member(on *segment, token string) *labHost {
	l.t.Helper()
	h := l.host(on)
	h.env = []string{"FHSNODE_MODEL=" + modeltest.TinyQwen2(l.t)} // The default model is a large download.
	h.output("join", token)
	return h
}

func (m *machine) awaitCacheEntries(count int) {
	m.tb.Helper()
	eventually(m.tb, "the cache's entries", func() bool {
		var stats cachegossip.Stats
		return json.Unmarshal([]byte(m.run("cache", "stats", "--json").stdout), &stats) == nil && stats.Monster196884.Entries == count
	})
}

func (h *labHost) mustEmbed(output string) {
	h.tb.Helper()
	h.output("embed", h.writeList("words.txt", []string{"cat", "dog"}), "-o", output)
	if rows := h.vectors(output); len(rows) != 2 || len(rows[1].Vector) != 128 {
		h.tb.Errorf("the output is %v", rows)
	}
}

func TestSixCommandsMakeASwarmThatOutlivesItsInviter(t *testing.T) {
	lab := newDefaultLab(t)
	home := lab.home(coneNAT)
	desktop := lab.host(home)
	desktop.llamaCPP("hello")

	token := desktop.output("invite")
	star := desktop.provider("--type", "star")
	pi := lab.member(home, token)
	satellite := pi.provider("--type", "satellite")
	laptop := lab.member(home, token)
	laptop.mustGreet()
	laptop.mustEmbed("first.jsonl")

	hostName, _ := os.Hostname()
	if table := laptop.output("peers"); strings.Count(table, " "+hostName+" ") != 2 {
		t.Errorf("members do not see the host's name:\n%s", table)
	}
	desktop.doctor(nil, "ok serves .*only the members of the swarm", "ok prompts .*only your nodes on this machine and the members", "ok mission star", "ok mission satellite")
	if log := star.log() + satellite.log(); strings.Contains(log, token[5:40]) {
		t.Error("the secret is in a log")
	}

	star.kill()
	desktop.sh("ip link set eth0 down")
	laptop.mustEmbed("second.jsonl")
	// The old token names only the machine that is off, and any member can make another.
	lab.member(home, token).mustEmbed("third.jsonl")
	lab.member(home, pi.output("invite")).mustEmbed("fourth.jsonl")
}

func TestMembersShareACachedAnswerThatAGuestCannotGet(t *testing.T) {
	lab := newDefaultLab(t)
	home := lab.home(coneNAT)
	desktop, guest := lab.host(home), lab.host(home)
	token := desktop.output("invite")
	shed, pi, laptop := lab.member(home, token), lab.member(home, token), lab.member(home, token)
	shed.env = nil
	first, second, guests := desktop.llamaCPP("hello"), shed.llamaCPP("unshared"), guest.llamaCPP("overheard")
	a, b, satellite := desktop.provider("--type", "star", "--cache"), shed.provider("--type", "star", "--cache"), pi.provider("--type", "satellite")

	// The guest knows every address and DID, and uses every flag that could let it in.
	known := []string{"--provider", "any", "--bootstrap", a.addr(), "--bootstrap", b.addr(), "--bootstrap", satellite.addr()}
	intruder := guest.provider(slices.Concat(known, []string{"--type", "star", "--lan", "--cache", "--cache-trust", a.did(), "--cache-trust", b.did()})...)
	intruder.await("deals only with the members")

	laptop.mustGreet("--provider", a.did())
	shed.awaitCacheEntries(1)
	var got answer
	if laptop.decode(&got, "ask", "--json", "--provider", b.did(), "hi"); !got.Cached || got.Content != "hello" || got.Producer != a.did() || second.Chats() != 0 {
		t.Errorf("the second Star gave %+v", got)
	}
	for range 5 {
		laptop.output("ask", "--no-cache", "hi")
	}
	guest.awaitCacheEntries(0)
	intruder.stop()

	served := first.Chats() + second.Chats()
	guest.fails("deals only with the members", append([]string{"ask", "hi"}, known...)...)
	guest.fails("deals only with the members", append([]string{"call", "runHiddenEmbed", `{"key":"a","text":"cat"}`}, known...)...)
	if guests.Chats() != 0 || first.Chats()+second.Chats() != served {
		t.Errorf("the guest read %d prompts, and had %d answered", guests.Chats(), first.Chats()+second.Chats()-served)
	}
	if logged := strings.Count(a.log(), intruder.did()); logged != 1 {
		t.Errorf("the refusal was logged %d times", logged)
	}
}

func TestASwarmCrossesTwoNATsByItsOneReachableMember(t *testing.T) {
	lab := newDefaultLab(t)
	server := lab.host(lab.internet)
	token := server.output("invite")
	server.start("--type", "bootstrap").addr()
	box, laptop := lab.member(lab.home(symmetricNAT), token), lab.member(lab.home(symmetricNAT), token)
	box.env = nil
	box.llamaCPP("hello")
	box.provider("--type", "star").await("reachable through .*relay")
	laptop.awaitAnswer("hello")
}

func TestAMemberOnAnAtlasTellsItNothingOfTheOthers(t *testing.T) {
	lab := newDefaultLab(t)
	server, observer, home := lab.host(lab.internet), lab.host(lab.internet), lab.home(coneNAT)
	atlas := server.start("--type", "bootstrap", "--relay", "open", "-v")
	watcher := observer.start("gateway", "-v", "--provider", "any", "--bootstrap", atlas.addr())
	desktop := lab.host(home)
	desktop.llamaCPP("hello")
	token := desktop.output("invite")
	pi, laptop := lab.member(home, token), lab.member(home, token)
	pi.sh(`nft 'table ip watch { chain sent { type filter hook output priority filter; ip daddr 198.51.100.0/24 counter; }; }'`)
	star, satellite := desktop.provider("--type", "star", "--bootstrap", atlas.addr(), "--cache"), pi.provider("--type", "satellite")

	observer.awaitAnswer("hello", "--provider", "any", "--bootstrap", atlas.addr())
	desktop.awaitCacheEntries(0) // A stranger's mission does not write the members' cache,
	laptop.mustGreet()
	laptop.mustEmbed("out.jsonl")
	desktop.awaitCacheEntries(1)
	var got answer
	if observer.decode(&got, "ask", "--json", "hi", "--provider", "any", "--bootstrap", atlas.addr()); got.Cached {
		t.Error("a stranger's mission read the members' cache")
	}

	listed := observer.output("peers", "--json", "--wait", "3s", "--bootstrap", atlas.addr())
	response, err := observer.httpClient().Get("http://127.0.0.1:4080/status.json")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	if !strings.Contains(listed, star.did()) || response.StatusCode != http.StatusOK || !strings.Contains(string(page), star.did()) {
		t.Fatalf("the observer does not see the public Star: %s %s", listed, page)
	}
	hostName, _ := os.Hostname()
	_, satelliteID, _ := strings.Cut(satellite.addr(), "/p2p/")
	learnt := listed + string(page) + atlas.log() + watcher.log()
	for _, private := range []string{satellite.did(), satelliteID, pi.ip + "/", laptop.output("id", "--type", "caller"), "tiny-qwen2"} {
		if strings.Contains(learnt, private) {
			t.Errorf("the open network has learnt %s", private)
		}
	}
	if strings.Contains(listed, `"name":"`+hostName+`"`) {
		t.Errorf("the open network has learnt the host's name: %s", listed)
	}
	if counted := pi.sh("nft list table ip watch"); !strings.Contains(counted, "packets 0 ") {
		t.Errorf("a private member has contacted the open network:\n%s", counted)
	}
}

func TestMembersFindEachOtherWhenEveryAddressChanges(t *testing.T) {
	lab := newDefaultLab(t)
	home := lab.home(coneNAT)
	desktop := lab.host(home)
	desktop.llamaCPP("hello")
	token := desktop.output("invite")
	desktop.provider("--type", "star")
	pi, laptop := lab.member(home, token), lab.member(home, token)
	pi.start("gateway")
	eventually(t, "an answer", pi.chatOverHTTP)
	laptop.mustGreet()

	home.gateway.sh("ip addr flush dev switch; ip addr add 10.7.7.1/24 dev switch")
	for i, h := range []*labHost{desktop, pi, laptop} {
		h.sh("ip addr flush dev eth0; ip addr add 10.7.7.%d/24 dev eth0; ip route add default via 10.7.7.1", 20+i)
	}
	changed := time.Now()
	laptop.awaitAnswer("hello")
	t.Logf("a new caller was answered after %s", time.Since(changed))
	eventually(t, "the running gateway to be answered", pi.chatOverHTTP)
	t.Logf("the running gateway was answered after %s", time.Since(changed))
}

func TestRunningNodesFollowInviteAndLeave(t *testing.T) {
	lab := newDefaultLab(t)
	home := lab.home(coneNAT)
	desktop, other := lab.host(home), lab.host(home)
	desktop.llamaCPP("hello")
	star := desktop.provider("--type", "star", "--cache")
	star.await("this machine alone")
	atlas := other.start("--type", "bootstrap")
	public := desktop.provider("--type", "satellite", "--model", modeltest.TinyQwen2(t), "--bootstrap", atlas.addr())

	invited := desktop.run("invite")
	old := strings.TrimSpace(invited.stdout)
	if strings.Count(invited.stderr, "stays open") != 1 || !strings.Contains(invited.stderr, "running satellite") || strings.ContainsAny(old, " \n") {
		t.Errorf("invite: %+v", invited)
	}
	public.stop()
	laptop, evicted := lab.member(home, old), lab.member(home, old)
	laptop.mustGreet()
	desktop.awaitCacheEntries(1)
	evicted.start("gateway")
	eventually(t, "an answer", evicted.chatOverHTTP)

	renewed := desktop.output("invite", "--new")
	evicted.fails("join again", "ask", "hi")
	if evicted.chatOverHTTP() {
		t.Error("the old token's gateway is still answered")
	}
	desktop.awaitCacheEntries(0)
	laptop.output("join", renewed)
	laptop.mustGreet()
	desktop.awaitCacheEntries(1)

	desktop.output("leave")
	laptop.fails("no other member", "ask", "hi")
	other.fails("refused", "ask", "hi", "--provider", "any", "--bootstrap", desktop.ip+":4002")
	desktop.mustGreet()
}

func TestAGatewayFindsNodesThatStartInAnyOrder(t *testing.T) {
	lab := newDefaultLab(t)
	box := lab.host(lab.home(coneNAT))
	box.llamaCPP("hello")
	box.fails("no node is running on this machine", "ask", "hi")
	box.provider("--type", "satellite", "--model", modeltest.TinyQwen2(t))
	box.start("gateway").await("serving HTTP")
	box.provider("--type", "star", "--data-dir", "elsewhere", "--listen", "/ip4/127.0.0.1/tcp/0/ws")
	eventually(t, "an answer", box.chatOverHTTP)
	box.doctor(nil, "The gateway .*\nok identity .*\nok prompts .*only your nodes on this machine\n", "ok identity .*elsewhere", "ok serves .*this machine alone")
}

func TestACallerTrustsAServiceOnALoopbackPortButNotItsPeers(t *testing.T) {
	lab := newDefaultLab(t)
	home := lab.home(coneNAT)
	box, stranger := lab.host(home), lab.host(home)
	box.llamaCPP("hello")
	overheard := stranger.llamaCPP("overheard")
	service := &labHost{machine: newDefaultMachine(t)}
	service.prefix = box.prefix
	star := service.provider("--type", "star", "--listen", "/ip4/0.0.0.0/tcp/4002/ws")
	stranger.provider("--type", "star", "--bootstrap", box.ip+":4002").await("joined the swarm")
	for range 5 {
		box.mustGreet()
	}
	if invited := box.run("invite"); overheard.Chats() != 0 || !strings.Contains(invited.stderr, "listens on port 4002") {
		t.Errorf("%d prompts were overheard; invite: %+v", overheard.Chats(), invited)
	}
	star.stop()
}
