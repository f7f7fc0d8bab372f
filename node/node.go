package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/multiformats/go-multiaddr"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/node/internal/address"
	"github.com/fhsnode/fhsnode/node/internal/connect"
	"github.com/fhsnode/fhsnode/node/internal/flood"
	"github.com/fhsnode/fhsnode/node/internal/nat"
	"github.com/fhsnode/fhsnode/node/internal/task"
	"github.com/fhsnode/fhsnode/proto"
)

// Gossip has no flush, so a node that leaves gives its last messages this long to go out.
const (
	providerFarewell = 100 * time.Millisecond
	callerFarewell   = 2 * time.Millisecond
)

// Node is a member of an FHS swarm. It wires together the parts that do the work.
type Node struct {
	config Config
	addrs  addresses
	// hostName is the name that members see if the Config gives none.
	hostName string
	// tags replace config.Tags once SetTags has been called.
	tags atomic.Pointer[[]string]

	host       host.Host
	dht        *dht.IpfsDHT
	gate       *access.Gate
	nat        nat.Traversal
	interfaces address.Interfaces
	dialer     *connect.Dialer
	bootstraps *connect.Bootstraps
	duplicates *connect.Duplicates

	// open is the gossip on FHS's own topics.
	open    *gossip
	private atomic.Pointer[privateSwarm]
	// everPrivate is set once the node has had a Token, and so may know of members.
	everPrivate atomic.Bool
	// memberOffers holds the ids of the latest missions that members have offered.
	memberOffers *lru.Cache[string, struct{}]
	// changing is held while the Token changes. It guards listening, the TCP address that the node chose itself.
	changing  sync.Mutex
	listening multiaddr.Multiaddr

	roster     beacon.Roster
	advertiser *beacon.Advertiser
	recorder   *beacon.Recorder
	caller     *mission.Caller
	provider   *mission.Provider

	dropped       flood.Drops
	lastSkew      atomic.Pointer[datedSkew]
	clockWarnings rate.Sometimes

	// The tasks' life outlasts Run's context, since missions finish over the network. end ends it.
	tasks task.Group
	end   context.CancelFunc

	joined     chan struct{}
	markJoined func()

	started atomic.Bool
	// stopping ends when Close asks Run to return, and stopped is closed when the node has let go of everything.
	stopping context.Context
	stop     context.CancelFunc
	stopped  chan struct{}
	failure  error
}

// New opens a node's listeners. Call Run to join the swarm, or Close to give up.
func New(config Config) (*Node, error) {
	addrs, err := config.validate()
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	stopping, stop := context.WithCancel(context.Background())
	n := &Node{
		config: config, addrs: addrs, tasks: task.Group{Life: life}, end: end, stopping: stopping, stop: stop,
		clockWarnings: rate.Sometimes{Interval: time.Minute}, joined: make(chan struct{}), stopped: make(chan struct{}),
	}
	n.markJoined = sync.OnceFunc(func() {
		if len(addrs.bootstrap) > 0 || config.Home.LAN || n.Token() != nil || (config.Local != nil && !config.serves()) {
			config.Log.Info("joined the swarm")
		}
		close(n.joined)
	})
	n.memberOffers, _ = lru.New[string, struct{}](mission.OfferBurst) // It fails only for a size below one.
	hostName, _ := os.Hostname()                                      // Members then see no name.
	n.hostName = proto.CleanText(hostName[:min(len(hostName), maxName)])
	for _, step := range []func() error{n.wireMissions, n.wireHost, n.wireProtocols, n.listen} { // The first peer must find all in place.
		if err := step(); err != nil {
			return nil, errors.Join(err, n.release())
		}
	}
	return n, nil
}

// Join starts a node in the background and waits until it is in the swarm. Close stops it.
func Join(ctx context.Context, config Config) (*Node, error) {
	n, err := New(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(n.Run(context.WithoutCancel(ctx))) }()
	if err := n.WaitJoined(ctx); err != nil {
		return nil, cmp.Or(n.Close(), err)
	}
	return n, nil
}

// Run takes part in the swarm until ctx ends or the Service fails. It then withdraws the advert,
// lets running missions finish, and closes the node.
func (n *Node) Run(ctx context.Context) (err error) {
	if n.started.Swap(true) {
		return errors.New("a node runs only once")
	}
	defer func() {
		n.failure = err
		close(n.stopped)
	}()

	// The node stays in the swarm for as long as missions may need it.
	membership, leave := context.WithCancel(n.tasks.Life)
	left := make(chan error, 1)
	go func() {
		defer n.stop()
		left <- n.stayInSwarm(membership)
	}()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(n.stopping, cancel)
	farewell := callerFarewell
	if n.provider != nil {
		err, farewell = n.provider.Run(ctx), providerFarewell
	} else {
		<-ctx.Done()
	}
	leave()
	err = errors.Join(err, <-left)
	if len(n.gossipPeers()) > 0 {
		time.Sleep(farewell)
	}
	return errors.Join(err, n.release())
}

// Abort ends the missions that a stopping node is waiting for.
func (n *Node) Abort() {
	if n.provider != nil {
		n.provider.Abort()
	}
}

// Close stops the node, as the end of Run's context does, and returns what Run did.
func (n *Node) Close() error {
	if !n.started.Swap(true) {
		defer close(n.stopped)
		return n.release()
	}
	n.stop()
	<-n.stopped
	return n.failure
}

func (n *Node) release() (err error) {
	n.end()
	if n.dht != nil {
		err = n.dht.Close()
	}
	if n.host != nil {
		err = errors.Join(err, n.nat.UnmapPorts(), n.host.Close())
	}
	n.tasks.Wait()
	n.changing.Lock()
	defer n.changing.Unlock()
	return errors.Join(err, n.nat.Close())
}

// DID is the node's name in the swarm.
func (n *Node) DID() proto.DID { return n.config.Identity.DID() }

// Caller sends missions to the swarm's providers, of which the node's own Service may be one.
func (n *Node) Caller() *mission.Caller { return n.caller }

// Roster lists the swarm's live nodes, this one among them while it advertises.
func (n *Node) Roster() *beacon.Roster { return &n.roster }

// Host is the node's libp2p host, for protocols beside FHS.
func (n *Node) Host() host.Host { return n.gate.AdmittedView(n.host) }

// PubSub is the node's GossipSub router, for topics beside FHS's. Their names must start with "fhsnode/".
func (n *Node) PubSub() *pubsub.PubSub { return n.open.pubsub }
