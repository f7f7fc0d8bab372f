package e2e

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

// doctor runs the command, and wants each pattern at the start of a line of its output, where a fix
// continues its finding's line. The exit status must say whether a FAIL was expected.
func (m *machine) doctor(args []string, patterns ...string) {
	m.tb.Helper()
	ended := m.run(append([]string{"doctor"}, args...)...)
	report := regexp.MustCompile(` +`).ReplaceAllString(regexp.MustCompile(`\n +fix:`).ReplaceAllString(ended.stdout, " fix:"), " ")
	status := 0
	for _, pattern := range patterns {
		if !regexp.MustCompile(`(?m)^` + pattern).MatchString(report) {
			m.tb.Errorf("doctor %q does not say %q:\n%s%s", args, pattern, ended.stdout, ended.stderr)
		}
		if strings.HasPrefix(pattern, "FAIL") {
			status = 1
		}
	}
	for line := range strings.Lines(report) {
		if (strings.HasPrefix(line, "FAIL") || strings.HasPrefix(line, "warn")) && !strings.Contains(line, " fix: ") {
			m.tb.Errorf("no fix is named: %s", line)
		}
	}
	if ended.status != status {
		m.tb.Errorf("doctor %q ended with status %d, want %d:\n%s%s", args, ended.status, status, ended.stdout, ended.stderr)
	}
}

// nodeFlags are those that machine.node would run with.
func nodeFlags(nodeType string, args ...string) []string {
	return append([]string{"--type", nodeType, "--listen", "/ip4/127.0.0.1/tcp/0/ws"}, args...)
}

func freeMultiaddr(t *testing.T) string {
	t.Helper()
	return "/ip4/" + strings.Replace(freeAddr(t), ":", "/tcp/", 1)
}

func TestDoctorPassesAHealthySwarmAndLeavesItRunning(t *testing.T) {
	m := newDefaultMachine(t)
	hub := m.node("bootstrap")
	starFlags := []string{"--bootstrap", hub.addr(), "--engine-url", enginetest.Start(t, enginetest.Config{CallsTools: true}).URL}
	m.node("satellite", "--bootstrap", hub.addr(), "--model", modeltest.TinyQwen2(t))
	healthy := []string{"ok identity", "ok bootstrap", "ok clock", "ok engine star", `ok mission star .*"Hello, world\."`, "ok tools star", "ok address .*only this machine"}
	m.doctor(nodeFlags("star", starFlags...), append(healthy, "ok node .*on trial")...)

	star := m.node("star", starFlags...)
	m.doctor(nodeFlags("star", starFlags...), append(healthy, "ok node it is running")...)
	swarm := []string{"ok clock", "ok mission star", "ok mission satellite .*embedded", "ok tools satellite .*runHiddenEmbed"}
	m.doctor(nil, append(swarm, "ok bootstrap", "warn serves .*anyone on the network", "ok prompts .*only your nodes")...)
	newMachine(t).doctor([]string{"--bootstrap", hub.addr(), "--provider", "any"}, append(swarm, "warn prompts .*strangers", "ok address .*dialled from this machine")...)
	newDefaultMachine(t).doctor([]string{"--bootstrap", hub.addr()}, "skip mission star .*is a stranger", "skip mission satellite .*is a stranger")
	m.doctor(nodeFlags("bootstrap"), "ok node it is running", "ok address")

	if m.output("ask", "Still there?") != "Hello, world." || strings.Contains(star.log(), "WARN") {
		t.Error("the Star was disturbed")
	}
}

func TestDoctorTriesARealModel(t *testing.T) {
	needsModel(t)
	newMachine(t).doctor(nodeFlags("star", "--model", modeltest.SmolLM2(t)), "ok mission .*answered", "warn tools .*does not call tools.* fix: .*--jinja")
}

func TestDoctorNamesIdentityFaults(t *testing.T) {
	m := newMachine(t)
	m.doctor(nodeFlags("bootstrap", "--identity", m.write("damaged.json", "{")), "FAIL identity .*damaged.* fix: restore")
	m.doctor(nodeFlags("bootstrap", "--data-dir", m.write("file", "")), "FAIL identity .* fix: .*--data-dir")
	m.doctor(nodeFlags("bootstrap"), "ok identity .*newly made")
	if err := os.Chmod(filepath.Join(m.dir, "fhsnode", "bootstrap", "identity.json"), 0o644); err != nil {
		t.Fatal(err)
	}
	m.doctor(nodeFlags("bootstrap"), "warn identity .* fix: chmod 600")
}

