package status

import (
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/gateway"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// snapshot is all that the page shows.
type snapshot struct {
	Version       string                 `json:"version"`
	UptimeSeconds int64                  `json:"uptimeSeconds"`
	Ready         bool                   `json:"ready"`
	Stopping      bool                   `json:"stopping,omitempty"`
	Problems      []string               `json:"problems,omitempty"`
	Addrs         []string               `json:"addrs,omitempty"`
	JoinSteps     []Step                 `json:"joinSteps,omitempty"`
	Self          peerView               `json:"self"`
	Peers         []peerView             `json:"peers,omitempty"`
	Missions      []missionView          `json:"missions,omitempty"`
	Served        map[string]uint64      `json:"served,omitempty"`
	Asked         map[string]uint64      `json:"asked,omitempty"`
	Requests      []gateway.RequestCount `json:"requests,omitempty"`
	// Waiting counts this node's own requests that no provider has taken yet.
	Waiting int               `json:"waiting"`
	Cache   cachegossip.Stats `json:"cache"`
}

type missionView struct {
	Type string    `json:"type"`
	Peer proto.DID `json:"peer"`
	// Served is true if this node is the provider, and false if it is the caller.
	Served  bool    `json:"served"`
	Queued  bool    `json:"queued"`
	Seconds float64 `json:"seconds"`
}

func (p *Page) snapshot() snapshot {
	config, state := p.config, p.config.Node.State()
	view := snapshot{
		Version: config.Version, UptimeSeconds: secondsSince(p.started), Ready: unready(state) == "",
		Addrs: state.Addrs, Self: p.selfView(state), Peers: p.peerViews(state),
		Missions: missionViews(state.Caller, false), Asked: state.Caller.Outcomes, Waiting: state.Caller.Waiting,
		Requests: orZero(config.Requests), Cache: orZero(config.Cache),
	}
	if config.Advice != nil {
		view.Problems, view.JoinSteps = config.Advice(state)
	}
	if provider := state.Provider; provider != nil {
		askedOfOthers := slices.DeleteFunc(view.Missions, func(m missionView) bool { return m.Peer == state.DID })
		view.Missions, view.Served = append(missionViews(provider.Activity, true), askedOfOthers...), provider.Outcomes
	}
	// A provider's own problem is listed already, and strangers matter only to a node that is there to call.
	if state.Provider == nil && config.Role != "bootstrap" {
		for _, line := range []string{outage(view.Peers, "star", "Star"), outage(view.Peers, "satellite", "Satellite")} {
			if line != "" {
				view.Problems = append(view.Problems, line)
			}
		}
	}
	return view
}

func missionViews(activity mission.Activity, served bool) (views []missionView) {
	for _, info := range activity.Missions {
		views = append(views, missionView{Type: info.Type, Peer: info.Peer, Served: served, Queued: info.Queued, Seconds: time.Since(info.Started).Seconds()})
	}
	return views
}
