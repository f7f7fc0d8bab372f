// Package beacon is how providers are found: the Beacon that describes one, the adverts that gossip
// it, its record in the DHT, and the roster of those that are alive.
package beacon

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/proto"
)

// Profile is what a provider says of itself.
type Profile struct {
	Type proto.ProviderType
	Name string
	// Visibility is COMMUNITY unless set: Navigators do not see PUBLIC at their default scope.
	Visibility proto.Visibility
	// Retention is none unless set.
	Retention    proto.RetentionPolicy
	Capacity     int
	Models       []*proto.ModelDescriptor
	Capabilities []*proto.CapabilityDescriptor
	Tags         []string
}

// The Beacon has no private fields, since Rust peers would drop them. Tags carry what FHS lacks.
const (
	// helloTag asks providers to advertise at once.
	helloTag = "hello"
	// loadTagPrefix is followed by the number of missions that run or wait.
	loadTagPrefix = "load:"

	maxAddrs = 32
)

// beacon fills every mandatory field. addrs are the node's, best first.
func (p *Profile) beacon(did proto.DID, addrs []string, extraTags ...string) *proto.Beacon {
	endpoint := &proto.Endpoint{}
	if len(addrs) > 0 {
		endpoint.Multiaddr = addrs[0]
	}
	return &proto.Beacon{
		FhsVersion: proto.Version,
		Provider: &proto.ProviderIdentity{
			Id: string(did), Type: p.Type, Name: proto.CleanText(p.Name), Tags: slices.Concat(p.Tags, extraTags),
			Visibility: cmp.Or(p.Visibility, proto.Visibility_VISIBILITY_COMMUNITY),
		},
		Endpoint:     endpoint,
		Privacy:      &proto.PrivacyPolicy{Retention: cmp.Or(p.Retention, proto.RetentionPolicy_RETENTION_NONE)},
		Availability: &proto.Availability{MaxConcurrentRequests: int32(p.Capacity)},
		Models:       p.Models,
		Capabilities: p.Capabilities,
	}
}

// Load returns how many missions ran or waited at a provider when it advertised, if it said.
func Load(beacon *proto.Beacon) (int, bool) {
	for _, tag := range beacon.GetProvider().GetTags() {
		if number, ok := strings.CutPrefix(tag, loadTagPrefix); ok {
			load, err := strconv.Atoi(number)
			return load, err == nil
		}
	}
	return 0, false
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
