package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"

	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"

	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/node/internal/address"
)

// ErrNotAMember is for a peer that was dialled as a member and is none.
var ErrNotAMember = errors.New("the node there is not a member of this swarm")

var errHandshake = errors.New("the handshake failed: check /ws against /tls/ws in the address, and that node's Config.Allow list")

// Explain names the step that failed, and its fix, for a peer that was dialled at the addresses that it announces.
func Explain(err error) error {
	if errors.Is(err, access.ErrRefused) {
		return err
	}
	failure, ok := errors.AsType[*swarm.DialError](err)
	if !ok || len(failure.DialErrors) == 0 {
		return fmt.Errorf("%w; if it is behind NAT, it needs a bootstrap that relays", failedStep(err))
	}
	// The shortest is plain TCP, whose failure tells most; a relay's is the longest.
	best := slices.MinFunc(failure.DialErrors, func(a, b swarm.TransportError) int {
		return cmp.Or(cmp.Compare(len(a.Address), len(b.Address)), cmp.Compare(address.Reach{}.Rank(a.Address), address.Reach{}.Rank(b.Address)))
	})
	if address.IsRelayed(best.Address) {
		return errors.New("its relay did not connect to it: check that it is running, and the Config.Allow lists of both")
	}
	return fmt.Errorf("at %s, %w; if that address is wrong, have it announce the right one (Config.Announce), and if it is behind NAT, give it a bootstrap that relays", best.Address, failedStep(best.Cause))
}

// failedStep names the step of a dial that failed, and what mends it.
func failedStep(err error) error {
	if errors.Is(err, access.ErrRefused) || errors.Is(err, ErrNotAMember) {
		return err
	}
	if mismatch, ok := errors.AsType[sec.ErrPeerIDMismatch](err); ok {
		return fmt.Errorf("the node there has the peer id %s: copy the address that it prints at start", mismatch.Actual)
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("its TLS certificate is not trusted (%w): name it with Config.CAFile or NODE_EXTRA_CA_CERTS, and dial a name or address that it lists", certificate.Err)
	}
	_, unresolved := errors.AsType[*net.DNSError](err)
	timeout, timedOut := errors.AsType[net.Error](err)
	switch {
	case unresolved || errors.Is(err, swarm.ErrNoGoodAddresses) || errors.Is(err, swarm.ErrNoAddresses):
		return errors.New("the address does not resolve to one that can be dialled: check its host name")
	case errors.Is(err, syscall.ECONNREFUSED):
		return errors.New("the connection was refused: start that node, and check the port and that it does not listen on loopback alone")
	case errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH):
		return errors.New("there is no route to it: check that the address is not a container's or another network's, and the firewall")
	case errors.Is(err, context.DeadlineExceeded) || (timedOut && timeout.Timeout()):
		return errors.New("it does not answer: check that the machine is on, and that its firewall lets the port through")
	}
	return errHandshake
}
