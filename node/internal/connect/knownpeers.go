package connect

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/internal/atomicfile"
)

const (
	fileVersion   = 1
	maxRemembered = 32
	rememberFor   = 30 * 24 * time.Hour
	// These spare an SD card, however often peers come, go or change their addresses.
	renewAfter           = 24 * time.Hour
	saveEvery, saveBurst = time.Minute, 5
)

// KnownPeers holds peers that the node has been connected to, the latest last. Nil holds none.
type KnownPeers struct {
	Version int `json:"version"`
	// Swarm holds the addresses by which the node came into its swarm.
	Swarm []string    `json:"swarm"`
	Peers []knownPeer `json:"peers"`
	// Checksum covers the rest. The first release wrote none.
	Checksum uint32 `json:"checksum,omitempty"`

	// path is empty if nothing is to be saved.
	path    string
	unsaved bool
	saves   *rate.Limiter
	log     *slog.Logger
}

type knownPeer struct {
	Peer peer.AddrInfo `json:"peer"`
	Seen time.Time     `json:"seen"`
}

// LoadKnownPeers reads a file in dir, if dir is set. It returns nothing that was learnt in another swarm: dialling it would join the two.
func LoadKnownPeers(log *slog.Logger, dir, file string, swarm []string) *KnownPeers {
	memory := &KnownPeers{Version: fileVersion, Swarm: swarm, saves: rate.NewLimiter(rate.Every(saveEvery), saveBurst), log: log}
	if dir == "" || len(memory.Swarm) == 0 {
		return memory
	}
	memory.path = filepath.Join(dir, file)
	stored, err := memory.read()
	if err != nil {
		memory.log.Warn("no peers are remembered, and the file of them is left as it is", "file", memory.path, "cause", err)
		memory.path = ""
	}
	if !slices.ContainsFunc(stored.Swarm, func(addr string) bool { return !slices.Contains(memory.Swarm, addr) }) {
		memory.Peers = slices.DeleteFunc(stored.Peers, func(p knownPeer) bool { return p.Peer.ID == "" || time.Since(p.Seen) > rememberFor })
	}
	return memory
}

// read returns what is sound in the file. Of a damaged one it keeps a copy, since the next save replaces it.
func (m *KnownPeers) read() (stored KnownPeers, err error) {
	text, err := os.ReadFile(m.path)
	if errors.Is(err, fs.ErrNotExist) {
		return stored, nil
	} else if err != nil {
		return stored, err
	}
	err = json.Unmarshal(text, &stored) // It fills in the version even if another field has changed its type.
	if stored.Version > fileVersion {
		return KnownPeers{}, errors.New("a later fhsnode wrote it: upgrade, or delete it")
	}
	if err == nil && stored.Version == fileVersion && len(stored.Swarm) > 0 && (stored.Checksum == 0 || stored.Checksum == stored.sum()) {
		return stored, nil
	}
	stored = KnownPeers{}
	// If it no longer says which swarm its peers are of, dialling them could join two swarms into one.
	if swarms := decodeEach[[]string](text, `"swarm":`, len(`"swarm":`)); len(swarms) > 0 && len(swarms[0]) > 0 {
		stored.Swarm, stored.Peers = swarms[0], decodeEach[knownPeer](text, `{"peer":`, 0)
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

func (m *KnownPeers) sum() uint32 {
	text, _ := json.Marshal(KnownPeers{Swarm: m.Swarm, Peers: m.Peers}) // What cannot be encoded is not saved either.
	return crc32.ChecksumIEEE(text)
}

// remember adds peers, and saves them unless it has done so too often lately.
func (m *KnownPeers) remember(peers []peer.AddrInfo) {
	if m == nil {
		return
	}
	peers = slices.DeleteFunc(peers, func(p peer.AddrInfo) bool { return len(p.Addrs) == 0 })
	for _, p := range peers[:min(len(peers), maxRemembered)] {
		i := slices.IndexFunc(m.Peers, func(known knownPeer) bool { return known.Peer.ID == p.ID })
		if i >= 0 {
			if known := m.Peers[i]; time.Since(known.Seen) < renewAfter && known.Peer.String() == p.String() {
				continue
			}
			m.Peers = slices.Delete(m.Peers, i, i+1)
		}
		m.Peers, m.unsaved = append(m.Peers, knownPeer{p, time.Now()}), true
	}
	m.Peers = m.Peers[max(0, len(m.Peers)-maxRemembered):]
	if m.unsaved && m.saves.Allow() {
		m.save()
	}
}

func (m *KnownPeers) save() {
	if m == nil || !m.unsaved || m.path == "" {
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

func (m *KnownPeers) list() (peers []peer.AddrInfo) {
	if m != nil {
		for _, known := range m.Peers {
			peers = append(peers, known.Peer)
		}
	}
	return peers
}
