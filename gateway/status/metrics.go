package status

import (
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

func metricsHandler(config Config) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collector{config})
	// A compressor would hold a megabyte to save a few kilobytes.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
}

// collector reads the node when it is scraped. No label holds a peer's id or text, so peers cannot grow the series.
type collector struct{ Config }

// Describe sends nothing, as the metrics depend on the node's role.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	out, state := sink(metrics), c.Node.State()
	metrics <- prometheus.MustNewConstMetric(
		prometheus.NewDesc("fhsnode_info", "The node's role and version.", []string{"role", "version"}, nil), prometheus.GaugeValue, 1, c.Role, c.Version)
	out.gauge("ready", "Whether /readyz succeeds.", oneIf(unready(state) == ""))
	out.gauge("connections", "Connected peers.", float64(state.Connections))
	out.gauge("gossip_peers", "Connected peers that take part in gossip.", float64(state.Members))
	out.counters("gossip_dropped_total", "Gossip that was not acted on.", "reason", state.DroppedGossip)

	providers := map[string]int{proto.ProviderType_PROVIDER_TYPE_STAR.Label(): 0, proto.ProviderType_PROVIDER_TYPE_SATELLITE.Label(): 0}
	for _, peer := range c.Node.Roster().Peers() {
		if peer.Provides() && peer.State.Serving() && !peer.Lost {
			providers[peer.Type().Label()]++
		}
	}
	for role, count := range providers {
		out.gauge("providers", "Providers in the swarm whose engine works.", float64(count), "role", role)
	}

	// Failures also have counters that start at zero, since rate() cannot see the first count of a new series.
	var appFailures int64
	for _, count := range orZero(c.Requests) {
		out.counter("http_requests_total", "HTTP requests that have ended, refused ones too.", float64(count.Count), "route", count.Route, "outcome", count.Outcome)
		if count.Outcome != "ok" && (strings.HasPrefix(count.Route, "/v1/") || strings.HasPrefix(count.Route, "/api/")) {
			appFailures += count.Count
		}
	}
	out.counter("app_failures_total", "Requests under /v1 and /api that failed or were refused.", float64(appFailures))
	out.gauge("requests_waiting", "This node's own requests that no provider has taken yet.", float64(state.Caller.Waiting))
	out.activity("asked", state.Caller)
	if provider := state.Provider; provider != nil {
		out.activity("served", provider.Activity)
		out.gauge("slots", "Missions that can run at once.", float64(provider.Status.Slots))
		out.gauge("capacity", "The slots and the queue together.", float64(provider.Capacity))
		out.gauge("missions_queued", "Missions that wait for a slot.", float64(provider.Queued))
		out.counter("bids_total", "Bids made.", float64(provider.Bids))
		out.counters("offers_declined_total", "Offers that got no bid.", "reason", provider.Declined)
		out.counters("streams_refused_total", "Streams that ended before they had a mission.", "code", provider.Refused)
	}
	if stats := orZero(c.Cache); stats.OptIn {
		out.cache(stats)
	}
}

type sink chan<- prometheus.Metric

func (s sink) activity(side string, activity mission.Activity) {
	s.gauge("missions_active", "Missions under way.", float64(len(activity.Missions)), "side", side)
	s.counter("mission_seconds_total", "The time that ended missions took.", activity.Busy.Seconds(), "side", side)
	s.counter("output_tokens_total", "The tokens of the answers.", float64(activity.OutputTokens), "side", side)
	outcomes := map[string]uint64{mission.OutcomeOK: 0}
	for outcome, count := range activity.Outcomes {
		if _, known := proto.FhsErrorCode_value[outcome]; !known && outcome != mission.OutcomeOK {
			outcome = proto.InternalError.String() // A peer can send any number as its code.
		}
		outcomes[outcome] += count
	}
	var failures uint64
	for outcome, count := range outcomes {
		s.counter("missions_total", "Missions that have ended.", float64(count), "side", side, "outcome", outcome)
		if outcome != mission.OutcomeOK && outcome != proto.Cancelled.String() {
			failures += count
		}
	}
	s.counter("mission_failures_total", "Missions that failed. Cancelled ones do not count.", float64(failures), "side", side)
}

func (s sink) cache(stats cachegossip.Stats) {
	for name, tier := range map[string]cachegossip.TierStats{"fano7": stats.Fano7, "monster196884": stats.Monster196884, "aeon66": stats.Aeon66} {
		s.counter("cache_hits_total", "Lookups that a tier answered.", float64(tier.Hits), "tier", name)
		s.counter("cache_misses_total", "Lookups that a tier could not answer.", float64(tier.Misses), "tier", name)
		s.gauge("cache_entries", "Entries in a tier.", float64(tier.Entries), "tier", name)
		s.gauge("cache_capacity", "Entries that a tier can hold.", float64(tier.Cap), "tier", name)
	}
	s.counter("cache_served_total", "Answers that came from the cache.", float64(stats.Served))
	s.counter("cache_saved_seconds_total", "How long those answers had taken to generate.", stats.SecondsSaved)
	s.gauge("cache_bytes", "The size of the stored entries.", float64(stats.Bytes))
	s.gauge("cache_peers", "Nodes that the cache is shared with.", float64(stats.Peers))
	s.gauge("cache_disk_failing", "Whether the last write to disk failed.", oneIf(stats.DiskFailing))
	s.counter("cache_evicted_total", "Entries dropped for room.", float64(stats.Evicted))
	s.counters("cache_stored_total", "Entries stored.", "source", map[string]uint64{"written": stats.Written, "gossip": stats.Gossiped, "repair": stats.Repaired})
	s.counters("cache_refused_total", "Answers and entries turned away.", "reason", stats.Refused)
}

func (s sink) gauge(name, help string, value float64, labels ...string) {
	s.send(prometheus.GaugeValue, name, help, value, labels)
}

func (s sink) counter(name, help string, value float64, labels ...string) {
	s.send(prometheus.CounterValue, name, help, value, labels)
}

func (s sink) counters(name, help, label string, counts map[string]uint64) {
	for key, count := range counts {
		s.counter(name, help, float64(count), label, key)
	}
}

// send takes labels as names and values in turn.
func (s sink) send(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	fixed := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		fixed[labels[i]] = labels[i+1]
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("fhsnode_"+name, help, nil, fixed), kind, value)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