func TestDoctorNamesWhyABootstrapCannotBeJoined(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	hub := newMachine(t).node("bootstrap")
	closed := newMachine(t).node("bootstrap", "--allow", hub.did())
	place, _, _ := strings.Cut(hub.addr(), "/p2p/")
	_, otherID, _ := strings.Cut(closed.addr(), "/p2p/")
	// As behind a firewall that drops packets, nothing ever comes back.
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	for addr, saying := range map[string]string{
		"the shed":                "not a multiaddr",
		freeMultiaddr(t) + "/ws":  "refused fix: start that node",
		place + "/p2p/" + otherID: "has the peer id.* fix: copy the address",
		closed.addr():             "fix: .*--allow.*did:key:|FAIL bootstrap .*did:key:.*--allow",
		"/ip4/" + strings.Replace(silent.Addr().String(), ":", "/tcp/", 1) + "/ws": "does not answer fix: .*firewall",
	} {
		m.doctor([]string{"--bootstrap", addr}, "FAIL bootstrap .*"+saying)
	}
	m.doctor([]string{"--bootstrap", hub.addr(), "--wait", "0s"}, "ok bootstrap", "FAIL engine no provider")
}

// selfSigned writes a certificate for 127.0.0.1, and returns the flags that serve it.
func (m *machine) selfSigned(left time.Duration) []string {
	m.tb.Helper()
	cert, key := nodetest.Certificate(m.tb, left)
	return []string{"--tls-cert", cert, "--tls-key", key}
}

func TestDoctorNamesCertificateFaults(t *testing.T) {
	m := newMachine(t)
	good, expired := m.selfSigned(1000*time.Hour), m.selfSigned(-time.Hour)
	serve := []string{"--type", "bootstrap", "--listen", "/ip4/127.0.0.1/tcp/0/tls/ws"}
	m.doctor(slices.Concat(serve, good), "ok certificate", "ok address")
	m.doctor(slices.Concat(serve, expired), "FAIL certificate it expired.* fix: renew")
	m.doctor(slices.Concat(serve, m.selfSigned(time.Hour)), "warn certificate it expires")
	m.doctor(slices.Concat(serve, good[:2], expired[2:]), "FAIL certificate .*does not match")
	m.doctor(nodeFlags("bootstrap", "--tls-ca", good[3]), "FAIL certificate .*PEM")

	hub := newMachine(t).start(slices.Concat(serve, good)...)
	join := nodeFlags("bootstrap", "--bootstrap", hub.addr(), "--wait", "0s")
	m.doctor(join, "FAIL certificate .*not trusted.* fix: .*--tls-ca")
	m.doctor(append(join, "--tls-ca", good[1]), "ok bootstrap", "ok clock")
}

func TestDoctorNamesAWrongAnnouncedAddress(t *testing.T) {
	m := newMachine(t)
	hub := newMachine(t).node("bootstrap")
	flags := []string{"--engine-url", enginetest.Start(t, enginetest.Config{}).URL, "--announce", freeMultiaddr(t) + "/ws"}
	const wrong = "FAIL address .*from this machine, the connection was refused fix: .*--announce"
	m.doctor(nodeFlags("star", flags...), "ok mission", wrong)
	m.node("star", append(flags, "--bootstrap", hub.addr())...)
	m.doctor(nodeFlags("star", flags...), "ok mission", wrong)
	newMachine(t).doctor([]string{"--bootstrap", hub.addr()}, wrong)

	taken, _, _ := strings.Cut(hub.addr(), "/p2p/")
	m.doctor([]string{"--type", "bootstrap", "--listen", taken}, "FAIL node it cannot start: cannot listen")
}

func TestDoctorNamesAWrongClock(t *testing.T) {
	for ahead, saying := range map[time.Duration]string{10 * time.Minute: `\dm\d+s ahead of`, -90 * time.Second: `1m\d+s behind`} {
		// This machine's clock cannot be moved, so the peer's is.
		peer := nodetest.Loopback(t).Add(node.Config{Identity: proto.NewIdentity(), Hub: true, Listen: []string{"/ip4/127.0.0.1/tcp/0/ws"}})
		peer.Host().SetStreamHandler(proto.StreamProtocol, func(stream network.Stream) {
			frame, _ := peer.Config.Identity.AppendFrame(nil, proto.Header{Timestamp: time.Now().Add(ahead).UnixMilli()}, &proto.ErrorMessage{Code: proto.InvalidSignature})
			_, _ = stream.Write(frame)
		})
		newMachine(t).doctor(nodeFlags("bootstrap", "--bootstrap", peer.Addrs()[0]), "FAIL clock .*"+saying+".* fix: .*NTP")
	}
}

