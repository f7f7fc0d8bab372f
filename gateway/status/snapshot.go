package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// snapshot is all that the page shows.
type snapshot struct {
	Version       string            `json:"version"`
	UptimeSeconds int64             `json:"uptimeSeconds"`
	Ready         bool              `json:"ready"`
	Problems      []string          `json:"problems,omitempty"`
	Addrs         []string          `json:"addrs,omitempty"`
	Self          peerView          `json:"self"`
	Peers         []peerView        `json:"peers,omitempty"`
	Missions      []missionView     `json:"missions,omitempty"`
	Served        map[string]uint64 `json:"served,omitempty"`
	Asked         map[string]uint64 `json:"asked,omitempty"`
	Cache         cachegossip.Stats `json:"cache"`
}

type peerView struct {
	DID    proto.DID `json:"did"`
	Role   string    `json:"role"`
	Name   string    `json:"name,omitempty"`
	Models []string  `json:"models,omitempty"`
	Tools  []string  `json:"tools,omitempty"`
	// Load is nil if the peer does not say.
	Load      *int `json:"load,omitempty"`
	Capacity  int  `json:"capacity,omitempty"`
	Connected bool `json:"connected"`
}

type missionView struct {
	Type string    `json:"type"`
	Peer proto.DID `json:"peer"`
	// Served is true if this node is the provider, and false if it is the caller.
	Served  bool    `json:"served"`
	Queued  bool    `json:"queued"`
	Seconds float64 `json:"seconds"`
}

func (c Config) snapshot(started time.Time) snapshot {
	state := c.Node.State()
	view := snapshot{
		Version: c.Version, UptimeSeconds: int64(time.Since(started).Seconds()), Ready: unready(state) == "", Problems: problems(state),
		Addrs: state.Addrs, Self: peerView{DID: state.DID, Role: c.Role, Name: state.Name}, Peers: c.peers(state),
		Missions: missionViews(state.Caller, false), Asked: state.Caller.Outcomes, Cache: c.cacheStats(),
	}
	if provider := state.Provider; provider != nil {
		askedOfOthers := slices.DeleteFunc(view.Missions, func(m missionView) bool { return m.Peer == state.DID })
		view.Missions, view.Served = append(missionViews(provider.Activity, true), askedOfOthers...), provider.Outcomes
		view.Self.Models, view.Self.Load, view.Self.Capacity = modelIDs(provider.Status.Models), new(provider.Running+provider.Queued), provider.Capacity
		for _, tool := range provider.Status.Tools {
			view.Self.Tools = append(view.Self.Tools, tool.GetName())
		}
	}
	if view.Cache.DiskFailing {
		view.Problems = append(view.Problems, "The answer cache cannot write to its disk.")
	}
	return view
}

func (c Config) cacheStats() cachegossip.Stats {
	if c.Cache == nil {
		return cachegossip.Stats{}
	}
	return c.Cache()
}

func problems(state node.State) (found []string) {
	if provider := state.Provider; provider != nil && !provider.Status.Ready {
		found = append(found, strings.TrimSuffix("The engine is not ready: "+provider.Status.Problem, ": "))
	}
	for _, bootstrap := range state.Bootstraps {
		if state.Members == 0 && bootstrap.Err != nil {
			found = append(found, fmt.Sprintf("Cannot join through %v", bootstrap.Err))
		}
	}
	if skew := state.ClockSkew; skew != nil {
		side := "ahead of"
		if skew.Ahead < 0 {
			side = "behind"
		}
		found = append(found, fmt.Sprintf("%s was ignored: its clock is %s %s this machine's. Set both by NTP.", skew.Peer, skew.Ahead.Abs(), side))
	}
	return found
}

// peers lists the nodes that advertise, and then those that are only connected, such as callers.
func (c Config) peers(state node.State) (views []peerView) {
	silent := map[proto.DID]string{}
	for _, id := range c.Node.Host().Network().Peers() {
		if did, err := proto.DIDFromPeer(id); err == nil {
			silent[did] = "peer"
			if slices.ContainsFunc(state.Bootstraps, func(b node.BootstrapState) bool { return strings.HasSuffix(b.Addr, id.String()) }) {
				silent[did] = "bootstrap"
			}
		}
	}
	for _, peer := range c.Node.Roster().Peers() {
		if peer.DID == state.DID || !peer.Provides() && silent[peer.DID] == "bootstrap" {
			continue
		}
		view := peerView{
			DID: peer.DID, Role: "caller", Name: peer.Beacon.GetProvider().GetName(), Models: modelIDs(peer.Beacon.GetModels()), Tools: peer.Beacon.ToolNames(),
			Capacity: int(peer.Beacon.GetAvailability().GetMaxConcurrentRequests()), Connected: silent[peer.DID] != "",
		}
		if peer.Provides() {
			view.Role = peer.Type().Label()
		}
		if load, ok := beacon.Load(peer.Beacon); ok {
			view.Load = &load
		}
		views = append(views, view)
		delete(silent, peer.DID)
	}
	for did, role := range silent {
		views = append(views, peerView{DID: did, Role: role, Connected: true})
	}
	slices.SortFunc(views, func(a, b peerView) int { return strings.Compare(string(a.DID), string(b.DID)) })
	return views
}

func modelIDs(models []*proto.ModelDescriptor) (ids []string) {
	for _, model := range models {
		ids = append(ids, model.GetId())
	}
	return ids
}

func missionViews(activity mission.Activity, served bool) (views []missionView) {
	for _, info := range activity.Missions {
		views = append(views, missionView{Type: info.Type, Peer: info.Peer, Served: served, Queued: info.Queued, Seconds: time.Since(info.Started).Seconds()})
	}
	return views
}
