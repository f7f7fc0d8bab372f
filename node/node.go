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
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/proto"
)

// Gossip has no flush, so a node that leaves gives its last messages this long to go out.
const (
	providerFarewell = 100 * time.Millisecond
	callerFarewell   = 2 * time.Millisecond
)

// Node is a member of an FHS swarm.
type Node struct {
	config Config
	addrs  addresses
	gate   *access.Gate
	// hostName is the name that members see if the Config gives none.
	hostName string

	host host.Host
	dht  *dht.IpfsDHT
	// admitted is the host for streams that any peer may have if it may stay connected.
	admitted host.Host
	// open is the gossip on FHS's own topics.
	open *gossip

	private atomic.Pointer[privateSwarm]
	// everPrivate is set once the node has had a Token, and so may know of members.
	everPrivate atomic.Bool
	// memberOffers holds the ids of the latest missions that members have offered.
	memberOffers *lru.Cache[string, struct{}]
	memberRelays atomic.Int32
	// changing is held while the Token changes, and guards listening, the addresses that the node chose itself.
	changing  sync.Mutex
	listening []multiaddr.Multiaddr

	roster     beacon.Roster
	advertiser *beacon.Advertiser
	recorder   *beacon.Recorder
	caller     *mission.Caller
	provider   *mission.Provider

	bootstraps []*bootstrap
	locals     atomic.Pointer[[]*bootstrap]
	dialer     dialer
	interfaces interfaces
	home       home

	dropped       counters
	duplicates    *duplicateWatch
	lastSkew      recentSkew
	clockWarnings rate.Sometimes
	dialWarnings  rate.Sometimes

	// life outlasts Run's context, since missions finish over the network. It ends with the node.
	life  context.Context
	end   context.CancelFunc
	tasks taskGroup

	joined, triedAll chan struct{}
	markJoined       func()

	started atomic.Bool
	// stop asks Run to return, and stopped is closed when the node has let go of everything.
	stop    chan struct{}
	askStop func()
	stopped chan struct{}
	failure error
}

