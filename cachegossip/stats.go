package cachegossip

import (
	"errors"
	"maps"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	damageWarning = "the cache's store was damaged; its sound records were kept, but repeat any admission or revocation that the log lists"
	diskWarning   = "the cache cannot write to disk; it goes on serving what it has, and will try again when there is room"
)

// TierStats counts the probes of one tier since the node started.
type TierStats struct {
	Hits    uint64 `json:"hits"`
	Misses  uint64 `json:"misses"`
	Entries int    `json:"entries"`
	Cap     int    `json:"cap"`
}

// WriterStats describes a node that the trust list or an admission record names.
type WriterStats struct {
	DID     proto.DID `json:"did"`
	Trusted bool      `json:"trusted"`
	Entries int       `json:"entries"`
}

// Stats is the state of a cache. Its zero value describes one that is off.
type Stats struct {
	OptIn         bool      `json:"optIn"`
	Fano7         TierStats `json:"fano7"`
	Aeon66        TierStats `json:"aeon66"`
	Monster196884 TierStats `json:"monster196884"`
	// HeatReleased sums the density, in bytes times uses, of the Evicted entries.
	HeatReleased uint64 `json:"heatReleased"`
	Evicted      uint64 `json:"evicted"`

	Tag      string `json:"meshTag,omitempty"`
	QSpec    string `json:"qspecId,omitempty"`
	Bytes    int64  `json:"bytes"`
	MaxBytes int64  `json:"maxBytes"`
	// Digest is equal on nodes that hold the same entries.
	Digest      string `json:"digest,omitempty"`
	Peers       int    `json:"peers"`
	DiskFailing bool   `json:"diskFailing"`
	// Warnings say what is or was wrong with the store, and what to do about it.
	Warnings []string `json:"warnings,omitempty"`

	// Served counts the hits of Lookup, and SecondsSaved sums how long their writers took to generate them.
	Served       uint64  `json:"served"`
	SecondsSaved float64 `json:"secondsSaved"`

	// Written, Gossiped and Repaired count stored entries by the way that they came.
	Written  uint64 `json:"written"`
	Gossiped uint64 `json:"gossiped"`
	Repaired uint64 `json:"repaired"`
	// Refused counts what was turned away, by reason.
	Refused map[string]uint64 `json:"refused,omitempty"`
	Writers []WriterStats     `json:"writers,omitempty"`
}

// Stats reports on the cache. It reveals no question, answer or mesh name.
func (c *Cache) Stats() Stats {
	peers := 0
	if spreader := c.spreader.Load(); spreader != nil {
		peers = spreader.Peers()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := c.counts
	stats.OptIn, stats.Tag, stats.QSpec, stats.Peers = true, c.Tag(), c.config.QSpec, peers
	stats.Bytes, stats.MaxBytes, stats.Digest = c.index.Bytes(), c.config.MaxBytes, c.index.Digest().Hex()
	stats.Refused, stats.DiskFailing = maps.Clone(stats.Refused), c.diskFailing.Load()
	if len(c.store.Damage) > 0 {
		stats.Warnings = append(stats.Warnings, damageWarning)
	}
	if stats.DiskFailing {
		stats.Warnings = append(stats.Warnings, diskWarning)
	}
	stats.Fano7.Entries, stats.Fano7.Cap = c.opened.fano.Len(), fanoCapacity
	stats.Aeon66.Entries, stats.Aeon66.Cap = c.opened.aeon.Len(), aeonCapacity
	stats.Monster196884.Entries, stats.Monster196884.Cap = c.index.Len(), c.config.MaxEntries
	for _, did := range c.trust.Writers() {
		stats.Writers = append(stats.Writers, WriterStats{DID: did, Trusted: c.trust.Check(did) == nil, Entries: c.index.WrittenBy(did)})
	}
	return stats
}

// CountRefusal counts an answer that was turned away before it reached the cache, such as by
// the quality gate. The reason must be one of a few fixed words.
func (c *Cache) CountRefusal(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts.Refused[reason]++
}

// Reason is the word under which Stats counts an error from Put or Import, or "" for any other error.
func Reason(err error) string {
	refusal, _ := errors.AsType[entry.Refusal](err)
	return string(refusal)
}

// count notes a refusal. The caller holds c.mu.
func (c *Cache) count(err error) {
	if reason := Reason(err); reason != "" {
		c.counts.Refused[reason]++
	}
}

// refuse is count for a caller that does not hold c.mu.
func (c *Cache) refuse(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.count(err)
	return err
}

// Report is the outcome of Check.
type Report struct {
	Entries    int      `json:"entries"`
	Admissions int      `json:"admissions"`
	Problems   []string `json:"problems,omitempty"`
}

// Check verifies the store: its pages, and the CID, signature and listing of every record.
func (c *Cache) Check() Report {
	err := c.flush()
	report := Report(c.store.Check())
	if err != nil {
		report.Problems = append(report.Problems, err.Error())
	}
	return report
}
