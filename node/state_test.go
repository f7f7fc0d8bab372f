package node

import (
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/node/internal/connect"
	"github.com/fhsnode/fhsnode/proto"
)

func TestAWrongClockIsReportedOnlyWhileItIsHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, err := New(Config{Transports: []libp2p.Option{}, Home: HomeNetwork{Relay: RelayOff}})
		if err != nil {
			t.Fatal(err)
		}
		defer time.Sleep(5 * time.Minute) // Some of libp2p's goroutines end only at their next tick.
		defer n.Close()
		n.open.warnOfClock(&proto.MissionOfferMessage{})
		for _, want := range []bool{true, false} {
			time.Sleep(90 * time.Second)
			if got := n.State().ClockSkew; (got != nil) != want {
				t.Errorf("got %v", got)
			}
		}
	})
}

func TestPeersFoundOnTheLANAreForgottenWithoutIt(t *testing.T) {
	config := Config{Log: slog.Default(), DataDir: t.TempDir(), Hub: true, Home: HomeNetwork{LAN: true}}
	id, _ := proto.NewIdentity().DID().PeerID()
	stored, _ := json.Marshal(map[string]any{
		"version": 1, "swarm": entrances(config, addresses{}), "peers": []any{map[string]any{"peer": peer.AddrInfo{ID: id}, "seen": time.Now()}},
	})
	if err := os.WriteFile(filepath.Join(config.DataDir, "peers.json"), stored, 0o600); err != nil {
		t.Fatal(err)
	}
	for lan, want := range map[bool]int{true: 1, false: 0} {
		config.Home.LAN = lan
		if known := connect.LoadKnownPeers(config.Log, config.DataDir, "peers.json", entrances(config, addresses{})); len(known.Peers) != want {
			t.Errorf("with LAN %v it remembers %v", lan, known.Peers)
		}
	}
}

// Every peer with an RSA key has the empty DID, so trusting that would let them all in.
func TestAPeerWithNoDIDMakesNoOneTrusted(t *testing.T) {
	const rsaPeer = "QmYyQSo1c1Ym7orWxLYvCrM2EmxFTANf8wXmmE7DWjhx5N"
	n, err := New(Config{
		Transports: []libp2p.Option{}, Home: HomeNetwork{Relay: RelayOff},
		Bootstrap: []string{"/ip4/127.0.0.1/tcp/1/p2p/" + rsaPeer}, Allow: []proto.DID{proto.NewIdentity().DID()},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()
	n.gate.AddLocal("an address", "a local peer with no DID")
	if trusted := n.State().Access.Trusts; len(trusted) > 0 || n.gate.HearsPeer("another peer with no DID") {
		t.Errorf("the node trusts %q", trusted)
	}
}
