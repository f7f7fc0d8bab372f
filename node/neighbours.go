package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	"github.com/multiformats/go-multistream"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	upkeepInterval = 5 * time.Second
	// A provider keeps a few neighbours, so that the swarm outlives its bootstrap. A caller connects
	// to many, so that offers and bids take one hop.
	providerNeighbours = 6
	callerNeighbours   = 32
	// Remembered peers tried at each upkeep: a few, to mend a split swarm, and more when alone.
	lostPeerDials, lostPeerDialsAlone = 2, 8

	maxBackgroundDials = 32
	redialAfter        = 10 * time.Second
	// Reconnecting to a peer that is only slow would add to its load.
	deafAfter    = 12 * time.Second
	probeTimeout = 5 * time.Second
)

// dialer bounds the dials that no one waits for.
type dialer struct {
	mu     sync.Mutex
	last   map[peer.ID]time.Time
	active int
}

// dialLater connects in the background, unless the peer was tried lately or too many dials are under way.
func (n *Node) dialLater(info peer.AddrInfo) {
	if len(info.Addrs) == 0 || info.ID == n.host.ID() || len(n.host.Network().ConnsToPeer(info.ID)) > 0 {
		return
	}
	d := &n.dialer
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.last, func(_ peer.ID, when time.Time) bool { return time.Since(when) >= redialAfter })
	if _, recent := d.last[info.ID]; recent || d.active >= maxBackgroundDials || len(d.last) >= maxConnections {
		return
	}
	d.last[info.ID] = time.Now()
	d.active++
	n.tasks.start(func() {
		if err := n.dial(n.life, info); err != nil && n.life.Err() == nil {
			n.logUnreachable(info.ID, err)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.active--
	})
}

// logUnreachable warns, now and then, of a provider that is alive: other peers may simply be gone.
func (n *Node) logUnreachable(id peer.ID, err error) {
	level := slog.LevelDebug
	did, _ := proto.DIDFromPeer(id) // Without one it is in no roster.
	if listed, alive := n.roster.Peer(did); alive && listed.Provides() {
		n.dialWarnings.Do(func() { level = slog.LevelWarn })
	}
	n.config.Log.Log(n.life, level, "cannot reach a peer at the addresses that it announces", "peer", did, "error", explainDial(err))
}

// keepNeighbours holds connections to peers in the roster, and looks for remembered ones that have dropped out of it.
func (n *Node) keepNeighbours(ctx context.Context, tried func()) {
	memory := loadPeerMemory(n.config, peersFile, entrances(n.config, n.addrs))
	defer memory.save()
	n.dialRemembered(ctx, memory, n.gate.HearsPeer)
	tried()

	upkeep := time.NewTicker(jitter(upkeepInterval))
	defer upkeep.Stop()
	deaf := make(map[peer.ID]time.Time)
	for {
		changed := n.roster.Changed()
		peers := n.roster.Peers()
		// Members are counted apart, so that strangers cannot take their places.
		n.dialNeighbours(slices.DeleteFunc(slices.Clone(peers), func(p beacon.Peer) bool { return !n.gate.IsMember(p.DID) }))
		n.dialNeighbours(slices.DeleteFunc(slices.Clone(peers), func(p beacon.Peer) bool { return n.gate.IsMember(p.DID) || !n.gate.Hears(p.DID) }))
		var connected []peer.AddrInfo
		for _, p := range peers {
			if n.connected(p.Addrs.ID) && !n.gate.WasMember(p.DID) {
				connected = append(connected, p.Addrs)
			}
		}
		memory.remember(connected)
		select {
		case <-ctx.Done():
			return
		case <-changed:
			sleep(ctx, min(time.Duration(len(peers))*10*time.Millisecond, time.Second)) // Adverts come in bursts.
		case <-upkeep.C:
			n.dialLostPeers(memory, n.open, n.gate.HearsPeer)
			deaf = n.dropDeafPeers(deaf)
		}
	}
}

func (n *Node) dialRemembered(ctx context.Context, memory *peerMemory, wanted func(peer.ID) bool) {
	var dials sync.WaitGroup
	for _, info := range memory.sample(lostPeerDialsAlone, wanted) {
		dials.Go(func() { _ = n.dial(ctx, info) }) // Remembered peers are often gone.
	}
	dials.Wait()
}

func (n *Node) dialNeighbours(peers []beacon.Peer) {
	missing := callerNeighbours
	if n.config.serves() {
		missing = providerNeighbours
	}
	var unconnected []peer.AddrInfo
	for _, p := range peers {
		switch {
		case p.DID == n.DID() || !p.Provides():
		case len(n.host.Network().ConnsToPeer(p.Addrs.ID)) > 0:
			missing--
		case n.config.serves() || n.gate.Trusts(p.DID):
			unconnected = append(unconnected, p.Addrs)
		}
	}
	n.dialer.mu.Lock()
	missing -= n.dialer.active
	n.dialer.mu.Unlock()
	for _, i := range rand.Perm(len(unconnected))[:max(0, min(missing, len(unconnected)))] {
		n.dialLater(unconnected[i])
	}
}