func TestDoctorComparesClocksWithALoneBootstrap(t *testing.T) {
	m := newMachine(t)
	m.doctor(nodeFlags("bootstrap", "--bootstrap", newMachine(t).node("bootstrap").addr(), "--wait", "1h"), "ok clock .*1 of 1")
}

func TestDoctorNamesAWrongClockThatOnlyGossipShows(t *testing.T) {
	hub, distant := nodetest.Loopback(t).Hub, proto.NewIdentity()
	doctor := newMachine(t).start("doctor", "--bootstrap", hub.Addrs()[0])
	eventually(t, "doctor to end", func() bool {
		advert, _ := distant.Seal(&proto.NodeAdvertiseMessage{Did: string(distant.DID()), Timestamp: time.Now().Add(time.Hour).UnixMilli(), TtlSeconds: 60})
		_ = hub.PubSub().Publish(proto.TopicAdvertise, advert) //nolint:staticcheck // The node keeps the topic's handle to itself.
		return doctor.hasExited()
	})
	doctor.await(`FAIL +clock .*ahead of this machine's.*\n +fix: .*NTP`)
}

func TestDoctorNamesEngineFaults(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.doctor(nodeFlags("star", "--engine-url", "ftp://127.0.0.1"), "FAIL engine .*not an http")
	m.doctor(nodeFlags("satellite", "--model", m.write("model.safetensors", "not a model")), "FAIL engine")
	m.doctor(nodeFlags("star", "--engine-url", enginetest.Start(t, enginetest.Config{Key: "key"}).URL), "FAIL engine .*key")
	m.doctor(nodeFlags("star", "--engine-url", enginetest.Start(t, enginetest.Config{Chat: enginetest.Say()}).URL), "ok engine", "FAIL mission")
	m.doctor(nodeFlags("star", "--engine-url", enginetest.Start(t, enginetest.Config{}).URL), "ok mission", "warn tools")

	m.doctor(nodeFlags("satellite", "--engine-url", "http://"+freeAddr(t)), "FAIL engine .* fix: start the engine")
	down := nodeFlags("star", "--engine-url", "http://"+freeAddr(t))
	m.doctor(down, "FAIL engine .* fix: start the engine")
	m.start(down...).addr()
	eventually(t, "the node to record its fault", func() bool { return strings.Contains(m.run("doctor", "--wait", "0s").stdout, "start the engine") })
	m.doctor(append(down, "--wait", "0s"), "ok node it is running", "FAIL engine the node takes no missions: .* fix: start the engine")
	m.doctor([]string{"--wait", "0s"}, "FAIL engine the node takes no missions: .* fix: start the engine")
}

func TestDoctorNamesARunningNodeThatIsClosedOrHasNotJoined(t *testing.T) {
	m := newMachine(t)
	hub := newMachine(t).node("bootstrap")
	flags := []string{"--engine-url", enginetest.Start(t, enginetest.Config{}).URL}
	star := m.node("star", flags...)
	m.doctor(nodeFlags("star", append(flags, "--bootstrap", hub.addr(), "--wait", "3s")...), "FAIL bootstrap .*advert does not come.* fix: restart")
	star.stop()

	flags = append(flags, "--allow", hub.did())
	m.doctor(nodeFlags("star", flags...), "ok mission")
	m.node("star", flags...)
	m.doctor(nodeFlags("star", flags...), "warn node .*keeps this check out.* fix: .*--allow "+m.output("id", "--type", "caller"))
}

func TestDoctorChecksMCPServersWithoutRunningATool(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	flags := func(table string) []string {
		return nodeFlags("satellite", "--mcp-open", "--config", m.write("node.toml", table))
	}
	m.doctor(flags(mcpTable(t, `tools = ["add"]`)), "ok mission .*the tool was not run", "ok tools .*lists add")
	m.doctor(flags(mcpTable(t, `tools = ["ad"]`)), "FAIL engine .*no tool ad; its tools are about, add")
	m.doctor(flags("[mcp.broken]\ncommand = ['sh', '-c', 'echo set API_KEY >&2']\ntools = ['x']"), "FAIL engine .*set API_KEY fix: mend")
}
