package mission

import (
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/proto"
)

// Want says which providers may have a mission. The zero value takes any that can do it.
type Want struct {
	// Model is a model's id; empty or "auto" takes any.
	Model string
	// Providers, if set, are the only ones that may be assigned the mission and see its content.
	Providers []proto.DID
	// Prefer wins if it bids and has not failed lately.
	Prefer proto.DID
	// WarmBytes is how much of the request's text Prefer has already read, such as the earlier turns
	// of a conversation. Zero means all of it.
	WarmBytes int
	// Waiting, if set, is called once, on the goroutine of the call, as soon as the mission has a live
	// provider to wait for. It is not called while the only providers are loading or down.
	Waiting func()
	// Capabilities are required beyond those that the request itself needs.
	Capabilities []string
	// Scope is the offer's privacy scope: "local", "network", "community" or "external". Empty takes all.
	Scope string
	// Watch, if set, is shown each offer, bid and assignment, on the goroutine of the call.
	Watch func(proto.Signed)
}

// terms are a Want made whole for one mission.
type terms struct {
	Want
	missionType string
	// required holds one list of capabilities for each way in which the mission can be offered.
	required  [][]string
	withTools bool
	trusts    func(proto.DID) bool
}

func chatTerms(want Want, request *proto.ChatRequestMessage) terms {
	required := append(request.Needs(), want.Capabilities...)
	if want.Model == "" {
		want.Model = request.GetModel()
	}
	return terms{Want: want, missionType: TypeChat, required: [][]string{required}, withTools: len(request.GetTools()) > 0}
}

// toolTerms offers the call under the tool's name. Other providers bid only on capability ids, so it
// is also offered under that of each one that has the tool.
func toolTerms(want Want, name string, peers []beacon.Peer) terms {
	const maxAliases = 3
	ids := []string{name}
	if name == "extract_text" {
		ids = append(ids, "document.ocr")
	}
	for _, peer := range peers {
		capabilities := peer.Beacon.GetCapabilities()
		if !peer.Beacon.Offers(name) || slices.ContainsFunc(capabilities, func(c *proto.CapabilityDescriptor) bool { return slices.Contains(ids, c.GetId()) }) {
			continue
		}
		for _, capability := range capabilities[:min(len(capabilities), 1+maxAliases-len(ids))] {
			ids = append(ids, capability.GetId())
		}
	}
	t := terms{Want: want, missionType: TypeTool}
	for _, id := range ids {
		t.required = append(t.required, append([]string{id}, want.Capabilities...))
	}
	return t
}

func (t terms) permits(provider proto.DID) bool {
	return (len(t.Providers) == 0 || slices.Contains(t.Providers, provider)) && (t.trusts == nil || t.trusts(provider))
}

// metBy checks a bid: other providers bid whatever model an offer names.
func (t terms) metBy(bid *proto.MissionBidMessage) bool {
	offered := func(id string) bool { return slices.Contains(bid.OfferedCapabilities, id) }
	return t.permits(bid.Signer()) && (anyModel(t.Model) || strings.EqualFold(bid.OfferedModel, t.Model)) && t.coveredBy(offered)
}

func (t terms) coveredBy(offers func(string) bool) bool {
	return slices.ContainsFunc(t.required, func(required []string) bool {
		return !slices.ContainsFunc(required, func(id string) bool { return !offers(id) })
	})
}

// concerns reports whether the peer is of the kind that the mission is for, whatever else it lacks.
func (t terms) concerns(peer beacon.Peer) bool {
	hasModel := anyModel(t.Model) || findModel(peer.Beacon.GetModels(), t.Model) != ""
	return peer.Provides() && t.permits(peer.DID) && hasModel && peer.Beacon.Offers(t.required[0][0])
}

// expects reports whether the peer should bid.
func (t terms) expects(peer beacon.Peer) bool {
	return t.concerns(peer) && t.coveredBy(peer.Beacon.Offers)
}

// contextOf is the context that the peer declares for the mission's model, or zero.
func (t terms) contextOf(peer beacon.Peer) int32 {
	return modelFor(peer.Beacon.GetModels(), t.Model).GetContextWindow()
}

// lacking names what keeps the providers that the mission concerns from bidding, if none of them can.
func (t terms) lacking(peers []beacon.Peer) []string {
	var missing []string
	for _, peer := range peers {
		if t.expects(peer) {
			return nil
		}
		if t.concerns(peer) && missing == nil {
			missing = slices.DeleteFunc(slices.Clone(t.required[0]), peer.Beacon.Offers)
		}
	}
	return missing
}

// unmet explains an auction that no one bid in.
func (t terms) unmet(peers []beacon.Peer) error {
	anyone := t
	anyone.trusts = nil
	capable := slices.DeleteFunc(slices.Clone(peers), func(peer beacon.Peer) bool { return !anyone.expects(peer) })
	if len(capable) > 0 && !slices.ContainsFunc(capable, t.expects) {
		return &UntrustedError{Providers: capable}
	}
	if missing := t.lacking(peers); missing != nil {
		return proto.Errorf(proto.UnsupportedCapability, "no provider in the swarm supports %s", strings.Join(missing, " with "))
	}
	sought := "Star"
	if t.missionType == TypeTool {
		sought = "Satellite with the tool " + t.required[0][0]
	}
	if !anyModel(t.Model) {
		sought += " for the model " + t.Model
	}
	if len(t.Providers) > 0 {
		sought += " among the chosen providers"
	}
	return explain(ErrNoProvider, "no %s has bid: there is none in the swarm, or each is starting, down or full (`fhsnode peers` lists them)", sought)
}
