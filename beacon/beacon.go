// Package beacon is how providers are found: the Beacon that describes one, the adverts that gossip
// it, its record in the DHT, and the roster of those that are alive.
package beacon

import (
	"cmp"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/proto"
)

// Profile is what a provider says of itself.
type Profile struct {
	Type        proto.ProviderType
	Name        string
	Description string
	// Visibility is COMMUNITY unless set: Navigators do not see PUBLIC at their default scope.
	Visibility proto.Visibility
	// Retention is none unless set. RetentionUnknown declares no policy at all.
	Retention        proto.RetentionPolicy
	RetentionUnknown bool
	TrainingUse      bool
	// State is Ready unless set. In any other state the advert is a withdrawal for Navigators.
	State State
	// Slots, if set, declares that the provider takes direct missions, and runs that many at once.
	Slots int
	// Capacity is the slots and the places in the queue together.
	Capacity int
	Models   []*proto.ModelDescriptor
	// ModelDetails holds, by model id, what Models cannot say.
	ModelDetails map[string]ModelDetail
	Capabilities []*proto.CapabilityDescriptor
	Tags         []string
}

const maxAddrs = 32

// beacon fills every mandatory field. addrs are the node's, best first.
func (p *Profile) beacon(did proto.DID, addrs []string, extraTags ...string) *proto.Beacon {
	endpoint := &proto.Endpoint{}
	if len(addrs) > 0 {
		endpoint.Multiaddr = addrs[0]
	}
	privacy := &proto.PrivacyPolicy{Retention: p.Retention, TrainingUse: p.TrainingUse}
	if !p.RetentionUnknown {
		privacy.Retention = cmp.Or(p.Retention, proto.RetentionPolicy_RETENTION_NONE)
	}
	return &proto.Beacon{
		FhsVersion: proto.Version,
		Provider: &proto.ProviderIdentity{
			Id: string(did), Type: p.Type, Name: proto.CleanText(p.Name), Description: proto.CleanText(p.Description),
			Tags: slices.Concat(p.Tags, p.ownTags(), extraTags), Visibility: cmp.Or(p.Visibility, proto.Visibility_VISIBILITY_COMMUNITY),
		},
		Endpoint:     endpoint,
		Privacy:      privacy,
		Availability: &proto.Availability{MaxConcurrentRequests: int32(p.Capacity)},
		Models:       p.Models,
		Capabilities: p.Capabilities,
	}
}

// AddrInfo turns the addresses that a message gives for did into something to dial. No signature
// covers addresses, so the peer id comes from the DID, and an address that names another is dropped.
func AddrInfo(did proto.DID, addrs []string) (peer.AddrInfo, error) {
	id, err := did.PeerID()
	if err != nil {
		return peer.AddrInfo{}, err
	}
	info := peer.AddrInfo{ID: id}
	for _, text := range addrs[:min(len(addrs), maxAddrs)] {
		addr, err := multiaddr.NewMultiaddr(text)
		if err != nil {
			continue
		}
		if transport, named := peer.SplitAddr(addr); len(transport) > 0 && (named == "" || named == id) {
			info.Addrs = append(info.Addrs, transport)
		}
	}
	return info, nil
}
