package node

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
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
	// Checksum covers the rest. The first release wrote none.
	Checksum uint32 `json:"checksum,omitempty"`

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
func loadPeerMemory(config Config, file string, swarm []string) *peerMemory {
	memory := &peerMemory{Version: peerMemoryVersion, Swarm: swarm, saves: rate.NewLimiter(rate.Every(saveEvery), saveBurst), log: config.Log}
	if config.DataDir == "" || len(memory.Swarm) == 0 {
		return memory
	}
	memory.path = filepath.Join(config.DataDir, file)
	stored, err := memory.read()
	if err != nil {
		memory.log.Warn("no peers are remembered, and the file of them is left as it is", "file", memory.path, "cause", err)
		memory.path = ""
	}
	if !slices.ContainsFunc(stored.Swarm, func(addr string) bool { return !slices.Contains(memory.Swarm, addr) }) {
		memory.Peers = slices.DeleteFunc(stored.Peers, func(p rememberedPeer) bool { return p.Peer.ID == "" || time.Since(p.Seen) > rememberFor })
	}
	return memory
}

// read returns what is sound in the file. Of a damaged one it keeps a copy, since the next save replaces it.
func (m *peerMemory) read() (stored peerMemory, err error) {
	text, err := os.ReadFile(m.path)
	if errors.Is(err, fs.ErrNotExist) {
		return stored, nil
	} else if err != nil {
		return stored, err
	}
	err = json.Unmarshal(text, &stored) // It fills in the version even if another field has changed its type.
	if stored.Version > peerMemoryVersion {
		return peerMemory{}, errors.New("a later fhsnode wrote it: upgrade, or delete it")
	}
	if err == nil && stored.Version == peerMemoryVersion && len(stored.Swarm) > 0 && (stored.Checksum == 0 || stored.Checksum == stored.sum()) {
		return stored, nil
	}
	stored = peerMemory{}
	// If it no longer says which swarm its peers are of, dialling them could join two swarms into one.
	if swarms := decodeEach[[]string](text, `"swarm":`, len(`"swarm":`)); len(swarms) > 0 && len(swarms[0]) > 0 {
		stored.Swarm, stored.Peers = swarms[0], decodeEach[rememberedPeer](text, `{"peer":`, 0)
	}
	if err := atomicfile.Write(m.path+".damaged", text); err != nil {
		return stored, fmt.Errorf("it is damaged, and no copy can be made: %w", err)
	}
	m.unsaved = true
	m.log.Warn("the file of remembered peers is damaged; what can be read of it is used", "file", m.path, "peers", len(stored.Peers), "copy", m.path+".damaged")
	return stored, nil
}

// decodeEach decodes the JSON value that starts skip bytes into each occurrence of marker, where it can.
func decodeEach[T any](text []byte, marker string, skip int) (values []T) {
	for at := bytes.Index(text, []byte(marker)); at >= 0; at = bytes.Index(text, []byte(marker)) {
		var value T
		if json.NewDecoder(bytes.NewReader(text[at+skip:])).Decode(&value) == nil {
			values = append(values, value)
		}
		text = text[at+len(marker):]
	}
	return values
}

func (m *peerMemory) sum() uint32 {
	text, _ := json.Marshal(peerMemory{Swarm: m.Swarm, Peers: m.Peers}) // What cannot be encoded is not saved either.
	return crc32.ChecksumIEEE(text)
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
	m.Checksum = m.sum()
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
