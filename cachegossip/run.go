package cachegossip

import (
	"context"
	"errors"
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/cachegossip/internal/spread"
	"github.com/fhsnode/fhsnode/internal/wake"
)

const (
	flushDelay    = 250 * time.Millisecond
	flushRetry    = 5 * time.Second
	sweepInterval = time.Minute
	// clockGrace is how long after the start a machine may take to set its clock.
	clockGrace = time.Hour
	// Past softBacklog, a writer that can afford to wait flushes first. Past maxBacklog, entries are refused.
	softBacklog = 2 << 20
	maxBacklog  = 8 << 20
)

// Network is how a cache reaches its mesh. With the zero value it stays local.
type Network struct {
	Host   host.Host
	PubSub *pubsub.PubSub
	// Peers lists the live peers whose adverts carry the cache's Tag. It is called twice a second.
	Peers func() []peer.AddrInfo
	// Admits, if set, says which peers may give or fetch entries. A private cache needs it, and a
	// PubSub that only those peers can join.
	Admits func(peer.ID) bool
}

// Run saves, expires, gossips and repairs entries until ctx ends, and then returns nil.
func (c *Cache) Run(ctx context.Context, network Network) error {
	var spreading sync.WaitGroup
	if network.Host != nil {
		if network.Admits == nil {
			if c.config.Private {
				return errors.New("a private cache needs Network.Admits")
			}
			network.Admits = func(peer.ID) bool { return true }
		}
		spreader, err := spread.Join(spread.Config{
			Host: network.Host, PubSub: network.PubSub, Peers: network.Peers, Admits: network.Admits,
			Mesh: c.mesh, Replica: replica{c}, Log: c.config.Log,
		})
		if err != nil {
			return err
		}
		c.spreader.Store(spreader)
		defer c.spreader.Store(nil)
		spreading.Go(func() { spreader.Run(ctx) })
	}
	c.maintain(ctx)
	spreading.Wait()
	return nil
}

func (c *Cache) maintain(ctx context.Context) {
	sweep := time.Tick(sweepInterval)
	var flushDue <-chan time.Time
	started := time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-sweep:
			c.sweep(now, now.Sub(started) > clockGrace)
		case <-c.dirty:
			if flushDue == nil {
				flushDue = time.After(flushDelay)
			}
		case <-flushDue:
			flushDue = nil
			if c.flush() != nil {
				flushDue = time.After(flushRetry)
			}
		}
	}
}

// sweep drops what has expired and, if the clock is to be believed, what was written while it ran ahead:
// such an entry is never served, and would bar every later answer from its slot.
func (c *Cache) sweep(now time.Time, clockSet bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for item := range c.index.All() {
		if item.Expires <= now.UnixMicro() || clockSet && item.CheckTime(now) != nil {
			c.remove(item)
		}
	}
	for id, until := range c.forgotten {
		if until <= now.UnixMicro() {
			delete(c.forgotten, id)
			c.store.PutForgotten(id, 0)
			c.markDirty()
		}
	}
}

func (c *Cache) markDirty() { wake.Signal(c.dirty) }

func (c *Cache) flush() error {
	err := c.store.Flush()
	switch was := c.diskFailing.Swap(err != nil); {
	case err != nil && !was:
		c.config.Log.Warn(diskWarning, "error", err)
	case err == nil && was:
		c.config.Log.Info("the cache writes to disk again")
	}
	return err
}

func (c *Cache) relieveBacklog() {
	if c.store.Backlog() >= softBacklog && !c.diskFailing.Load() {
		_ = c.flush() // A failure is logged, and new entries are refused if it lasts.
	}
}

func (c *Cache) announce(put *pb.CachePut) {
	if spreader := c.spreader.Load(); spreader != nil && !spreader.Announce(put) {
		c.CountRefusal("gossip_backlog")
	}
}