// New opens a node's listeners. Call Run to join the swarm, or Close to give up.
func New(config Config) (*Node, error) {
	addrs, err := config.validate()
	if err != nil {
		return nil, err
	}
	n := &Node{
		config: config, addrs: addrs,
		dialer:        dialer{last: make(map[peer.ID]time.Time)},
		clockWarnings: rate.Sometimes{Interval: time.Minute}, dialWarnings: rate.Sometimes{Interval: 10 * time.Minute},
		joined: make(chan struct{}), triedAll: make(chan struct{}), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	n.askStop = sync.OnceFunc(func() { close(n.stop) })
	n.markJoined = sync.OnceFunc(func() {
		if len(addrs.bootstrap) > 0 || config.Home.LAN || n.Token() != nil || (config.Local != nil && !config.serves()) {
			config.Log.Info("joined the swarm")
		}
		close(n.joined)
	})
	n.life, n.end = context.WithCancel(context.Background())
	n.memberOffers, _ = lru.New[string, struct{}](mission.OfferBurst) // It fails only for a size below one.
	n.private.Store(&privateSwarm{})
	n.locals.Store(new([]*bootstrap))
	if name, err := os.Hostname(); err == nil {
		n.hostName = proto.CleanText(name[:min(len(name), maxName)])
	}
	var named []proto.DID
	for _, addr := range addrs.bootstrap {
		n.bootstraps = append(n.bootstraps, newBootstrap(addr, configured))
		if _, id := peer.SplitAddr(addr); id != "" {
			named = append(named, access.DIDOf(id))
		}
	}
	n.gate = access.New(access.Config{
		Self: n.DID(), Allow: config.Allow, Providers: config.Providers, HasBootstrap: len(addrs.bootstrap) > 0, Named: named,
		Life: n.life, Go: n.tasks.start, OnMember: n.useMemberAsRelay, Log: config.Log,
	})
	if err := n.start(); err != nil {
		return nil, errors.Join(err, n.release())
	}
	return n, nil
}

func (n *Node) start() (err error) {
	c, source := &n.config, beaconSource{n}
	n.duplicates = newDuplicateWatch(c.Identity, c.Log)
	n.advertiser = beacon.NewAdvertiser(source, &n.roster, func(advert *proto.NodeAdvertiseMessage) {
		if err := n.publish(advert); err != nil {
			c.Log.Warn("cannot advertise", "error", err)
		}
	})
	n.recorder = beacon.NewRecorder(source, n.putRecord)
	n.caller = mission.NewCaller(mission.CallerConfig{Identity: c.Identity, Swarm: missionSwarm{n}, Roster: &n.roster, Trusts: n.gate.Trusts})
	if c.Service != nil {
		n.provider, err = mission.NewProvider(mission.ProviderConfig{
			Identity: c.Identity, Swarm: missionSwarm{n}, Service: c.Service, Name: c.Name, Visibility: c.Visibility,
			Slots: c.Slots, Allows: n.gate.Serves, IsMember: n.gate.IsMember, Changed: n.beaconChanged, Log: c.Log,
		})
		if err != nil {
			return err
		}
	}
	if n.host, err = n.newHost(); err != nil {
		return err
	}
	n.host.Network().Notify(&network.NotifyBundle{ConnectedF: n.dropDeadTwins, DisconnectedF: n.mendGossip})
	n.host.Network().Notify(&network.NotifyBundle{ConnectedF: n.tellRoster, DisconnectedF: n.tellRoster})
	n.gate.Attach(n.host)
	n.admitted = n.gate.AdmittedView(n.life, n.host)
	n.admitted.SetStreamHandler(duplicateProtocol, n.duplicates.answer)
	if n.provider != nil {
		n.admitted.SetStreamHandler(proto.StreamProtocol, n.serveStream)
	}
	if err := n.openHome(); err != nil {
		return err
	}
	if err := n.enter(c.Token); err != nil {
		return err
	}
	if n.open, err = n.newGossip(n.life, false); err != nil {
		return err
	}
	if err := n.startDHT(); err != nil {
		return err
	}
	return n.listen() // Last, so that the first peer finds every protocol and the Token in place.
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
	membership, leave := context.WithCancel(n.life)
	members, membership := errgroup.WithContext(membership)
	n.runMembership(membership, members)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	members.Go(func() error {
		select {
		case <-n.stop:
		case <-membership.Done():
		}
		cancel()
		return nil
	})
	farewell := callerFarewell
	if n.provider != nil {
		err, farewell = n.provider.Run(ctx), providerFarewell
	} else {
		<-ctx.Done()
	}
	leave()
	err = errors.Join(err, members.Wait())
	if len(n.gossipPeers()) > 0 {
		time.Sleep(farewell)
	}
	return errors.Join(err, n.release())
}

func (n *Node) runMembership(ctx context.Context, group *errgroup.Group) {
	run := func(task func()) { group.Go(func() error { task(); return nil }) }
	var firstDials sync.WaitGroup
	firstDials.Add(len(n.bootstraps) + 2)
	for _, b := range n.bootstraps {
		run(func() { n.keepBootstrap(ctx, b, sync.OnceFunc(firstDials.Done)) })
	}
	run(func() { n.keepNeighbours(ctx, firstDials.Done) })
	run(func() { n.followToken(ctx, sync.OnceFunc(firstDials.Done)) })
	if n.config.Local != nil {
		firstDials.Add(1)
		run(func() { n.keepLocal(ctx, firstDials.Done) })
	}
	run(func() { firstDials.Wait(); close(n.triedAll) })
	run(func() { n.advertiser.Run(ctx) })
	run(func() { n.recorder.Run(ctx) })
	if n.config.Home.LAN {
		run(func() { n.discoverLAN(ctx, lanService) })
	}
	if n.config.Home.PortMap {
		run(func() { n.reportPortMap(ctx) })
	}
	group.Go(func() error { return n.open.watchPeers(ctx) })
	group.Go(func() error { return n.watchAddrs(ctx) })
}

func (n *Node) watchAddrs(ctx context.Context) error {
	changes, err := n.host.EventBus().Subscribe(new(event.EvtLocalAddressesUpdated))
	if err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return changes.Close()
		case <-changes.Out():
			n.beaconChanged()
		}
	}
}

func (n *Node) beaconChanged() {
	n.advertiser.Changed()
	n.recorder.Changed()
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
	n.askStop()
	<-n.stopped
	return n.failure
}

func (n *Node) release() (err error) {
	n.end()
	if n.dht != nil {
		err = n.dht.Close()
	}
	if n.host != nil {
		err = errors.Join(err, n.host.Close())
	}
	n.tasks.wait()
	n.changing.Lock()
	defer n.changing.Unlock()
	return errors.Join(err, n.home.close()) // After the host, whose end frees a punch that waits for its peer.
}

// DID is the node's name in the swarm.
func (n *Node) DID() proto.DID { return n.config.Identity.DID() }

// Caller offers missions to the swarm, in which the node's own Service may bid too.
func (n *Node) Caller() *mission.Caller { return n.caller }

// Roster lists the swarm's live nodes, this one among them while it advertises.
func (n *Node) Roster() *beacon.Roster { return &n.roster }

// Host is the node's libp2p host, for protocols beside FHS.
func (n *Node) Host() host.Host { return n.admitted }

// PubSub is the node's GossipSub router, for topics beside FHS's. Their names must start with "fhsnode/".
func (n *Node) PubSub() *pubsub.PubSub { return n.open.pubsub }

// beaconSource is the Node as package beacon needs it.
type beaconSource struct{ *Node }

func (s beaconSource) Profile() *beacon.Profile {
	if s.provider == nil {
		return nil
	}
	profile := s.provider.Profile()
	if profile != nil {
		profile.Tags = append(profile.Tags, s.config.Tags...)
	}
	return profile
}

func (s beaconSource) Load() int {
	if s.provider == nil {
		return 0
	}
	return s.provider.Load()
}

// taskGroup runs goroutines that may be asked for at any time, even while the node closes.
type taskGroup struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

func (g *taskGroup) start(task func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.running.Go(task)
	}
}

func (g *taskGroup) wait() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.running.Wait()
}
