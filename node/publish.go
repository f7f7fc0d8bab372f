package node

import (
	"cmp"
	"errors"
	"slices"

	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/node/internal/access"
	"github.com/fhsnode/fhsnode/node/internal/address"
	"github.com/fhsnode/fhsnode/proto"
)

// memberRelayTag is followed by the DID of a member that relays for the node. A Hub sends no adverts, so
// other members could not otherwise tell it from a stranger's relay.
const memberRelayTag = "member-relay:"

// publisher keeps what a node says to its private swarm apart from what it says in the open.
type publisher struct{ *Node }

// publish signs a message and gossips it to those who may hear it. The node acts on it too, so it can
// serve its own missions.
func (n publisher) publish(message proto.Signed) error {
	private := n.private.Load().gossip
	toMembers, toOthers := n.audience(message)
	if private == nil || !toMembers {
		if !toOthers {
			return nil
		}
		return n.open.publish(message, true)
	}
	err := private.publish(n.forMembers(message), true)
	if toOthers {
		err = errors.Join(err, n.open.publish(message, false))
	}
	return err
}

// audience says whether a message goes to the node's private swarm, and whether to FHS's own topics.
// Nothing that names another member goes to those.
func (n publisher) audience(message proto.Signed) (toMembers, toOthers bool) {
	gate := n.gate
	switch message := message.(type) {
	case *proto.NodeAdvertiseMessage:
		// An advert with no address is a greeting or a withdrawal, and says nothing of the node.
		offersNothing := len(message.Multiaddrs) == 0
		return true, n.Token() == nil || gate.ServesOutsiders() || (offersNothing && gate.TrustsOutsiders())
	case *proto.MissionOfferMessage:
		return true, n.Token() == nil || gate.TrustsOutsiders()
	case *proto.MissionBidMessage:
		toMembers = n.memberOffers.Contains(message.MissionId)
	case *proto.MissionAssignMessage:
		provider := proto.DID(message.AssignedProvider)
		toMembers = gate.IsMember(provider) || (gate.WasMember(provider) && !gate.Trusts(provider))
	case *proto.ReputationUpdateMessage:
		parties := []proto.DID{proto.DID(message.ProviderDid), proto.DID(message.NavigatorDid)}
		toMembers = slices.ContainsFunc(parties, gate.WasMember) || (gate.IsMember(parties[0]) && gate.IsMember(parties[1]))
	}
	return toMembers, !toMembers
}

// forMembers returns a copy of a message with what only members may know: the host's name, the tags
// for members, and the addresses that lead through other members.
func (n publisher) forMembers(message proto.Signed) proto.Signed {
	message = pb.CloneOf(message)
	circuits := address.WithID(n.nat.Circuits(true), n.host.ID())
	switch message := message.(type) {
	case *proto.NodeAdvertiseMessage:
		message.Timestamp++ // Where both arrive, this one counts.
		if provider := message.GetBeacon().GetProvider(); provider != nil && len(message.Multiaddrs) > 0 {
			provider.Name, provider.Tags = cmp.Or(proto.CleanText(n.config.Name), n.hostName, provider.Name), append(provider.Tags, n.config.MemberTags...)
			message.Multiaddrs = append(message.Multiaddrs, circuits...)
			for _, addr := range append(n.nat.Circuits(true), n.nat.Circuits(false)...) {
				if relay, _ := address.RelayOf(addr); n.gate.IsMember(access.DIDOf(relay.ID)) {
					provider.Tags = append(provider.Tags, memberRelayTag+string(access.DIDOf(relay.ID)))
				}
			}
		}
	case *proto.MissionOfferMessage:
		message.NavigatorMultiaddrs = append(message.NavigatorMultiaddrs, circuits...)
	case *proto.MissionBidMessage:
		message.ProviderMultiaddrs = append(message.ProviderMultiaddrs, circuits...)
	}
	return message
}
