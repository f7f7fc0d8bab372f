package mission

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission/internal/planner"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// A provider that left less than this long ago may be restarting.
	recentlyGone = time.Minute
	// Trust and expiry change with no signal, so a survey of the roster is made again after this long.
	surveyLife = 250 * time.Millisecond
	maxSurveys = 64

	// One connection carries a limited number of streams.
	maxSlots = 128
	// galaxIA's Star declares no slots. This is how many llama-server has by default.
	stockSlots = 4
	// This many missions may wait at a provider beyond its slots, so that it need not wait for the network between two.
	maxPlaces = 4
	// Loading a model is taken to last this long, and a second more for each billion parameters.
	loadTime = 5 * time.Second
	// A token is seldom longer than this on average.
	bytesPerToken = 4
)

// candidate is a provider that can do a mission and, for a chat, one of its models.
type candidate struct {
	peer  *beacon.Peer
	model beacon.Model
	// first is true of the model that the Star itself takes for "auto".
	first bool
	// callsTools is true if the model is known to call tools.
	callsTools bool
}

// survey is what the roster holds for one kind of mission.
type survey struct {
	// serving are the candidates whose engines work, and away are the providers that may be back soon.
	serving []candidate
	away    []beacon.Peer

	made    time.Time
	changed <-chan struct{}
}

// line names the kind of mission: all that a survey depends on.
func (t terms) line() string {
	return fmt.Sprintf("%s %q %q %q %s", t.missionType, t.Model, t.Scope, t.required, t.Providers)
}

// survey reads the roster, unless another mission of that kind just has.
func (c *Caller) survey(t terms, line string) *survey {
	changed := c.config.Roster.Changed()
	if known, ok := c.surveys.Get(line); ok && known.changed == changed && time.Since(known.made) < surveyLife {
		return known
	}
	s, peers := &survey{made: time.Now(), changed: changed}, c.config.Roster.Peers()
	for i := range peers {
		peer := &peers[i]
		if (!peer.State.Serving() || peer.Lost) && t.concerns(*peer) {
			s.away = append(s.away, *peer)
		}
		if peer.State.Serving() && t.expects(*peer) {
			s.serving = append(s.serving, t.candidatesAt(peer)...)
		}
	}
	for _, peer := range c.config.Roster.Departed() {
		if time.Since(peer.Expires) < recentlyGone && t.concerns(peer) {
			s.away = append(s.away, peer)
		}
	}
	c.surveys.Add(line, s)
	return s
}

func (t terms) candidatesAt(peer *beacon.Peer) (found []candidate) {
	callsTools := peer.Beacon.Offers(proto.CapabilityChatTools)
	if t.missionType == TypeTool || len(peer.Models) == 0 {
		return []candidate{{peer: peer, first: true, callsTools: callsTools}}
	}
	named := modelFor(peer.Beacon.GetModels(), t.Model)
	for i, model := range peer.Models {
		chosen := model.ModelDescriptor == named || (anyModel(t.Model) && peer.Direct)
		if chosen && (model.ReadsImages() || len(peer.Models) == 1 || !slices.Contains(t.required[0], proto.CapabilityChatImages)) {
			model.Parameters = cmp.Or(model.Parameters, parametersInName(model.GetId()))
			found = append(found, candidate{peer, model, i == 0, model.GetToolCalling() || (callsTools && len(peer.Models) == 1)})
		}
	}
	return found
}

var sizeInName = regexp.MustCompile(`(?:^|[^a-z0-9.])(\d{1,4}(?:\.\d+)?)([bm])(?:$|[^a-z0-9])`)

// parametersInName reads a size such as "70b" or "135M", for a Star that declares none. It gives zero if there is none.
func parametersInName(model string) int64 {
	match := sizeInName.FindStringSubmatch(strings.ToLower(model))
	if match == nil {
		return 0
	}
	count, _ := strconv.ParseFloat(match[1], 64) // The pattern matches only numbers.
	if match[2] == "b" {
		count *= 1000
	}
	return int64(count * 1e6)
}

// ranked is a candidate with the caller's verdict on its provider.
type ranked struct {
	candidate
	suspect bool
}

// compare puts first the kind of candidate that a mission should wait for, however long that takes.
// What the caller has seen for itself comes before what a provider declares.
func (t terms) compare(a, b ranked) int {
	order := cmp.Or(
		trueFirst(!a.peer.Lost, !b.peer.Lost),
		trueFirst(!a.suspect, !b.suspect),
		trueFirst(t.fits(a.model), t.fits(b.model)),
		trueFirst(a.callsTools || !t.withTools, b.callsTools || !t.withTools),
	)
	if order != 0 || !anyModel(t.Model) {
		return order
	}
	if order := trueFirst(!a.model.Unloaded, !b.model.Unloaded); order != 0 {
		return order
	}
	// Two engines may count one model's parameters a little differently.
	larger, smaller := max(a.model.Parameters, b.model.Parameters), min(a.model.Parameters, b.model.Parameters)
	if smaller >= larger-larger/10 {
		return 0
	}
	return cmp.Compare(b.model.Parameters, a.model.Parameters)
}

// fits is false if the prompt is clearly too long for the model. Only the Star can count its tokens.
func (t terms) fits(model beacon.Model) bool {
	return model.GetContextWindow() <= 0 || t.textBytes/bytesPerToken <= int(model.GetContextWindow())
}

// option describes the candidate to the planner.
func (t terms) option(c candidate) planner.Option {
	option := planner.Option{Provider: c.peer.DID, Work: c.model.GetId(), Slots: min(slotsOf(c.peer), maxSlots)}
	if t.missionType == TypeTool {
		option.Work = t.required[0][0]
	}
	if c.model.Slots > 0 {
		option.Group, option.Slots = option.Work, min(option.Slots, c.model.Slots)
	}
	if c.peer.Direct {
		option.Places = min(option.Slots, maxPlaces)
	}
	if c.model.Unloaded {
		option.Delay = loadTime + time.Duration(min(max(0, c.model.Parameters/1e9), 1000))*time.Second
	}
	if c.peer.DID == t.Prefer {
		option.WarmBytes = max(1, min(cmp.Or(t.WarmBytes, t.textBytes), t.textBytes))
	}
	return option
}

func slotsOf(peer *beacon.Peer) int {
	capacity := peer.Capacity()
	switch {
	case peer.Slots > 0:
		return peer.Slots
	case capacity <= 0:
		return stockSlots
	case peer.IsFhsnode(): // The first release declares only its slots and its queue together.
		return max(1, min(capacity-minQueueLength, capacity/4))
	}
	return capacity
}

// hasCache reports whether the Star may have an answer that needs no slot.
func (c candidate) hasCache() bool {
	return slices.ContainsFunc(c.peer.Beacon.GetProvider().GetTags(), func(tag string) bool { return strings.HasPrefix(tag, proto.CacheTagPrefix) })
}
