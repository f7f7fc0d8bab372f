package node

import (
	"context"
	"errors"
	"slices"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// A node waits this long for its first peer before it takes up the topics without one.
	subscribeWait = time.Second
	meshForms     = 2 * time.Second
	// Providers answer a greeting well within this.
	rosterQuiet = 250 * time.Millisecond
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
	member := peer.ID("")
	if follows && (g.vouch == nil || !n.config.serves()) {
		waitCtx, cancel := context.WithTimeout(ctx, subscribeWait)
		member, _ = g.nextPeer(waitCtx, events) // There may be none yet.
		cancel()
	}
	for first := true; ; first = false {
		alone, graftsAtOnce := len(g.peers()) <= 1, first && g.reaches(member)
		// The pause keeps two nodes that are each other's bootstrap from setting each other off.
		if first || (alone && g.isEntrance(member) && time.Since(renewed) > meshForms) {
			if relays, err = g.subscribe(relays); err != nil {
				return err
			}
			if member != "" {
				renewed = time.Now()
			}
		}
		if member != "" && g.welcome(member, alone) && follows && !graftsAtOnce {
			greetAgain.Reset(meshForms)
		}
		if member, err = g.nextPeer(ctx, events); err != nil {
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
		for pause := time.Millisecond; pause < 200*time.Millisecond && !g.reaches(event.Peer); pause *= 2 {
			if !sleep(ctx, pause) {
				return "", ctx.Err()
			}
		}
		return event.Peer, nil
	}
}

func (g *gossip) reaches(id peer.ID) bool {
	return g != nil && g.routed.has(id) && slices.Contains(g.peers(), id)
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

// welcome reports whether the member is the node's way into the swarm, which it then greets.
func (g *gossip) welcome(member peer.ID, alone bool) bool {
	n, greeted := g.node, alone || g.isEntrance(member)
	if greeted {
		n.advertiser.Greet()
		n.recorder.Joined()
	} else if did, err := proto.DIDFromPeer(member); err == nil {
		// A peer in the roster has heard of this node by gossip, or would have greeted.
		if _, known := n.roster.Peer(did); !known {
			n.advertiser.Answer()
		}
	}
	n.markJoined()
	return greeted
}

// WaitJoined waits until the node gossips with a peer. It fails, naming the cause, once every
// bootstrap address has been tried in vain and no remembered peer has answered.
func (n *Node) WaitJoined(ctx context.Context) error {
	if err := n.waitFirstMember(ctx); err != nil {
		return err
	}
	// The others may lead to other providers, as when they are a Star and a Satellite on one machine.
	for pause := time.Millisecond; pause < 100*time.Millisecond && n.bootstrapPending(); pause *= 2 {
		time.Sleep(pause)
	}
	// An open network can answer before the node's own swarm does.
	private, deadline := n.private.Load().gossip, time.Now().Add(meshForms)
	for private != nil && len(private.peers()) == 0 && time.Now().Before(deadline) && sleep(ctx, 5*time.Millisecond) {
	}
	return nil
}

func (n *Node) bootstrapPending() bool {
	return slices.ContainsFunc(slices.Concat(n.bootstraps, *n.locals.Load()), func(b *bootstrap) bool {
		id, err := b.last()
		return err == nil && id != n.host.ID() && !n.open.reaches(id) && !n.private.Load().gossip.reaches(id)
	})
}

func (n *Node) waitFirstMember(ctx context.Context) error {
	const gossipWait = 5 * time.Second
	select {
	case <-n.joined:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-n.triedAll:
	}
	wait := gossipWait
	if n.dialFailures() != nil && len(n.host.Network().Peers()) == 0 && !n.searchesLAN(n.Token()) {
		wait = 0 // There is nothing more to wait for.
	}
	select {
	case <-n.joined:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(wait):
		return n.whyAlone()
	}
}

// dialFailures returns why the ways into the swarm failed. A refusal says more than any address that is merely dead.
func (n *Node) dialFailures() error {
	var failures []error
	for _, b := range slices.Concat(n.bootstraps, *n.locals.Load(), n.private.Load().seeds) {
		_, err := b.last()
		if errors.Is(err, ErrRefused) {
			return err
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

func (n *Node) whyAlone() error {
	failures := n.dialFailures()
	switch {
	case errors.Is(failures, ErrRefused):
		return failures
	case len(n.host.Network().Peers()) > 0 || (failures == nil && len(n.bootstraps) > 0):
		return errors.New("connected, but no peer takes part in FHS gossip: is the bootstrap an FHS node, and does its --allow list " + string(n.DID()) + "?")
	case n.Token() != nil:
		return errors.Join(errors.New("no other member of the swarm was found: start a node on one of its machines, or join again with a token from one that runs"), failures)
	case failures != nil:
		return failures
	}
	return errors.New("no peer was found: give the bootstrap address of a node that is in the swarm")
}

// WaitRoster waits until the providers that answer a newcomer have had time to. Those of galaxIA
// itself do not answer, and take up to 30 s to appear.
func (n *Node) WaitRoster(ctx context.Context) {
	const limit, whileEmpty = 3 * time.Second, time.Second
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		changed, quiet := n.roster.Changed(), rosterQuiet
		if len(n.roster.Peers()) == 0 {
			quiet = whileEmpty
		}
		select {
		case <-changed:
		case <-time.After(quiet):
			return
		case <-ctx.Done():
			return
		}
	}
}
