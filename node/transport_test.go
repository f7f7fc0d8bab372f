package node_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

func TestAProviderIsABootstrapOnEveryTransport(t *testing.T) {
	swarm := nodetest.Loopback(t)
	config := echoStar("star")
	config.CertFile, config.KeyFile = nodetest.Certificate(t, time.Hour)
	config.Listen = []string{"/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/udp/0/quic-v1", "/ip4/127.0.0.1/tcp/0/ws", "/ip4/127.0.0.1/tcp/0/tls/ws"}
	addrs := swarm.Start(config).Addrs()
	if len(addrs) != 4 || !strings.Contains(addrs[0], "/ws/p2p/") {
		t.Fatalf("got %q", addrs)
	}
	for _, addr := range addrs {
		// galaxIA's nodes are often given an address with no peer id.
		bare, _, _ := strings.Cut(addr, "/p2p/")
		for _, bootstrap := range []string{addr, bare} {
			mustEcho(t, swarm.Add(node.Config{Bootstrap: []string{bootstrap}, CAFile: config.CertFile}))
		}
	}
}

func TestAProviderGivenNoAddressStaysOnLoopback(t *testing.T) {
	n, err := node.New(echoStar("star"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = n.Close() }()
	addrs := n.Addrs()
	if len(addrs) != 3 || slices.ContainsFunc(addrs, func(addr string) bool { return !strings.HasPrefix(addr, "/ip4/127.0.0.1/") }) {
		t.Errorf("got %q", addrs)
	}
}

func TestAFailedJoinNamesTheStep(t *testing.T) {
	swarm := nodetest.Loopback(t)
	config := node.Config{Listen: []string{"/ip4/127.0.0.1/tcp/0/tls/ws"}}
	config.CertFile, config.KeyFile = nodetest.Certificate(t, time.Hour)
	secure, gone := swarm.Start(config), swarm.Start(node.Config{Hub: true})
	goneAddr := gone.Addrs()[0]
	gone.Stop()
	hub, _, _ := strings.Cut(swarm.Hub.Addrs()[0], "/p2p/")
	closed := swarm.Start(node.Config{Hub: true, Allow: []proto.DID{secure.DID()}})
	for bootstrap, want := range map[string]string{
		goneAddr:          "refused",
		secure.Addrs()[0]: "certificate is not trusted",
		strings.Replace(secure.Addrs()[0], "/tls", "", 1): "/ws against /tls/ws",
		hub + "/p2p/" + secure.Host().ID().String():       "has the peer id " + swarm.Hub.Host().ID().String(),
		closed.Addrs()[0]: "Config.Allow",
		"the shed":        "is not a multiaddr",
	} {
		if _, err := node.Join(t.Context(), node.Config{Bootstrap: []string{bootstrap}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", bootstrap, err, want)
		}
	}
	for listen, want := range map[string]string{hub: "what uses the port", "/ip4/203.0.113.9/tcp/0": "does not have"} {
		if _, err := node.New(node.Config{Listen: []string{listen}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("listening on %s: got %v, want %q", listen, err, want)
		}
	}
}

func TestCertificatesAsWindowsSavesThemAreRead(t *testing.T) {
	swarm := nodetest.Loopback(t)
	config := node.Config{Listen: []string{"/ip4/127.0.0.1/tcp/0/tls/ws"}}
	config.CertFile, config.KeyFile = nodetest.Certificate(t, time.Hour)
	for path, form := range map[string]encoding.Encoding{config.CertFile: unicode.UTF8BOM, config.KeyFile: unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)} {
		plain, _ := os.ReadFile(path)
		saved, _ := form.NewEncoder().Bytes(plain)
		if err := os.WriteFile(path, saved, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	swarm.Add(node.Config{Bootstrap: swarm.Start(config).Addrs(), CAFile: config.CertFile})
}

func TestNoGoroutineOutlivesRun(t *testing.T) {
	before := goleak.IgnoreCurrent()
	swarm := nodetest.Loopback(t)
	members := []*nodetest.Member{swarm.Add(echoStar("star")), swarm.Add(node.Config{Service: missiontest.NewSatellite(missiontest.Identity)}), swarm.Add(node.Config{}), swarm.Hub}
	mustEcho(t, members[2])
	for _, member := range members {
		member.Stop()
	}
	nodetest.Eventually(t, "the goroutines to end", func() bool {
		err := goleak.Find(before)
		if err != nil {
			t.Log(err)
		}
		return err == nil
	})
}
