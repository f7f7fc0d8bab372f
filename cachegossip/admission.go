package cachegossip

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/cachegossip/internal/trust"
	"github.com/fhsnode/fhsnode/proto"
)

// Admit trusts a writer's answers, here and on every node that lists this one in its Config.Trust.
func (c *Cache) Admit(writer proto.DID) error { return c.decide(writer, true) }

// Revoke ends that trust, and removes the writer's entries. It overrides this node's own Config.Trust.
func (c *Cache) Revoke(writer proto.DID) error { return c.decide(writer, false) }

func (c *Cache) decide(writer proto.DID, admitted bool) error {
	self := c.config.Identity.DID()
	if _, err := writer.PublicKey(); err != nil {
		return err
	}
	if writer == self {
		return errors.New("that is this node's own DID, and a node always trusts itself; name another node")
	}
	c.mu.Lock()
	record, err := trust.Sign(c.config.Identity, trust.Decision{
		Mesh: c.mesh, Admitter: self, Writer: writer, Admitted: admitted,
		Number: c.trust.NextNumber(writer, uint64(time.Now().UnixMicro())),
	})
	if err == nil {
		err = c.mergeRecord(record)
	}
	c.mu.Unlock()
	if errors.Is(err, entry.ErrFull) {
		return fmt.Errorf("this node already has records on %d writers, which is the limit", trust.MaxWriters)
	} else if err != nil {
		return err
	}
	c.announce(&pb.CachePut{Item: &pb.CachePut_Admission{Admission: record.Raw}})
	return c.saveDecision()
}

// Forget removes one entry and bars it from coming back to this node. It reports whether the node held it.
func (c *Cache) Forget(cid string) (held bool, err error) {
	id, err := entry.ParseID(cid)
	if err != nil {
		return false, err
	}
	c.mu.Lock()
	until := time.Now().Add(entry.MaxLifetime + proto.MaxClockSkew).UnixMicro()
	c.forgotten[id] = until
	c.store.PutForgotten(id, until)
	item := c.index.Get(id)
	if item != nil {
		c.remove(item)
	}
	c.mu.Unlock()
	return item != nil, c.saveDecision()
}

func (c *Cache) saveDecision() error {
	if err := c.flush(); err != nil {
		c.markDirty()
		return fmt.Errorf("it is in force, but will be lost if the node stops before its disk has room: %w", err)
	}
	return nil
}

// provenRecord checks an admission record from outside, the signature last.
func (c *Cache) provenRecord(raw []byte) (*trust.Record, error) {
	record, err := trust.Parse(raw)
	if err != nil {
		return nil, err
	}
	if record.Mesh != c.mesh {
		return nil, entry.ErrOtherMesh
	}
	c.mu.Lock()
	err = c.trust.Wants(record)
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return record, record.Verify()
}

// mergeRecord applies a proven record. The caller holds c.mu.
func (c *Cache) mergeRecord(record *trust.Record) error {
	if err := c.trust.Merge(record); err != nil {
		return err
	}
	c.store.PutAdmission(record.Pair(), record.Raw)
	c.markDirty()
	c.generation++
	if record.Admitted {
		return nil
	}
	for item := range c.index.All() {
		if c.trust.Check(item.Origin().Writer) != nil {
			c.remove(item)
		}
	}
	return nil
}

// admissionHints tells the operator, once for each writer and not too often, how to admit it.
type admissionHints struct {
	log  *slog.Logger
	told *lru.Cache[proto.DID, struct{}]
	pace *rate.Limiter
}

func newAdmissionHints(log *slog.Logger) *admissionHints {
	told, _ := lru.New[proto.DID, struct{}](256) // It fails only for a size below one.
	return &admissionHints{log: log, told: told, pace: rate.NewLimiter(rate.Every(time.Minute), 16)}
}

func (h *admissionHints) suggest(writer proto.DID) {
	if h.told.Contains(writer) || !h.pace.Allow() {
		return
	}
	h.told.Add(writer, struct{}{})
	if _, err := writer.PublicKey(); err == nil { // A peer's text goes into a command only if it is a DID.
		h.log.Info("ignoring cached answers from a writer that is not admitted; admit it only if you know whose it is, "+
			"and give the command this node's data folder or config file if it has one",
			"command", "fhsnode cache admit "+string(writer))
	}
}
