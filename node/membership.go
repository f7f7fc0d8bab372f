package node

import (
	"context"
	"errors"
	"slices"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/proto"
)

const (
	// A node waits this long for its first peer before it takes up the topics without one.
	subscribeWait = time.Second
	meshForms     = 2 * time.Second
	// Providers answer a greeting well within this.
	rosterQuiet = 250 * time.Millisecond
)

// watchMembers subscribes to the swarm's topics, and introduces the node to each peer that joins them.
func (n *Node) watchMembers(ctx context.Context) error {
	events, err := n.topics[proto.TopicOffer].EventHandler()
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
	follows := len(n.addrs.bootstrap) > 0
	member := peer.ID("")
	if follows {
		waitCtx, cancel := context.WithTimeout(ctx, subscribeWait)
		member, _ = n.nextMember(waitCtx, events) // There may be none yet.
		cancel()
	}
	for first := true; ; first = false {
		alone, graftsAtOnce := len(n.members()) <= 1, first && n.gossipsTo(member)
		// The pause keeps two nodes that are each other's bootstrap from setting each other off.
		if first || (alone && n.gate.isBootstrap(member) && time.Since(renewed) > meshForms) {
			if relays, err = n.subscribe(relays); err != nil {
				return err
			}
			if member != "" {
				renewed = time.Now()
			}
		}
		if member != "" && n.welcome(member, alone) && follows && !graftsAtOnce {
			greetAgain.Reset(meshForms)
		}
		if member, err = n.nextMember(ctx, events); err != nil {
			return nil //nolint:nilerr // It fails only when ctx ends.
		}
	}
}

// subscribe takes up the topics afresh, which grafts at once to the peers known by now. An offer
// that followed our advert would otherwise be lost while the node waits for a heartbeat.
func (n *Node) subscribe(old []pubsub.RelayCancelFunc) (relays []pubsub.RelayCancelFunc, err error) {
	for _, cancel := range old {
		cancel()
	}
	for _, name := range fhsTopics() {
		// The validator acts on each message, so nothing needs to read them.
		cancel, err := n.topics[name].Relay()
		if err != nil {
			return nil, err
		}
		relays = append(relays, cancel)
	}
	return relays, nil
}

// nextMember waits for a peer to join, and for gossip to be able to reach it: what is published sooner is lost.
func (n *Node) nextMember(ctx context.Context, events *pubsub.TopicEventHandler) (peer.ID, error) {
	for {
		event, err := events.NextPeerEvent(ctx)
		if err != nil {
			return "", err
		}
		if event.Type != pubsub.PeerJoin {
			continue
		}
		for pause := time.Millisecond; pause < 200*time.Millisecond && !n.gossipsTo(event.Peer); pause *= 2 {
			if !sleep(ctx, pause) {
				return "", ctx.Err()
			}
		}
		return event.Peer, nil
	}
}

func (n *Node) gossipsTo(id peer.ID) bool {
	return n.routed.has(id) && slices.Contains(n.members(), id)
}

// members are the connected peers that take part in the swarm's gossip.
func (n *Node) members() []peer.ID { return n.topics[proto.TopicOffer].ListPeers() }

// welcome reports whether the member is the node's way into the swarm, which it then greets.
func (n *Node) welcome(member peer.ID, alone bool) (greeted bool) {
	if greeted = alone || n.gate.isBootstrap(member); greeted {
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
	return nil
}

func (n *Node) bootstrapPending() bool {
	return slices.ContainsFunc(n.bootstraps, func(b *bootstrap) bool {
		id, err := b.last()
		return err == nil && id != n.host.ID() && !n.gossipsTo(id)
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
	failure, wait := errors.New("connected, but no peer takes part in FHS gossip: is the bootstrap an FHS node, and does its --allow list "+string(n.DID())+"?"), gossipWait
	if len(n.host.Network().Peers()) == 0 {
		var failures []error
		for _, state := range n.Bootstraps() {
			failures = append(failures, state.Err)
		}
		if err := errors.Join(failures...); err != nil {
			failure, wait = err, 0
		} else if len(failures) == 0 {
			failure = errors.New("no peer was found: give the bootstrap address of a node that is in the swarm")
		}
	}
	select {
	case <-n.joined:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(wait):
		return failure
	}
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
