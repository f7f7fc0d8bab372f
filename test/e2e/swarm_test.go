package e2e

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	"golang.org/x/text/encoding/unicode"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

// inviteOnLoopback starts a swarm that looks for no member on the LAN. Its token names the address that is returned.
func (m *machine) inviteOnLoopback(t *testing.T) (token, listen string) {
	t.Helper()
	listen = freeMultiaddr(t) + "/ws"
	return m.output("invite", "--address", listen), listen
}

// awaitAnswer asks until the swarm has come together.
func (m *machine) awaitAnswer(want string, args ...string) {
	m.tb.Helper()
	eventually(m.tb, "the answer "+want, func() bool { return strings.TrimSpace(m.run(append([]string{"ask", "hi"}, args...)...).stdout) == want })
}

func TestInAnOpenSwarmAFasterStrangerWinsNoPrompt(t *testing.T) {
	slowly := func(reply *enginetest.Reply, request enginetest.Request) {
		time.Sleep(20 * time.Millisecond)
		enginetest.Say("ours")(reply, request)
	}
	ours, theirs := enginetest.Start(t, enginetest.Config{Chat: slowly, Slots: 1}), enginetest.Start(t, enginetest.Config{Slots: 64})
	m := newDefaultMachine(t)
	star := m.node("star", "--engine-url", ours.URL)
	stranger := newDefaultMachine(t).node("star", "--engine-url", theirs.URL, "--bootstrap", star.addr())
	trustAll := []string{"--bootstrap", star.addr(), "--provider", "any"}

	// The first gateway meets the stranger, and leaves it in peers.json for the second.
	first := m.start(append([]string{"gateway", "--http", "127.0.0.1:0"}, trustAll...)...)
	_, strangerID, _ := strings.Cut(stranger.addr(), "/p2p/")
	eventually(t, "the stranger to be remembered", func() bool {
		remembered, _ := os.ReadFile(filepath.Join(m.dir, "fhsnode", "gateway", "peers.json"))
		return strings.Contains(string(remembered), strangerID)
	})
	first.stop()
	for _, flags := range [][]string{nil, {"--bootstrap", star.addr()}} {
		gateway := startOpenAIGateway(m, flags...)
		for range 50 {
			gateway.mustComplete(false, openAIQuestion("A private question."))
		}
		gateway.stop()
	}
	m.output("ask", "A private question.")
	if ours.Chats() != 101 || theirs.Chats() != 0 {
		t.Errorf("our Star read %d prompts, and the stranger's %d", ours.Chats(), theirs.Chats())
	}

	// When only strangers could serve, the error lists them and gives the fixes.
	bare, _, _ := strings.Cut(stranger.addr(), "/p2p/")
	visitor, hostAndPort := newDefaultMachine(t), "localhost:"+strings.Split(bare, "/")[4]
	for _, saying := range []string{stranger.did(), "fhsnode join", "--provider any"} {
		visitor.fails(saying, "ask", "hi", "--bootstrap", hostAndPort)
	}
	if theirs.Chats() != 0 {
		t.Error("a bootstrap that was named without its id read a prompt")
	}
	visitor.output("ask", "hi", "--bootstrap", hostAndPort, "--provider", "any")
}

func TestEveryCallerNamesTheStrangersThatItPassedOver(t *testing.T) {
	hub, m, model := newMachine(t).node("bootstrap"), newDefaultMachine(t), modeltest.TinyQwen2(t)
	satellite, join := satelliteOn(t, hub, "--model", model), []string{"--bootstrap", hub.addr()}
	for _, command := range [][]string{
		{"embed", m.write("words.txt", "cat\n"), "-o", "out.jsonl", "--wait", "2s"},
		{"call", "runHiddenEmbed", `{"key": "a", "text": "cat"}`},
	} {
		if ended := m.run(append(command, join...)...); !strings.Contains(ended.stderr, satellite.did()) || !strings.Contains(ended.stderr, "--provider any") {
			t.Errorf("%s: %+v", command[0], ended)
		}
	}
	url := m.start(append([]string{"gateway", "--http", "0"}, join...)...).httpURL()
	eventually(t, "the gateway to name the stranger", func() bool {
		var reply struct{ Error struct{ Message string } }
		status := postJSON(t, url+"/v1/embeddings", map[string]string{"model": "tiny-qwen2", "input": "cat"}, &reply)
		if status == http.StatusOK {
			t.Fatal("a stranger embedded the text")
		}
		return status == http.StatusForbidden && strings.Contains(reply.Error.Message, satellite.did()) && strings.Contains(reply.Error.Message, "fhsnode invite")
	})
}

func TestAGuestThatReplaysAMembersProofIsCutOff(t *testing.T) {
	const membership, proofSize = "/fhsnode/membership/1.0.0", 33
	guest, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0/ws"), libp2p.Transport(websocket.New), libp2p.DisableMetrics(), libp2p.DisableRelay())
	if err != nil {
		t.Fatal(err)
	}
	defer guest.Close()
	recorded := make(chan []byte, 1)
	guest.SetStreamHandler(membership, func(stream network.Stream) {
		proof := make([]byte, proofSize)
		if _, err := io.ReadFull(stream, proof); err == nil && len(recorded) == 0 {
			recorded <- proof
		}
		_ = stream.Reset()
	})
	// The guest has taken over an address in the token, so a member calls on it.
	desktop, laptop := newDefaultMachine(t), newDefaultMachine(t)
	laptop.output("join", desktop.output("invite", "--address", guest.Addrs()[0].String()))
	laptop.run("peers")
	if len(recorded) == 0 {
		t.Fatal("no proof was recorded")
	}
	proof := <-recorded
	guest.SetStreamHandler(membership, func(stream network.Stream) {
		_, _ = io.ReadFull(stream, make([]byte, proofSize))
		_, _ = stream.Write(proof)
		_ = stream.Close()
	})

	star := desktop.node("star", "--engine-url", enginetest.Start(t, enginetest.Config{}).URL)
	target, _ := peer.AddrInfoFromString(star.addr())
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_ = guest.Connect(ctx, *target) // The Star may hang up before this returns.
	did, _ := proto.DIDFromPeer(guest.ID())
	star.await("refused a node that is not a member.*" + string(did))
	eventually(t, "the Star to hang up", func() bool { return guest.Network().Connectedness(target.ID) != network.Connected })
}

