package mission

import (
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/proto"
)

// The errors that a Caller gives when a mission reached no provider. Test for them with errors.Is.
// Each also carries an FHS code, and a message that says more than the one here.
var (
	// ErrQueueFull means that the caller's own queue has no room for another mission.
	ErrQueueFull error = &proto.Error{Code: proto.Overloaded, Message: "too many requests are waiting for a provider; try again shortly"}
	// ErrUnavailable means that a suitable provider is loading, is down or has just left, and did not return in time.
	ErrUnavailable error = &proto.Error{Code: proto.UpstreamUnavailable, Message: "the provider is away"}
	// ErrNoProvider means that no provider of that model or tool is known.
	ErrNoProvider error = &proto.Error{Code: proto.BidTimeout, Message: "there is no such provider"}
)

// UntrustedError means that the only providers that could serve a mission are ones that the caller does not trust.
// Its FHS code is UNAUTHORIZED.
type UntrustedError struct {
	Providers []beacon.Peer
}

func (e *UntrustedError) Error() string { return e.Unwrap().Error() }

func (e *UntrustedError) Unwrap() error {
	const maxListed = 8
	var dids []string
	for _, peer := range e.Providers[:min(len(e.Providers), maxListed)] {
		dids = append(dids, string(peer.DID))
	}
	return proto.Errorf(proto.Unauthorized, "nothing was sent, because only providers that are not trusted could serve this: %s", strings.Join(dids, ", "))
}

// CheckTrust returns an *UntrustedError if the only providers that advertise a tool, for the model if one
// is named, are not trusted. It is for code that picks its providers from the roster itself.
func (c *Caller) CheckTrust(tool, model string) error {
	capable := slices.DeleteFunc(c.config.Roster.Peers(), func(peer beacon.Peer) bool {
		hasModel := slices.ContainsFunc(peer.Models, func(offered beacon.Model) bool { return proto.SameModel(offered.GetId(), model) })
		return !peer.Provides() || !peer.Beacon.Offers(tool) || (!anyModel(model) && !hasModel)
	})
	if len(capable) == 0 || slices.ContainsFunc(capable, func(peer beacon.Peer) bool { return c.Trusts(peer.DID) }) {
		return nil
	}
	return &UntrustedError{Providers: capable}
}

// explained is one of the errors above with a fuller message.
type explained struct {
	kind, detail error
}

func explain(kind error, format string, args ...any) error {
	return explained{kind, proto.Errorf(proto.CodeOf(kind), format, args...)}
}

func (e explained) Error() string   { return e.detail.Error() }
func (e explained) Unwrap() []error { return []error{e.detail, e.kind} }
