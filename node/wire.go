package node

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/node/internal/connect"
	"github.com/fhsnode/fhsnode/node/internal/nat"
	"github.com/fhsnode/fhsnode/proto"
)

func (n *Node) wireMissions() (err error) {
	c, source := &n.config, beaconSource{n}
	var named []proto.DID
	for _, addr := range n.addrs.bootstrap {
		if _, id := peer.SplitAddr(addr); access.DIDOf(id) != "" {
			named = append(named, access.DIDOf(id))
		}
	}
	n.gate = access.New(access.Config{
		Self: n.DID(), Allow: c.Allow, Providers: c.Providers, HasBootstrap: len(n.addrs.bootstrap) > 0, Named: named,
		Tasks: &n.tasks, OnMember: n.nat.UseMemberAsRelay, Log: c.Log,
	})
	n.advertiser = beacon.NewAdvertiser(source, &n.roster, func(advert *proto.NodeAdvertiseMessage) {
		if err := (publisher{n}).publish(advert); err != nil {
			c.Log.Warn("cannot advertise", "error", err)
		}
	})
	n.recorder = beacon.NewRecorder(source, publisher{n}.putRecord)
	n.caller = mission.NewCaller(mission.CallerConfig{Identity: c.Identity, Swarm: missionSwarm{n}, Roster: &n.roster, Trusts: n.gate.Trusts})
	if c.Service != nil {
		role := "fhsnode satellite"
		if _, chats := c.Service.(mission.ChatService); chats {
			role = "fhsnode star"
		}
		n.provider, err = mission.NewProvider(mission.ProviderConfig{
			Identity: c.Identity, Swarm: missionSwarm{n}, Service: c.Service, Name: cmp.Or(c.Name, role), Visibility: c.Visibility,
			Slots: c.Slots, Allows: n.gate.Serves, IsMember: n.gate.IsMember, Changed: n.beaconChanged, Log: c.Log,
		})
	}
	return err
}

func (n *Node) wireHost() (err error) {
	c := &n.config
	n.nat = nat.Traversal{
		Gate: n.gate, Interfaces: &n.interfaces, Tasks: &n.tasks, Log: c.Log, Changed: n.beaconChanged,
		Announce: n.addrs.announce, UseRelays: c.Home.Relay != RelayOff, MapPorts: c.Home.PortMap,
	}
	n.host, err = n.newHost()
	if err != nil {
		return err
	}
	n.gate.Attach(n.host)
	n.dialer = &connect.Dialer{Host: n.host, Gate: n.gate, Roster: &n.roster, Interfaces: &n.interfaces, Tasks: &n.tasks, Log: c.Log}
	n.bootstraps = &connect.Bootstraps{Dialer: n.dialer, List: n.listBootstraps, OnConfigured: n.nat.StayReachable}
	n.duplicates = connect.WatchDuplicates(n.dialer, c.Identity)
	return n.nat.Attach(n.host)
}

func (n *Node) wireProtocols() (err error) {
	if n.provider != nil {
		n.Host().SetStreamHandler(proto.StreamProtocol, missionSwarm{n}.serve)
	}
	n.open, err = newGossip(n.tasks.Life, n, false)
	if err != nil {
		return err
	}
	n.host.Network().Notify(&network.NotifyBundle{
		ConnectedF: func(net network.Network, conn network.Conn) {
			n.roster.SetConnected(access.DIDOf(conn.RemotePeer()), len(net.ConnsToPeer(conn.RemotePeer())) > 0, time.Now())
		},
		DisconnectedF: n.onDisconnected,
	})
	return errors.Join(n.enter(n.config.Token), n.startDHT())
}

func (n *Node) onDisconnected(net network.Network, closed network.Conn) {
	id, shared := closed.RemotePeer(), n.open
	if len(net.ConnsToPeer(id)) == 0 {
		n.roster.SetConnected(access.DIDOf(id), false, time.Now())
		return
	}
	if n.gate.IsMember(access.DIDOf(id)) {
		shared = cmp.Or(n.private.Load().gossip, shared)
	}
	n.tasks.Go(func() { shared.mend(net, id) })
}

// stayInSwarm runs all that keeps the node in its swarms, until ctx ends.
func (n *Node) stayInSwarm(ctx context.Context) error {
	c := &n.config
	changes, err := n.host.EventBus().Subscribe(new(event.EvtLocalAddressesUpdated))
	if err != nil {
		return err
	}
	neighbours := connect.Neighbours{
		Dialer: n.dialer, Serves: c.serves(), Gossiping: n.gossipPeers,
		Peers:   connect.LoadKnownPeers(c.Log, c.DataDir, "peers.json", entrances(*c, n.addrs)),
		Members: func() *connect.KnownPeers { return n.private.Load().known },
	}
	neighbours.DialKnown()
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, run := range []func(context.Context){n.bootstraps.Run, neighbours.Run, n.followToken, n.advertiser.Run, n.recorder.Run} {
		tasks.Go(func() { run(ctx) })
	}
	if c.Home.LAN {
		// This is not libp2p's own service, where every IPFS node on the LAN answers.
		tasks.Go(func() { n.dialer.DiscoverLAN(ctx, "_fhs._udp") })
	}
	if c.Home.PortMap {
		tasks.Go(func() { n.nat.ReportPortMap(ctx) })
	}
	tasks.Go(func() {
		for range changes.Out() {
			n.beaconChanged()
		}
	})
	return errors.Join(n.open.watchPeers(ctx), changes.Close())
}