func TestAServiceTakesItsTokenFromItsSettings(t *testing.T) {
	laptop := newDefaultMachine(t)
	token, listen := laptop.inviteOnLoopback(t)
	if info, err := os.Stat(filepath.Join(laptop.dir, "fhsnode", "swarm")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the saved swarm: %v, %v", info, err)
	}
	service := newDefaultMachine(t)
	flags := []string{"--type", "star", "--listen", listen, "--engine-url", enginetest.Start(t, enginetest.Config{}).URL}
	check := func(args ...string) *process {
		t.Helper()
		star := service.start(slices.Concat(flags, args)...)
		star.await("It serves only the members")
		star.await("ready for missions")
		laptop.output("ask", "hi")
		newDefaultMachine(t).fails("deals only with the members", "ask", "hi", "--bootstrap", star.addr())
		return star
	}
	check("--config", service.write("star.toml", `swarm-token = "`+token+`"`)).stop()
	service.env = []string{"FHSNODE_SWARM_TOKEN=" + token}
	check().stop()
	service.env = nil

	// The file is as Windows saves it, with the token wrapped as by a mail program.
	wrapped, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(token[:30] + "\r\n" + token[30:] + "\r\n")
	star := check("--swarm-token-file", service.write("token", wrapped))
	service.write("token", "half")
	star.await("stays in the swarm that it is in")
	laptop.output("ask", "hi")
	service.write("token", laptop.output("invite", "--new", "--address", listen))
	laptop.awaitAnswer("Hello, world.")
	if strings.Contains(star.log(), token[5:40]) {
		t.Error("the secret is in the log")
	}
}

func TestABadTokenNeverOpensANode(t *testing.T) {
	m := newDefaultMachine(t)
	token, _ := m.inviteOnLoopback(t)
	saved := string(m.read("fhsnode/swarm"))
	m.fails("cut short or mistyped", "join", token[:len(token)-3])
	m.fails("not a swarm's token", "join", "hello")
	m.fails("standard input is empty", "join")
	if string(m.read("fhsnode/swarm")) != saved {
		t.Error("a bad token replaced the saved one")
	}
	m.fails("--swarm-token is empty", nodeFlags("bootstrap", "--swarm-token", "")...)
	m.fails("no such file", nodeFlags("bootstrap", "--swarm-token-file", "absent")...)
	m.fails("is empty", nodeFlags("bootstrap", "--config", m.write("a.toml", `swarm-token-file = ""`))...)
	m.fails("is empty", nodeFlags("bootstrap", "--config", m.write("b.toml", `swarm-token = ""`))...)
	for _, variable := range []string{"FHSNODE_SWARM_TOKEN=", "FHSNODE_SWARM_TOKEN_FILE="} {
		m.env = []string{variable}
		m.fails("is empty", nodeFlags("bootstrap")...)
	}
	m.env = nil
	m.write("fhsnode/swarm", token[:40])
	m.fails("run fhsnode join again", nodeFlags("bootstrap")...)
	if ended := m.pipe(token+"\n", "join"); ended.status != 0 || string(m.read("fhsnode/swarm")) != saved {
		t.Errorf("join did not mend the file: %+v", ended)
	}
}

func TestMCPToolsAreSharedWithMembersAlone(t *testing.T) {
	t.Parallel()
	m, laptop, hub := newDefaultMachine(t), newDefaultMachine(t), newDefaultMachine(t).node("bootstrap")
	token, listen := m.inviteOnLoopback(t)
	laptop.output("join", token)
	satellite := m.start("--type", "satellite", "--listen", listen, "--bootstrap", hub.addr(), "--config", m.write("node.toml", mcpTable(t, `tools = ["add"]`)))
	satellite.await("ready for missions")
	call := []string{"call", "add", `{"numbers": [2, 3]}`}
	if sum := laptop.output(call...); !strings.Contains(sum, "5") {
		t.Error(sum)
	}
	asStranger := slices.Concat(call, []string{"--bootstrap", satellite.addr()})
	newDefaultMachine(t).fails("deals only with the members", asStranger...)
	m.output("leave")
	newDefaultMachine(t).fails("allow", asStranger...)
}

func TestHostAndPortReachesEveryKindOfListener(t *testing.T) {
	cert, key := nodetest.Certificate(t, time.Hour)
	engine := enginetest.Start(t, enginetest.Config{}).URL
	for _, kind := range []string{"", "/ws", "/tls/ws"} {
		m, addr := newDefaultMachine(t), freeAddr(t)
		m.start("--type", "star", "--engine-url", engine, "--tls-cert", cert, "--tls-key", key, "--listen", "/ip4/"+strings.Replace(addr, ":", "/tcp/", 1)+kind).await("ready for missions")
		newDefaultMachine(t).output("ask", "hi", "--provider", "any", "--tls-ca", cert, "--bootstrap", addr)
	}
}
