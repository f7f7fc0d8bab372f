// Package cachegossip lets a mesh of nodes answer each question once. A node that has generated an
// answer calls Put; every node that trusts it can then Lookup the same question without a model.
//
// Entries are signed by their writer and encrypted under their question, so nodes store and forward
// answers that they cannot read. Open a Cache, keep Run going beside it, and Close it afterwards.
package cachegossip

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/cachegossip/internal/spread"
	"github.com/fhsnode/fhsnode/cachegossip/internal/store"
	"github.com/fhsnode/fhsnode/cachegossip/internal/tier"
	"github.com/fhsnode/fhsnode/cachegossip/internal/trust"
	"github.com/fhsnode/fhsnode/proto"
)

// Cache is one node's share of a mesh's answers. It is safe for concurrent use.
type Cache struct {
	config Config
	mesh   entry.MeshID
	epoch  uint64 // tells peers that sequence numbers have started again
	store  *store.Store
	hints  *admissionHints

	dirty       chan struct{} // wakes the flusher
	diskFailing atomic.Bool
	spreader    atomic.Pointer[spread.Spreader] // while Run has a network

	mu          sync.Mutex
	trust       *trust.Table
	index       *tier.Index
	opened      *openedTiers
	forgotten   map[entry.ID]int64 // when each bar ends, in Unix microseconds
	generation  uint64             // rises when entries that were passed over may have become wanted
	lastCreated time.Time
	counts      Stats // Only its counters are kept here.
}

// ErrStore marks an error from Open that lies with the store and not with the Config.
var ErrStore = errors.New("the cache's store is unusable")

// Open loads the store in config.Dir, or creates it.
func Open(config Config) (*Cache, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	mesh := entry.MeshOf(config.Mesh)
	path := filepath.Join(config.Dir, "cache-"+mesh.String()+".db")
	disk, err := store.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrStore, err)
	}
	if len(disk.Damage) > 0 {
		config.Log.Warn(damageWarning, "damage", disk.Damage, "original", path+store.DamagedSuffix)
	}
	c := &Cache{
		config: config, mesh: mesh, epoch: rand.Uint64(), store: disk,
		hints:     newAdmissionHints(config.Log),
		dirty:     make(chan struct{}, 1),
		trust:     trust.NewTable(config.Identity.DID(), config.Trust),
		index:     tier.NewIndex(tier.Limits{Entries: config.MaxEntries, Bytes: config.MaxBytes}),
		opened:    newOpenedTiers(),
		forgotten: map[entry.ID]int64{},
		counts:    Stats{Refused: map[string]uint64{}},
	}
	c.trust.TrustsUnlisted = config.Private
	if err := disk.Load(c.loadAdmission, c.forgotten, c.loadRow); err != nil {
		disk.Close()
		return nil, fmt.Errorf("%w: %w", ErrStore, err)
	}
	c.markDirty()
	return c, nil
}

// loadAdmission leaves on disk a record that does not count now: its admitter may be trusted again.
func (c *Cache) loadAdmission(raw []byte) {
	record, err := c.provenRecord(raw)
	if err == nil {
		err = c.trust.Merge(record)
	}
	c.count(err)
}

// loadRow leaves the signature to be checked when the entry is read, so that a large store opens quickly.
func (c *Cache) loadRow(id entry.ID, row *pb.Row) {
	meta, err := entry.ParseSummary(row.GetSummary())
	if err == nil {
		// A board without a clock of its own starts in the past. Its entries wait, unserved, for the right time.
		err = c.screen(&meta, time.UnixMicro(max(time.Now().UnixMicro(), meta.Created)))
	}
	// The record that admitted the writer may be the damaged one. Its entries then wait, unserved, for a new one.
	if err == nil || errors.Is(err, entry.ErrUnadmitted) && len(c.store.Damage) > 0 {
		err = c.add(meta, tier.Usage{Hits: row.GetHits(), LastHit: row.GetLastHitMicros()})
	}
	if err != nil {
		c.count(err)
		c.store.DeleteEntry(id)
	}
}

// Close saves what is waiting, with the hit counts, and releases the store. Call it after Run has returned.
func (c *Cache) Close() error {
	c.mu.Lock()
	for item := range c.index.All() {
		if c.opened.knows(item.Filing) && item.Usage.Hits > 0 {
			c.store.PutRow(&pb.Row{Summary: item.Summary(), Hits: item.Usage.Hits, LastHitMicros: item.Usage.LastHit})
		}
	}
	c.mu.Unlock()
	return c.store.Close()
}

// MeshTag is the Beacon tag by which the nodes of a mesh find each other. It does not reveal the name.
func MeshTag(mesh string) string { return proto.CacheTagPrefix + entry.MeshOf(mesh).String() }

// Tag is the MeshTag of this cache.
func (c *Cache) Tag() string { return MeshTag(c.config.Mesh) }

// QSpec names the quality gate that this cache's entries have passed.
func (c *Cache) QSpec() string { return c.config.QSpec }
