package status

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// Peers are asked only for this long after a page was last served.
	viewerMemory = 5 * time.Second
	// A page that finds nobody being asked waits this long for the first answers.
	firstAnswersWait = 300 * time.Millisecond
	// A silent peer that sends no adverts, such as a gateway, stays on the page for this long.
	sightingMemory = 10 * time.Minute
	maxWatched     = 64
)

// sighting is what came of asking one peer for its summary.
type sighting struct {
	// answered is when it last answered, and is zero if it never has.
	answered time.Time
	summary  *summary
	// silent is true if it did not answer the last time.
	silent, asking bool
}

// watcher asks peers for their summaries while someone looks at the page. Without it, a machine
// that has lost power would look healthy until its advert expired.
type watcher struct {
	node *node.Node
	// askNow takes a channel, which is closed when all peers have answered or failed to.
	askNow chan chan struct{}

	mu        sync.Mutex
	viewed    time.Time
	sightings map[proto.DID]sighting
}

func newWatcher(n *node.Node) *watcher {
	return &watcher{node: n, askNow: make(chan chan struct{}), sightings: make(map[proto.DID]sighting)}
}

// noteViewer keeps the watcher at work. If it was resting, noteViewer waits briefly for its first answers.
func (w *watcher) noteViewer(ctx context.Context) {
	w.mu.Lock()
	resting := time.Since(w.viewed) > viewerMemory
	w.viewed = time.Now()
	w.mu.Unlock()
	if !resting {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, firstAnswersWait)
	defer cancel()
	answered := make(chan struct{})
	select {
	case w.askNow <- answered:
	case <-ctx.Done():
	}
	select {
	case <-answered:
	case <-ctx.Done():
	}
}

func (w *watcher) seen() map[proto.DID]sighting {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.sightings)
}

func (w *watcher) run(ctx context.Context) {
	var rounds sync.WaitGroup
	defer rounds.Wait()
	ticker := time.Tick(refreshInterval)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker:
			rounds.Go(func() { w.askPeers(ctx) })
		case answered := <-w.askNow:
			rounds.Go(func() { w.askPeers(ctx); close(answered) })
		}
	}
}

func (w *watcher) askPeers(ctx context.Context) {
	var questions sync.WaitGroup
	defer questions.Wait()
	for did, target := range w.due() {
		questions.Go(func() {
			answer, err := askSummary(ctx, w.node.Host(), target)
			w.record(did, answer, err)
		})
	}
}

// due returns the peers to ask now. Only trusted providers are dialled, so strangers learn no address from an open page.
func (w *watcher) due() map[proto.DID]peer.AddrInfo {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.viewed) > viewerMemory {
		clear(w.sightings)
		return nil
	}
	targets, inRoster := make(map[proto.DID]peer.AddrInfo), make(map[proto.DID]bool)
	for _, listed := range knownPeers(w.node.Roster()) {
		inRoster[listed.DID] = true
		if listed.State != beacon.Gone && listed.DID != w.node.DID() && w.node.Caller().Trusts(listed.DID) && len(targets) < maxWatched {
			targets[listed.DID] = listed.Addrs
		}
	}
	for _, id := range w.node.Host().Network().Peers() {
		if did, err := proto.DIDFromPeer(id); err == nil && len(targets) < maxWatched {
			targets[did] = peer.AddrInfo{ID: id}
		}
	}
	for did, last := range w.sightings {
		_, wanted := targets[did]
		switch {
		case wanted || last.asking:
		// The roster alone says whether one of its peers is lost or gone.
		case inRoster[did] || last.summary == nil || time.Since(last.answered) > sightingMemory || len(w.sightings) > 2*maxWatched:
			delete(w.sightings, did)
		default:
			last.silent = true
			w.sightings[did] = last
		}
	}
	for did := range targets {
		last := w.sightings[did]
		if last.asking {
			delete(targets, did)
		}
		last.asking = true
		w.sightings[did] = last
	}
	return targets
}

func (w *watcher) record(did proto.DID, answer *summary, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := w.sightings[did]
	if err == nil {
		last.answered, last.summary = time.Now(), answer
	}
	last.silent, last.asking = err != nil, false
	w.sightings[did] = last
}
