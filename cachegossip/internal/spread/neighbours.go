package spread

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"

	"github.com/fhsnode/fhsnode/internal/backoff"
)

const (
	// Round is the time between two repairs from one peer.
	Round = 30 * time.Second

	planInterval = 500 * time.Millisecond
	// followUp is the wait before a second repair from a peer that has just joined, and before a
	// first retry. It catches what was published while gossip to that peer was still being set up.
	followUp    = 2 * time.Second
	dialTimeout = 10 * time.Second

	maxNeighbours = 12
	// Strangers cannot take the turns beyond maxNeighbours.
	maxPulling = maxNeighbours + 4
	maxLinks   = 256
	protectTag = "fhsnode-cache"
)

// link is what this node remembers of one peer.
type link struct {
	cursor  cursor
	due     time.Time
	failing bool
	retry   backoff.Backoff
	pulls   int // since it last joined the topic
	busy    bool
	trusted bool
}

type outcome struct {
	id     peer.ID
	link   *link
	cursor cursor
	err    error
}

// neighbours keeps direct connections to a few members of the mesh, which no bootstrap relays for, and pulls from each in turn.
type neighbours struct {
	config   Config
	inTopic  func() []peer.ID
	seed     maphash.Seed // gives each node an order of its own, so that links spread evenly
	links    *lru.Cache[peer.ID, *link]
	joined   map[peer.ID]bool
	chosen   []peer.AddrInfo
	pulling  int
	outcomes chan outcome
	// lastActive is when a pull last began or stored an entry, in Unix nanoseconds.
	lastActive atomic.Int64
}

func newNeighbours(config Config, inTopic func() []peer.ID) *neighbours {
	links, _ := lru.New[peer.ID, *link](maxLinks) // It fails only for a size below one.
	return &neighbours{config: config, inTopic: inTopic, seed: maphash.MakeSeed(), links: links, outcomes: make(chan outcome)}
}

func (n *neighbours) run(ctx context.Context) {
	ticker := time.Tick(planInterval)
	n.choose()
	for ctx.Err() == nil {
		n.startDue(ctx)
		select {
		case <-ctx.Done():
		case <-ticker:
			n.choose()
		case done := <-n.outcomes:
			n.finish(done)
		}
	}
	for n.pulling > 0 {
		n.finish(<-n.outcomes)
	}
	n.protect(nil)
}

// choose picks among advertised peers and those that connected by themselves, the trusted first,
// so that strangers cannot crowd them out. One that has just failed yields its place for a while.
func (n *neighbours) choose() {
	candidates := map[peer.ID]peer.AddrInfo{}
	joined := map[peer.ID]bool{}
	for _, id := range n.inTopic() {
		candidates[id], joined[id] = peer.AddrInfo{ID: id}, true
		if known, ok := n.links.Peek(id); ok && !n.joined[id] {
			known.due, known.pulls = time.Now(), 0
		}
	}
	n.joined = joined
	for _, info := range n.config.Peers() {
		candidates[info.ID] = info
	}
	delete(candidates, n.config.Host.ID())

	rank := map[peer.ID]uint64{}
	var order []peer.AddrInfo
	for id, info := range candidates {
		if !n.config.Admits(id) {
			continue
		}
		if known, ok := n.links.Peek(id); ok && known.failing && time.Now().Before(known.due) {
			continue
		}
		rank[id] = maphash.Comparable(n.seed, id) >> 1
		if !n.config.Replica.Trusts(id) {
			rank[id] |= 1 << 63
		}
		order = append(order, info)
	}
	slices.SortFunc(order, func(a, b peer.AddrInfo) int { return cmp.Compare(rank[a.ID], rank[b.ID]) })
	n.protect(order[:min(len(order), maxNeighbours)])
}

func (n *neighbours) protect(chosen []peer.AddrInfo) {
	manager := n.config.Host.ConnManager()
	for _, info := range chosen {
		manager.Protect(info.ID, protectTag)
	}
	for _, old := range n.chosen {
		if !slices.ContainsFunc(chosen, func(info peer.AddrInfo) bool { return info.ID == old.ID }) {
			manager.Unprotect(old.ID, protectTag)
		}
	}
	n.chosen = chosen
}

// startDue lets pulls overlap only while the running ones are stalled. So a slow peer holds
// nobody up, and a node that is catching up does not fetch each entry from every neighbour at once.
func (n *neighbours) startDue(ctx context.Context) {
	if n.pulling > 0 && time.Since(time.Unix(0, n.lastActive.Load())) < planInterval {
		return
	}
	next, target := n.mostDue()
	if next == nil || n.pulling >= maxPulling || n.pulling >= maxNeighbours && !next.trusted {
		return
	}
	next.busy = true
	n.pulling++
	n.markActive()
	done := outcome{id: target.ID, link: next, cursor: next.cursor}
	go func() {
		done.err = n.visit(ctx, target, &done.cursor)
		n.outcomes <- done
	}()
}

func (n *neighbours) markActive() { n.lastActive.Store(time.Now().UnixNano()) }

// mostDue is the trusted neighbour that has waited longest, or failing that any other.
func (n *neighbours) mostDue() (next *link, target peer.AddrInfo) {
	generation, now := n.config.Replica.State().Generation, time.Now()
	for _, info := range n.chosen {
		known, ok := n.links.Get(info.ID)
		if !ok {
			known = &link{due: now, retry: backoff.Backoff{Min: followUp, Max: Round}}
			n.links.Add(info.ID, known)
		}
		outdated := !known.failing && known.cursor.generation != generation && now.Sub(known.cursor.started) >= planInterval
		if known.busy || now.Before(known.due) && !outdated {
			continue
		}
		known.trusted = n.config.Replica.Trusts(info.ID)
		if next == nil || known.trusted == next.trusted && known.due.Before(next.due) { // The trusted come first.
			next, target = known, info
		}
	}
	return next, target
}

func (n *neighbours) finish(done outcome) {
	n.pulling--
	known := done.link
	known.busy, known.cursor, known.failing = false, done.cursor, done.err != nil
	wait := Round
	if done.err != nil {
		countRefusal(n.config.Replica, done.err)
		n.config.Log.Debug("cache repair failed", "peer", done.id, "error", done.err)
		wait = known.retry.Next()
	} else {
		known.retry.Reset()
		known.pulls++
		if known.pulls == 1 {
			wait = followUp
		}
	}
	known.due = time.Now().Add(wait)
}

func (n *neighbours) visit(ctx context.Context, target peer.AddrInfo, at *cursor) error {
	dialCtx, cancel := context.WithTimeout(network.WithAllowLimitedConn(ctx, protectTag), dialTimeout)
	defer cancel()
	if dialer, ok := n.config.Host.Network().(*swarm.Swarm); ok {
		dialer.Backoff().Clear(target.ID) // libp2p's back-off grows to minutes, and each link has its own.
	}
	if err := n.config.Host.Connect(dialCtx, target); err != nil {
		return err
	}
	stream, err := n.config.Host.NewStream(dialCtx, target.ID, Protocol(n.config.Mesh))
	if err != nil {
		return err
	}
	return runExchange(ctx, stream, func(x *exchange) error { return at.pull(x, n.config.Replica, n.markActive) })
}
