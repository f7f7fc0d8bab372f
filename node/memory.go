package node

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/internal/atomicfile"
)

const (
	peerMemoryFile    = "peers.json"
	peerMemoryVersion = 1
	maxRemembered     = 32
	rememberFor       = 30 * 24 * time.Hour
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
}

type rememberedPeer struct {
	Peer peer.AddrInfo `json:"peer"`
	Seen time.Time     `json:"seen"`
}

// loadPeerMemory returns nothing that was learnt in another swarm: dialling it would join the two.
// The file is only a shortcut, so one that cannot be read counts as empty.
func loadPeerMemory(config Config, addrs addresses) *peerMemory {
	memory := &peerMemory{Version: peerMemoryVersion, saves: rate.NewLimiter(rate.Every(saveEvery), saveBurst)}
	entrances := addrs.bootstrap
	if len(entrances) == 0 {
		entrances = addrs.listen
	}
	for _, addr := range entrances {
		memory.Swarm = append(memory.Swarm, addr.String())
	}
	if config.Hub && len(entrances) == 0 {
		memory.Swarm = []string{"hub"}
	}
	if config.Home.LAN {
		memory.Swarm = append(memory.Swarm, "lan") // So its finds are forgotten once it is off.
	}
	if config.DataDir == "" || len(memory.Swarm) == 0 {
		return memory
	}
	memory.path = filepath.Join(config.DataDir, peerMemoryFile)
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
func (m *peerMemory) remember(peers []beacon.Peer) error {
	for _, p := range peers[:min(len(peers), maxRemembered)] {
		i := slices.IndexFunc(m.Peers, func(known rememberedPeer) bool { return known.Peer.ID == p.Addrs.ID })
		if i >= 0 {
			if known := m.Peers[i]; time.Since(known.Seen) < renewAfter && known.Peer.String() == p.Addrs.String() {
				continue
			}
			m.Peers = slices.Delete(m.Peers, i, i+1)
		}
		m.Peers, m.unsaved = append(m.Peers, rememberedPeer{p.Addrs, time.Now()}), true
	}
	m.Peers = m.Peers[max(0, len(m.Peers)-maxRemembered):]
	if m.unsaved && m.saves.Allow() {
		return m.save()
	}
	return nil
}

func (m *peerMemory) save() error {
	if !m.unsaved || m.path == "" {
		return nil
	}
	text, err := json.Marshal(m)
	if err == nil {
		err = atomicfile.Write(m.path, text)
	}
	m.unsaved = err != nil
	return err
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
