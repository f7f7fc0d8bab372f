package node

import (
	"context"
	"slices"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/node/internal/connect"
	"github.com/fhsnode/fhsnode/node/internal/task"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// A node waits this long for its first peer before it takes up the topics without one.
	subscribeWait = time.Second
	meshForms     = 2 * time.Second
)

// watchPeers subscribes to the swarm's topics, and introduces the node to each peer that joins them.
func (g *gossip) watchPeers(ctx context.Context) error {
	n := g.node
	events, err := g.topics[proto.TopicOffer].EventHandler()
	if err != nil {
		return err
	}
	defer events.Cancel()
	// A peer that joins a node that has others is grafted only at a heartbeat, and answers to a
	// greeting before that can be lost.
	greetAgain := time.AfterFunc(meshForms, n.advertiser.Greet)
	greetAgain.Stop()
	defer greetAgain.Stop()

	var relays []pubsub.RelayCancelFunc
	var renewed time.Time
	follows := len(n.addrs.bootstrap) > 0 || g.vouch != nil || (n.config.Local != nil && !n.config.serves())
	newcomer := peer.ID("")
	if follows && (g.vouch == nil || !n.config.serves()) {
		waitCtx, cancel := context.WithTimeout(ctx, subscribeWait)
		newcomer, _ = g.nextPeer(waitCtx, events) // There may be none yet.
		cancel()
	}
	for first := true; ; first = false {
		alone, graftsAtOnce := len(g.peers()) <= 1, first && g.reaches(newcomer)
		// The pause keeps two nodes that are each other's bootstrap from setting each other off.
		if first || (alone && g.isEntrance(newcomer) && time.Since(renewed) > meshForms) {
			relays, err = g.subscribe(relays)
			if err != nil {
				return err
			}
			if newcomer != "" {
				renewed = time.Now()
			}
		}
		if newcomer != "" && g.welcome(newcomer, alone) && follows && !graftsAtOnce {
			greetAgain.Reset(meshForms)
		}
		newcomer, err = g.nextPeer(ctx, events)
		if err != nil {
			return nil //nolint:nilerr // It fails only when ctx ends.
		}
	}
}

// subscribe takes up the topics afresh, which grafts at once to the peers known by now. An offer
// that followed our advert would otherwise be lost while the node waits for a heartbeat.
func (g *gossip) subscribe(old []pubsub.RelayCancelFunc) (relays []pubsub.RelayCancelFunc, err error) {
	for _, cancel := range old {
		cancel()
	}
	for _, name := range fhsTopics() {
		// The validator acts on each message, so nothing needs to read them.
		cancel, err := g.topics[name].Relay()
		if err != nil {
			return nil, err
		}
		relays = append(relays, cancel)
	}
	return relays, nil
}

// nextPeer waits for a peer to join, and for gossip to be able to reach it: what is published sooner is lost.
func (g *gossip) nextPeer(ctx context.Context, events *pubsub.TopicEventHandler) (peer.ID, error) {
	for {
		event, err := events.NextPeerEvent(ctx)
		if err != nil {
			return "", err
		}
		if event.Type != pubsub.PeerJoin {
			continue
		}
		backoff.Until(ctx, 250*time.Millisecond, func() bool { return g.reaches(event.Peer) })
		return event.Peer, ctx.Err()
	}
}

func (g *gossip) reaches(id peer.ID) bool {
	return g != nil && g.tracer.Routes(id) && slices.Contains(g.peers(), id)
}

// isEntrance reports whether the peer may be the node's way into the swarm. Among members, that is any
// whom the node has dialled without having heard of it by gossip.
func (g *gossip) isEntrance(id peer.ID) bool {
	if g.vouch == nil {
		return g.node.gate.IsBootstrap(id)
	}
	_, listed := g.node.roster.Peer(access.DIDOf(id))
	return !listed && slices.ContainsFunc(g.node.host.Network().ConnsToPeer(id), func(conn network.Conn) bool {
		return conn.Stat().Direction == network.DirOutbound
	})
}

// peers are the connected peers that take part in this gossip.
func (g *gossip) peers() []peer.ID {
	if g == nil {
		return nil
	}
	return g.topics[proto.TopicOffer].ListPeers()
}

// gossipPeers are those that take part in either the open gossip or the members'.
func (n *Node) gossipPeers() []peer.ID {
	return slices.Compact(slices.Sorted(slices.Values(append(n.open.peers(), n.private.Load().gossip.peers()...))))
}

// welcome reports whether the newcomer is the node's way into the swarm, which it then greets.
func (g *gossip) welcome(newcomer peer.ID, alone bool) bool {
	n, greeted := g.node, alone || g.isEntrance(newcomer)
	if greeted {
		n.advertiser.Greet()
		n.recorder.Joined()
	} else if _, known := n.roster.Peer(access.DIDOf(newcomer)); !known {
		n.advertiser.Answer() // A peer in the roster has heard of this node by gossip, or would have greeted.
	}
	n.markJoined()
	return greeted
}

// mend is for a peer that has another connection, as when a punched hole outlives
// its relay. Gossip moves there, and may forget the peer's topics just after hearing them anew.
// Resetting both its streams makes each side forget first and hear second.
func (g *gossip) mend(net network.Network, id peer.ID) {
	// Any topic will do: a galaxIA Navigator takes no offers.
	takes := func(topic string) bool { return slices.Contains(g.pubsub.ListPeers(topic), id) }
	const attempts = 2 // Gossip gives up on a peer whose stream has died four times lately.
	for range attempts {
		if !backoff.Sleep(g.life, time.Second+task.Jitter(time.Second)) || slices.ContainsFunc(fhsTopics(), takes) {
			return
		}
		for _, stream := range connect.Streams(net.ConnsToPeer(id), "/meshsub/") {
			_ = stream.Reset()
		}
	}
}
