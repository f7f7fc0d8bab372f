package connect

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
)

func TestDamageToRememberedPeersIsReportedAndLosesNoSoundOne(t *testing.T) {
	var log bytes.Buffer
	dir := t.TempDir()
	path := filepath.Join(dir, "peers.json")
	load := func() *KnownPeers {
		return LoadKnownPeers(slog.New(slog.NewTextHandler(&log, nil)), dir, "peers.json", []string{"hub"})
	}
	var peers []peer.AddrInfo
	for range 4 {
		peers = append(peers, peer.AddrInfo{ID: newPeerID(), Addrs: []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/192.168.1.9/tcp/4002")}})
	}
	load().remember(peers)
	sound, _ := os.ReadFile(path)
	if len(load().Peers) != len(peers) || log.Len() > 0 {
		t.Fatalf("a sound file: %s", &log)
	}
	first, last := bytes.Index(sound, []byte(`{"peer"`)), bytes.LastIndex(sound, []byte(`{"peer"`))
	check := func(damaged []byte, want int) {
		t.Helper()
		log.Reset()
		if err := os.WriteFile(path, damaged, 0o600); err != nil {
			t.Fatal(err)
		}
		memory := load()
		memory.save()
		kept, _ := os.ReadFile(path + ".damaged")
		if len(memory.Peers) < want || !strings.Contains(log.String(), "damaged") || !bytes.Equal(kept, damaged) {
			t.Fatalf("%s gives %d peers, and the log %q", damaged, len(memory.Peers), &log)
		}
	}
	for at := first; at < last; at += 7 {
		damaged := bytes.Clone(sound)
		damaged[at] ^= 4
		check(damaged, len(peers)-1)
	}
	check(sound[:last+20], len(peers)-1)
	check(bytes.Replace(sound, []byte("hub"), []byte("hue"), 1), 0)
	check(make([]byte, len(sound)), 0)
}
