package beacon

import (
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/proto"
)

// Peer is a node whose advert has not expired. Nothing in it may be changed.
type Peer struct {
	DID     proto.DID
	Beacon  *proto.Beacon
	Addrs   peer.AddrInfo
	Expires time.Time
	State   State
	Models  []Model
	// Direct is true if the provider takes missions with no auction. It then runs Slots of them at once.
	Direct bool
	Slots  int
	// Lost is true if this node's connection to the peer has ended since its last advert.
	Lost bool
	// LastSeen is when the last advert arrived.
	LastSeen time.Time
	// ServingSince changes each time that the peer restarts, recovers or is reached again.
	ServingSince time.Time
}

// Type is the type that the peer declares.
func (p Peer) Type() proto.ProviderType { return p.Beacon.GetProvider().GetType() }

// Provides reports whether the peer serves missions. Navigators advertise too, as MULTI.
func (p Peer) Provides() bool { return p.Type() != proto.ProviderType_PROVIDER_TYPE_MULTI }

// IsFhsnode reports whether the peer runs any release of fhsnode. Only those advertise their load.
func (p Peer) IsFhsnode() bool { return tagValue(p.Beacon, loadTagPrefix) != "" }

// Name is the name that the peer gives itself, if any.
func (p Peer) Name() string { return p.Beacon.GetProvider().GetName() }

// ModelIDs names the peer's models.
func (p Peer) ModelIDs() (ids []string) {
	for _, model := range p.Models {
		ids = append(ids, model.GetId())
	}
	return ids
}

// Capacity is the peer's slots and the places in its queue together.
func (p Peer) Capacity() int { return int(p.Beacon.GetAvailability().GetMaxConcurrentRequests()) }

// Load is how many missions ran or waited at the peer when it advertised, or nil if it did not say.
func (p Peer) Load() *int {
	load, err := strconv.Atoi(tagValue(p.Beacon, loadTagPrefix))
	if err != nil {
		return nil
	}
	return &load
}
