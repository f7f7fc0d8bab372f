package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// The states that the page shows.
const (
	stateIdle     = "idle"
	stateBusy     = "busy"
	stateLoading  = "loading"
	stateDown     = "engine down"
	stateStopping = "stopping"
	stateSilent   = "not answering"
	stateGone     = "gone"
	// stateOnline is for a node that provides nothing, or does not say how busy it is.
	stateOnline = "online"
)

type peerView struct {
	DID    proto.DID `json:"did"`
	Role   string    `json:"role"`
	Name   string    `json:"name,omitempty"`
	State  string    `json:"state"`
	Models []string  `json:"models,omitempty"`
	Tools  []string  `json:"tools,omitempty"`
	// Load is nil if the peer does not say.
	Load       *int `json:"load,omitempty"`
	Queued     int  `json:"queued,omitempty"`
	Capacity   int  `json:"capacity,omitempty"`
	Connected  bool `json:"connected"`
	HasWarning bool `json:"hasWarning,omitempty"`
	// Stranger is true of a provider that this node sends no prompts to.
	Stranger bool `json:"stranger,omitempty"`
	// SeenSeconds is the time since the peer was last heard from.
	SeenSeconds int64 `json:"seenSeconds"`
	// TokensPerSecond is how fast this node has seen the peer write with SpeedModel.
	TokensPerSecond float64 `json:"tokensPerSecond,omitempty"`
	SpeedModel      string  `json:"speedModel,omitempty"`
}

func (v peerView) canServe() bool {
	return slices.Contains([]string{stateIdle, stateBusy, stateOnline}, v.State) && !v.Stranger
}

func stateOf(declared beacon.State, load *int) string {
	switch {
	case declared == beacon.Loading:
		return stateLoading
	case declared == beacon.Down:
		return stateDown
	case declared == beacon.Stopping:
		return stateStopping
	case declared == beacon.Gone:
		return stateGone
	case declared == beacon.Full || load != nil && *load > 0:
		return stateBusy
	case load == nil:
		return stateOnline
	}
	return stateIdle
}

func (p *Page) selfView(state node.State) peerView {
	own := summarize(state, p.config.Role)
	view := peerView{DID: state.DID, Role: own.Role, Name: own.Name, State: stateOnline}
	if provider := state.Provider; provider != nil {
		declared := beacon.Ready
		if !provider.Status.Ready {
			declared = cmp.Or(provider.Status.State, beacon.Loading)
		}
		view.State, view.Load, view.Queued, view.Capacity = stateOf(declared, &own.Load), &own.Load, own.Queued, provider.Capacity
		for _, model := range provider.Status.Models {
			view.Models = append(view.Models, model.GetId())
		}
		for _, tool := range provider.Status.Tools {
			view.Tools = append(view.Tools, tool.GetName())
		}
	}
	return withSpeed(view, state)
}

func withSpeed(view peerView, state node.State) peerView {
	measured := state.Caller.Measured[view.DID]
	if view.DID == state.DID && state.Provider != nil {
		measured.Speed = state.Provider.Speed
	}
	view.TokensPerSecond, view.SpeedModel = measured.TokensPerSecond, measured.Model
	return view
}

// peerViews lists the nodes that advertise or are connected, and those that lately did or were.
func (p *Page) peerViews(state node.State) []peerView {
	n, sightings := p.config.Node, p.watcher.seen()
	views := make(map[proto.DID]peerView)
	for did, last := range sightings {
		if last.summary != nil {
			views[did] = peerView{DID: did, Role: last.summary.Role, Name: last.summary.Name, State: stateOnline}
		}
	}
	for _, listed := range knownPeers(n.Roster()) {
		view := advertisedView(listed, sightings[listed.DID])
		view.Stranger = listed.Provides() && !n.Caller().Trusts(listed.DID)
		views[listed.DID] = view
	}
	for _, id := range n.Host().Network().Peers() {
		did, err := proto.DIDFromPeer(id)
		if err != nil {
			continue
		}
		view, known := views[did]
		if !known {
			view = peerView{DID: did, Role: "caller", State: stateOnline}
		}
		isBootstrap := slices.ContainsFunc(state.Bootstraps, func(b node.BootstrapState) bool { return strings.HasSuffix(b.Addr, id.String()) })
		if view.Role == "caller" && isBootstrap {
			view.Role = "bootstrap"
		}
		view.Connected = true
		views[did] = view
	}
	delete(views, state.DID)
	for did, view := range views {
		if last := sightings[did]; !last.answered.IsZero() {
			view.SeenSeconds = secondsSince(last.answered)
			if last.silent && view.State != stateGone {
				view.State = stateSilent
			}
		}
		if view.State == stateSilent || view.State == stateGone {
			view.Load, view.Queued = nil, 0
		}
		views[did] = withSpeed(view, state)
	}
	return slices.SortedFunc(maps.Values(views), func(a, b peerView) int { return cmp.Compare(a.DID, b.DID) })
}

// knownPeers lists the peers that have lately gone, and then those that are alive.
func knownPeers(roster *beacon.Roster) []beacon.Peer {
	return slices.Concat(roster.Departed(), roster.Peers())
}

// advertisedView describes a peer by its advert, and by its summary where that is newer.
func advertisedView(listed beacon.Peer, last sighting) peerView {
	view := peerView{
		DID: listed.DID, Role: "caller", Name: listed.Name(), SeenSeconds: secondsSince(listed.LastSeen),
		Models: listed.ModelIDs(), Tools: listed.Beacon.ToolNames(), Load: listed.Load(), Capacity: listed.Capacity(),
	}
	if listed.Provides() {
		view.Role = listed.Type().Label()
	}
	if latest := last.summary; latest != nil {
		view.Name, view.Load, view.Queued, view.HasWarning = cmp.Or(view.Name, latest.Name), &latest.Load, latest.Queued, latest.HasWarning
	}
	view.State = stateOf(listed.State, view.Load)
	if listed.Lost && listed.State != beacon.Gone {
		view.State = stateSilent
	}
	return view
}

func secondsSince(moment time.Time) int64 { return int64(time.Since(moment).Seconds()) }

// outage says why none of the providers of a role can serve this node, or nothing if one can or there are none.
func outage(views []peerView, role, title string) string {
	const maxNamed = 5
	var causes []string
	for _, view := range views {
		if view.Role != role {
			continue
		}
		if view.canServe() {
			return ""
		}
		cause := "is " + view.State
		switch {
		case view.Stranger:
			cause = "is a stranger, who gets no prompts from here"
		case view.State == stateDown:
			cause = "cannot reach its engine"
		}
		causes = append(causes, fmt.Sprintf("\u2068%s\u2069 %s", cmp.Or(view.Name, view.DID.Short()), cause)) // The marks isolate a right-to-left name.
	}
	if len(causes) == 0 {
		return ""
	}
	return fmt.Sprintf("No %s can answer: %s.", title, strings.Join(causes[:min(len(causes), maxNamed)], "; "))
}
