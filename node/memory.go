package node

import (
	"encoding/json"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/internal/atomicfile"
)

const (
	peersFile, membersFile = "peers.json", "members.json"
	peerMemoryVersion      = 1
	maxRemembered          = 32
	rememberFor            = 30 * 24 * time.Hour
	// These spare an SD card, however often peers come, go or change their addresses.
	renewAfter           = 24 * time.Hour
	saveEvery, saveBurst = time.Minute, 5
)

// peerMemory holds peers that the node has been connected to, the latest last.
type peerMemory struct {
	Version int `json:"version"`
	// Swarm holds the addresses by which the node came into its swarm.
	Swarm []string         `json:"swarm"`
	Peers []rememberedPeer `json:"peers"`

	// path is empty if nothing is to be saved.
	path    string
	unsaved bool
	saves   *rate.Limiter
	log     *slog.Logger
}

type rememberedPeer struct {
	Peer peer.AddrInfo `json:"peer"`
	Seen time.Time     `json:"seen"`
}

// entrances names the ways by which a node comes into its open network.
func entrances(config Config, addrs addresses) (names []string) {
	ways := addrs.bootstrap
	if len(ways) == 0 {
		ways = addrs.listen
	}
	for _, addr := range ways {
		names = append(names, addr.String())
	}
	if config.Hub && len(ways) == 0 {
		names = []string{"hub"}
	}
	if config.Home.LAN {
		names = append(names, "lan") // So its finds are forgotten once it is off.
	}
	return names
}

// loadPeerMemory returns nothing that was learnt in another swarm: dialling it would join the two.
// The file is only a shortcut, so one that cannot be read counts as empty.
func loadPeerMemory(config Config, file string, swarm []string) *peerMemory {
	memory := &peerMemory{Version: peerMemoryVersion, Swarm: swarm, saves: rate.NewLimiter(rate.Every(saveEvery), saveBurst), log: config.Log}
	if config.DataDir == "" || len(memory.Swarm) == 0 {
		return memory
	}
	memory.path = filepath.Join(config.DataDir, file)
	var stored peerMemory
	text, err := os.ReadFile(memory.path)
	if err == nil {
		err = json.Unmarshal(text, &stored) // It fills in the version even if another field has changed its type.
	}
	if stored.Version > peerMemoryVersion {
		config.Log.Warn("a later fhsnode wrote the file of remembered peers, so none are used or added: upgrade, or delete it", "file", memory.path)
		memory.path = ""
	}
	if err != nil || stored.Version != peerMemoryVersion {
		return memory
	}
	if !slices.ContainsFunc(stored.Swarm, func(addr string) bool { return !slices.Contains(memory.Swarm, addr) }) {
		memory.Peers = slices.DeleteFunc(stored.Peers, func(p rememberedPeer) bool { return time.Since(p.Seen) > rememberFor })
	}
	return memory
}

// remember adds peers, and saves them unless it has done so too often lately.
func (m *peerMemory) remember(peers []peer.AddrInfo) {
	for _, p := range peers[:min(len(peers), maxRemembered)] {
		i := slices.IndexFunc(m.Peers, func(known rememberedPeer) bool { return known.Peer.ID == p.ID })
		if i >= 0 {
			if known := m.Peers[i]; time.Since(known.Seen) < renewAfter && known.Peer.String() == p.String() {
				continue
			}
			m.Peers = slices.Delete(m.Peers, i, i+1)
		}
		m.Peers, m.unsaved = append(m.Peers, rememberedPeer{p, time.Now()}), true
	}
	m.Peers = m.Peers[max(0, len(m.Peers)-maxRemembered):]
	if m.unsaved && m.saves.Allow() {
		m.save()
	}
}

func (m *peerMemory) save() {
	if !m.unsaved || m.path == "" {
		return
	}
	text, err := json.Marshal(m)
	if err == nil {
		err = atomicfile.Write(m.path, text)
	}
	m.unsaved = err != nil
	if err != nil {
		m.log.Debug("cannot remember peers", "error", err)
	}
}

// sample returns up to count of the wanted peers, at random.
func (m *peerMemory) sample(count int, wanted func(peer.ID) bool) []peer.AddrInfo {
	var chosen []peer.AddrInfo
	for _, i := range rand.Perm(len(m.Peers)) {
		if info := m.Peers[i].Peer; len(chosen) < count && wanted(info.ID) {
			chosen = append(chosen, info)
		}
	}
	return chosen
}
