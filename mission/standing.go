package mission

import (
	"cmp"
	"time"

	"github.com/fhsnode/fhsnode/proto"
)

// A provider that failed comes last for this long, doubled for each failure in a row.
const (
	failureMemory    = 15 * time.Second
	maxFailureMemory = 10 * time.Minute
)

// standing is what a caller knows of a provider.
type standing struct {
	// What the caller has seen for itself.
	inFlight    int
	firstOutput time.Duration // Zero until a mission has succeeded.
	failures    int
	failedAt    time.Time
	speed       Speed
	// load is what the provider last said of itself.
	load int

	// What other callers have reported.
	reportedGood, reportedBad int
}

func (s *standing) observe(firstOutput time.Duration, failure error, now time.Time) {
	switch {
	case failure == nil:
		s.failures, s.firstOutput = 0, smooth(s.firstOutput, firstOutput)
	case isProvidersFault(failure):
		if !s.suspect(now) { // Missions that fail together count once.
			s.failures++
		}
		s.failedAt = now
	}
}

func isProvidersFault(failure error) bool {
	switch proto.CodeOf(failure) {
	case proto.InvalidArguments, proto.Cancelled, proto.Overloaded, proto.UnsupportedCapability:
		return false
	default:
		return true
	}
}

func (s standing) suspect(now time.Time) bool {
	return s.failures > 0 && now.Sub(s.failedAt) < min(failureMemory<<min(s.failures-1, 10), maxFailureMemory)
}

func (s standing) reportedShare() float64 {
	return float64(s.reportedGood+1) / float64(s.reportedGood+s.reportedBad+2)
}

// bidder is a bid, with what is known of its maker.
type bidder struct {
	bid       *proto.MissionBidMessage
	standing  standing
	preferred bool
	// suited is false for a Star that is not known to call tools, when the request has some.
	suited bool
}

// compareBidders puts the better first. What the caller has observed comes before what others
// report, and that before what the bidder declares; a declared trust level or reputation, which
// anyone can claim, counts for nothing.
func compareBidders(a, b bidder, now time.Time) int {
	return cmp.Or(
		trueFirst(!a.standing.suspect(now), !b.standing.suspect(now)),
		trueFirst(a.suited, b.suited),
		trueFirst(a.preferred, b.preferred),
		cmp.Compare(a.standing.inFlight, b.standing.inFlight),
		trueFirst(a.standing.firstOutput > 0, b.standing.firstOutput > 0),
		cmp.Compare(a.observedLatency(), b.observedLatency()),
		cmp.Compare(b.standing.reportedShare(), a.standing.reportedShare()),
		cmp.Compare(a.bid.EstimatedLatencyMs, b.bid.EstimatedLatencyMs),
		cmp.Compare(a.bid.ProviderDid, b.bid.ProviderDid),
	)
}

// observedLatency believes a bidder only when it declares itself slower than it has been.
func (c bidder) observedLatency() time.Duration {
	if c.standing.firstOutput == 0 {
		return 0
	}
	return max(c.standing.firstOutput, time.Duration(c.bid.EstimatedLatencyMs)*time.Millisecond)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
