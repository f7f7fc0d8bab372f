package mission

import (
	"cmp"
	"slices"
	"strings"

	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/proto"
)

// Want says which providers may have a mission. The zero value takes any that can do it.
type Want struct {
	// Model is a model's id; empty or "auto" takes the largest that is loaded and can serve the request.
	Model string
	// Providers, if set, are the only ones that may be assigned the mission and see its content.
	Providers []proto.DID
	// Prefer has lately read the start of this request. It gets the mission unless waiting for it would
	// cost more time than that saves.
	Prefer proto.DID
	// WarmBytes is how much of the request's text Prefer has already read, such as the earlier turns
	// of a conversation. Zero means all of it.
	WarmBytes int
	// Waiting, if set, is called once, on the goroutine of the call, as soon as the mission has a live
	// provider to wait for. It is not called while the only providers are loading or down.
	Waiting func()
	// FailFast makes the mission fail at once, where it would wait for a provider that is away to come back.
	FailFast bool
	// Capabilities are required beyond those that the request itself needs.
	Capabilities []string
	// Scope is the mission's privacy scope: "local", "network", "community" or "external". Empty takes all.
	Scope string
	// Watch, if set, is shown each offer, bid and assignment, on the goroutine of the call. The
	// mission is then always auctioned, and does not wait in the caller's queue.
	Watch func(proto.Signed)
}

// terms are a Want made whole for one mission.
type terms struct {
	Want
	missionType string
	// required holds one list of capabilities for each way in which the mission can be offered.
	required  [][]string
	withTools bool
	// bytes is the size of the request, and textBytes that of the part that takes time to read.
	bytes, textBytes, maxOutputBytes int
	// cacheable is false if no cache can hold the answer, and slotless is true if the mission needs no slot.
	cacheable, slotless bool
	trusts              func(proto.DID) bool
}

func chatTerms(want Want, request *proto.ChatRequestMessage) terms {
	want.Model = cmp.Or(want.Model, request.GetModel())
	options := request.GetOptions()
	t := terms{
		Want: want, missionType: TypeChat, required: [][]string{append(request.Needs(), want.Capabilities...)}, withTools: len(request.GetTools()) > 0,
		bytes: pb.Size(request), maxOutputBytes: bytesPerToken * int(options.GetMaxTokens()), slotless: options.GetCountTokens(),
	}
	t.textBytes, t.cacheable = t.bytes, !t.withTools && !options.GetNoCache() && !request.HasImages()
	for _, message := range request.GetMessages() {
		t.textBytes -= pb.Size(message.GetDetails()) // Images and earlier reasoning take few tokens for their size.
	}
	t.textBytes -= pb.Size(options)
	return t
}

// toolTerms offers the call under the tool's name. Other providers bid only on capability ids, so it
// is also offered under that of each one that has the tool.
func toolTerms(want Want, name string, size int, peers []beacon.Peer) terms {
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
	t := terms{Want: want, missionType: TypeTool, bytes: size, textBytes: size}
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
	return t.permits(bid.Signer()) && (anyModel(t.Model) || proto.SameModel(bid.OfferedModel, t.Model)) && t.coveredBy(offered)
}

func (t terms) coveredBy(offers func(string) bool) bool {
	return slices.ContainsFunc(t.required, func(required []string) bool {
		return !slices.ContainsFunc(required, func(id string) bool { return !offers(id) })
	})
}

// concerns reports whether the peer is of the kind that the mission is for, whatever else it lacks.
func (t terms) concerns(peer beacon.Peer) bool {
	if !peer.Provides() || !peer.Beacon.Offers(t.required[0][0]) || !t.permits(peer.DID) {
		return false
	}
	// galaxIA's providers may declare no visibility.
	visible := !peer.IsFhsnode() || inScope(peer.Beacon.GetProvider().GetVisibility(), t.Scope)
	return visible && (anyModel(t.Model) || modelFor(peer.Beacon.GetModels(), t.Model) != nil)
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
		if t.concerns(peer) && peer.State.Serving() && missing == nil {
			missing = slices.DeleteFunc(slices.Clone(t.required[0]), peer.Beacon.Offers)
		}
	}
	return missing
}

// unavailable explains a wait for a provider that did not come back. cause is the last failure, if there was one.
func (t terms) unavailable(peer beacon.Peer, cause error) error {
	state := string(peer.State)
	if peer.State.Serving() {
		state = "out of reach"
	}
	if cause != nil {
		state += " (" + proto.AsError(cause).Message + ")"
	}
	return explain(ErrUnavailable, "no %s is ready: %s is %s; try again shortly", t.sought(), peer.DID.Short(), state)
}

// unmet explains an auction that no trusted provider bid in.
func (t terms) unmet(peers, untrustedBidders []beacon.Peer) error {
	anyone := t
	anyone.trusts = nil
	capable := slices.DeleteFunc(slices.Clone(peers), func(peer beacon.Peer) bool { return !anyone.expects(peer) })
	if len(capable) == 0 {
		capable = untrustedBidders
	}
	if len(capable) > 0 && !slices.ContainsFunc(capable, t.expects) {
		return &UntrustedError{Providers: capable}
	}
	if missing := t.lacking(peers); missing != nil {
		return proto.Errorf(proto.UnsupportedCapability, "no provider in the swarm supports %s", strings.Join(missing, " with "))
	}
	return explain(ErrNoProvider, "no %s is in the swarm, or none has bid (`fhsnode peers` lists them)", t.sought())
}

func (t terms) sought() string {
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
	return sought
}
