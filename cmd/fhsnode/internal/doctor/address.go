package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

const fixAddress = "give that node --announce with the address and port by which other machines reach it (in a container: the host's, and publish the port), and open that port in its firewall"

// LocalAddrs turns the addresses that a node listens on into those by which its own machine reaches it.
func LocalAddrs[Addr string | multiaddr.Multiaddr](listen []Addr, did proto.DID) (addrs []string) {
	id, _ := did.PeerID() // It comes from a key.
	toLoopback := strings.NewReplacer("/ip4/0.0.0.0/", "/ip4/127.0.0.1/", "/ip6/::/", "/ip6/::1/")
	for _, listened := range listen {
		if addr := fmt.Sprint(listened); strings.Contains(addr, "/tcp/") || strings.Contains(addr, "/udp/") {
			addrs = append(addrs, toLoopback.Replace(strings.TrimSpace(addr))+"/p2p/"+id.String())
		}
	}
	return addrs
}

// ownAddresses are those of a node that has no advert, as it tells them to whoever connects.
func (e *exam) ownAddresses(n *node.Node) (addrs []multiaddr.Multiaddr) {
	if announce := e.Node.Config.Announce; len(announce) > 0 {
		info, _ := beacon.AddrInfo(e.Node.did(), announce) // The DID comes from a key.
		return info.Addrs
	}
	id, _ := e.Node.did().PeerID()
	addrs = n.Host().Peerstore().Addrs(id)
	slices.SortFunc(addrs, func(a, b multiaddr.Multiaddr) int { return strings.Compare(b.String(), a.String()) })
	return addrs
}

// isRemote reports whether a multiaddr or a HOST:PORT is that of another machine.
func isRemote(text string) bool {
	if addr, err := multiaddr.NewMultiaddr(text); err == nil {
		return !manet.IsIPLoopback(addr) && !strings.Contains(text, "/localhost/")
	}
	host, _, err := net.SplitHostPort(text)
	return err == nil && host != "localhost" && !net.ParseIP(host).IsLoopback()
}

// IsRelayed reports whether an address leads through a relay.
func IsRelayed(addr multiaddr.Multiaddr) bool { return strings.Contains(addr.String(), "/p2p-circuit") }

// checkAddresses dials each announced address by itself. No other node of the doctor's may be running.
func (e *exam) checkAddresses(ctx context.Context, did proto.DID, announced []multiaddr.Multiaddr) {
	direct := slices.DeleteFunc(slices.Clone(announced), IsRelayed)
	failures := make([]error, len(direct))
	var group errgroup.Group
	group.SetLimit(8) // A node takes 16 connections from one peer.
	for i, addr := range direct {
		group.Go(func() error {
			failures[i] = e.dial(ctx, did, addr)
			return nil
		})
	}
	_ = group.Wait()
	view := addressView{did: did, direct: direct, failures: failures, relayed: len(direct) < len(announced), own: e.Node != nil}
	if view.own {
		view.swarmIsRemote = slices.ContainsFunc(e.Node.Config.Bootstrap, isRemote)
		view.unannouncedContainer = len(e.Node.Config.Announce) == 0 && inContainer()
	}
	for _, finding := range view.judge() {
		e.Report(finding)
	}
}

func (e *exam) dial(ctx context.Context, did proto.DID, addr multiaddr.Multiaddr) error {
	id, _ := did.PeerID() // It has signed.
	config := e.Caller
	config.Bootstrap, config.Local, config.Providers = []string{addr.String() + "/p2p/" + id.String()}, nil, []proto.DID{did}
	_, states, stop, err := startDialling(ctx, config)
	if err != nil {
		return errors.New("fhsnode cannot dial this kind of address: announce a /ws one")
	}
	defer func() { _ = stop() }() // A caller has nothing that can fail.
	return states[0].Err
}

func inContainer() bool {
	return slices.ContainsFunc([]string{"/.dockerenv", "/run/.containerenv"}, func(marker string) bool {
		_, err := os.Stat(marker)
		return err == nil
	})
}

// addressView is what is known of a node's addresses.
type addressView struct {
	did proto.DID
	// failures says how the dial of each direct address went.
	direct   []multiaddr.Multiaddr
	failures []error
	relayed  bool
	// own is true for a node on this machine, and the other two only for such a one.
	own, swarmIsRemote, unannouncedContainer bool
}

func (v addressView) judge() (findings []Finding) {
	add := func(verdict Verdict, fix, format string, args ...any) {
		findings = append(findings, Finding{checkAddress, verdict, v.did.Short() + " " + fmt.Sprintf(format, args...), fix})
	}
	var reached []multiaddr.Multiaddr
	for i, err := range v.failures {
		if err == nil {
			reached = append(reached, v.direct[i])
		}
	}
	notLoopback := func(addr multiaddr.Multiaddr) bool { return !manet.IsIPLoopback(addr) }
	for i, err := range v.failures {
		addr := v.direct[i]
		// Another machine's later addresses are for its own networks.
		if err == nil || (!v.own && i > 0 && len(reached) > 0) {
			continue
		}
		cause, fix := splitAdvice(err)
		if _, after, ok := strings.Cut(cause, ": "); ok {
			cause = after
		}
		if !isCertificateFault(err) {
			fix = fixAddress
		}
		verdict := Warn
		switch {
		case v.own && manet.IsPublicAddr(addr) && !isCertificateFault(err):
			fix = "many routers do not let a machine reach its own public address; run fhsnode doctor --bootstrap MULTIADDR outside your network to be sure"
		case v.relayed:
			cause += " (it also has a relay, which was not tried by itself)"
		case len(reached) == 0:
			verdict = Fail
		case i == 0:
			verdict, cause = Fail, cause+" (a TypeScript Navigator dials no other)"
		}
		add(verdict, fix, "announces %s; from this machine, %s", addr, cause)
	}

	switch {
	case len(v.direct) == 0 && v.relayed:
		add(Skip, "", "announces only a relay")
	case len(v.direct) == 0:
		add(Fail, fixAddress, "announces no address")
	case v.swarmIsRemote && !v.relayed && !slices.ContainsFunc(v.direct, notLoopback):
		add(Fail, "drop --listen and --announce, or give them this machine's LAN address", "announces only loopback, which the machines of its swarm cannot reach")
	case len(reached) == 0:
	case !v.own:
		add(Pass, "", "answers at %s, dialled from this machine", reached[0])
	case !slices.ContainsFunc(reached, notLoopback):
		add(Pass, "", "answers at %s, which only this machine can reach", reached[0])
	case v.unannouncedContainer:
		add(Warn, "unless the container shares the host's network, "+fixAddress, "runs in a container and announces %s, which answers from inside it", reached[0])
	default:
		id, _ := v.did.PeerID() // It comes from a key.
		add(Pass, "", "answers at %s, dialled from this machine only. To try the firewall too, run on another: fhsnode doctor --bootstrap %s/p2p/%s", reached[0], reached[0], id)
	}
	return findings
}

// Listens reports whether anything takes connections at a multiaddr's TCP port.
func Listens(ctx context.Context, text string) bool {
	addr, err := multiaddr.NewMultiaddr(text)
	if err != nil {
		return false
	}
	conn, err := new(manet.Dialer).DialContext(ctx, addr)
	return err == nil && conn.Close() == nil
}