func (n *Node) dialLostPeers(memory *peerMemory, g *gossip, wanted func(peer.ID) bool) {
	count := lostPeerDials
	if len(g.peers()) == 0 {
		count = lostPeerDialsAlone
	}
	lost := func(id peer.ID) bool {
		did, _ := proto.DIDFromPeer(id) // It came from a DID.
		_, alive := n.roster.Peer(did)
		return !alive && !n.connected(id) && wanted(id)
	}
	for _, info := range memory.sample(count, lost) {
		n.dialLater(info)
	}
}

// dropDeafPeers disconnects a bootstrap or a provider that has been connected but outside gossip for
// deafAfter, so that it is dialled afresh. It returns since when the others have been so.
func (n *Node) dropDeafPeers(before map[peer.ID]time.Time) map[peer.ID]time.Time {
	members, deaf := n.gossipPeers(), make(map[peer.ID]time.Time)
	for _, id := range n.host.Network().Peers() {
		did, _ := proto.DIDFromPeer(id) // Without one it is in no roster.
		listed, alive := n.roster.Peer(did)
		shouldGossip := n.gate.IsBootstrap(id) || (alive && listed.Provides())
		if !shouldGossip || !n.connected(id) || slices.Contains(members, id) {
			continue
		}
		if since := cmp.Or(before[id], time.Now()); time.Since(since) < deafAfter {
			deaf[id] = since
		} else if !n.hasMissionWith(id) {
			n.config.Log.Info("reconnecting to a peer that is deaf to gossip", "peer", id)
			_ = n.host.Network().ClosePeer(id)
		}
	}
	return deaf
}

// dropDeadTwins runs when a peer connects. If it has restarted, an older connection may be dead
// without our knowing, and gossip would go on pouring into that one.
func (n *Node) dropDeadTwins(net network.Network, fresh network.Conn) {
	for _, old := range net.ConnsToPeer(fresh.RemotePeer()) {
		if old != fresh && ipOf(old.RemoteMultiaddr()) != ipOf(fresh.RemoteMultiaddr()) || fresh.Stat().Opened.Sub(old.Stat().Opened) > time.Second {
			n.tasks.start(func() { n.duplicates.compare(n.life, old, fresh) })
		}
		if fresh.Stat().Opened.Sub(old.Stat().Opened) < 100*time.Millisecond {
			continue // Dialled together.
		}
		n.closeIfDead(old)
	}
}

func (n *Node) closeIfDead(conn network.Conn) {
	n.tasks.start(func() {
		if !answers(n.life, conn) {
			_ = conn.Close()
		}
	})
}

// mendGossip runs when a connection closes. If another to that peer remains, as when a punched hole
// outlives its relay, gossip moves there, and may forget the peer's topics just after hearing them anew.
// Resetting both its streams makes each side forget first and hear second.
func (n *Node) mendGossip(net network.Network, closed network.Conn) {
	id := closed.RemotePeer()
	if len(net.ConnsToPeer(id)) == 0 {
		return
	}
	// Any topic will do: a galaxIA Navigator takes no offers.
	takes := func(topic string) bool {
		if private := n.private.Load().gossip; private != nil && n.gate.IsMember(access.DIDOf(id)) {
			return slices.Contains(private.pubsub.ListPeers(topic), id)
		}
		return slices.Contains(n.open.pubsub.ListPeers(topic), id)
	}
	n.tasks.start(func() {
		const attempts = 2 // Gossip gives up on a peer whose stream has died four times lately.
		for range attempts {
			if !sleep(n.life, time.Second+jitter(time.Second)) || slices.ContainsFunc(fhsTopics(), takes) {
				return
			}
			for _, conn := range net.ConnsToPeer(id) {
				for _, stream := range conn.GetStreams() {
					if strings.Contains(string(stream.Protocol()), "/meshsub/") {
						_ = stream.Reset()
					}
				}
			}
		}
	})
}

func answers(ctx context.Context, conn network.Conn) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	stream, err := conn.NewStream(network.WithAllowLimitedConn(ctx, "probe"))
	if err != nil {
		return errors.Is(err, network.ErrResourceLimitExceeded)
	}
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	defer func() { _ = stream.Reset() }()
	err = multistream.SelectProtoOrFail(protocol.ID(ping.ID), stream)
	return err == nil || errors.Is(err, multistream.ErrNotSupported[protocol.ID]{})
}

func (n *Node) hasMissionWith(id peer.ID) bool {
	return slices.ContainsFunc(n.host.Network().ConnsToPeer(id), func(conn network.Conn) bool {
		return slices.ContainsFunc(conn.GetStreams(), func(s network.Stream) bool { return s.Protocol() == proto.StreamProtocol })
	})
}

// tellRoster takes a provider out of callers' choice while its last connection is lost.
func (n *Node) tellRoster(net network.Network, conn network.Conn) {
	n.roster.SetConnected(access.DIDOf(conn.RemotePeer()), len(net.ConnsToPeer(conn.RemotePeer())) > 0, time.Now())
}
