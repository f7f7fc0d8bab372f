package mission

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/proto"
)

// OutcomeOK is the key of Activity.Outcomes for missions that succeeded; the others are FHS error codes.
const OutcomeOK = "OK"

// Info describes a mission that is under way, and nothing of its content.
type Info struct {
	ID string
	// Type is TypeChat or TypeTool.
	Type string
	// Peer is the caller for a Provider, and the provider for a Caller.
	Peer    proto.DID
	Started time.Time
	// Queued is true while the mission waits for a slot.
	Queued bool
}

// Activity is what a Provider or a Caller is doing and has done.
type Activity struct {
	// Missions are those under way, the oldest first.
	Missions []Info
	// Outcomes counts the missions that have ended, and Busy sums how long they took.
	Outcomes map[string]uint64
	Busy     time.Duration
	// OutputTokens sums the tokens of the answers, as their Stars counted them.
	OutputTokens uint64
	// Waiting is how many missions a Caller has not yet sent to a provider.
	Waiting int
	// Measured is what a Caller has seen of each provider that it has used.
	Measured map[proto.DID]Measurement
}

// Speed is how fast a model has lately written. It is zero until an answer was long enough to tell.
type Speed struct {
	Model           string
	TokensPerSecond float64
}

// observe takes in an answer of that many tokens, of which all but the first came within took.
func (s *Speed) observe(model string, tokens int32, took time.Duration) {
	if tokens < 2 || took < deltaHold {
		return
	}
	sample := float64(tokens-1) / took.Seconds()
	if model != s.Model {
		s.Model, s.TokensPerSecond = model, sample
	}
	s.TokensPerSecond += (sample - s.TokensPerSecond) / 4
}

// Measurement is what a caller has seen of one provider.
type Measurement struct {
	Speed
	// Load is how many missions ran or waited there, by its last reply to a direct mission.
	Load int
}

// ledger keeps an Activity. Its owner guards it.
type ledger struct {
	live     map[*Info]struct{}
	outcomes map[string]uint64
	busy     time.Duration
	tokens   uint64
}

func newLedger() ledger {
	return ledger{live: make(map[*Info]struct{}), outcomes: make(map[string]uint64)}
}

func (l *ledger) begin(id, missionType string, peer proto.DID) *Info {
	info := &Info{ID: id, Type: missionType, Peer: peer, Started: time.Now()}
	l.live[info] = struct{}{}
	return info
}

// forget ends a mission that does not count.
func (l *ledger) forget(info *Info) { delete(l.live, info) }

func (l *ledger) end(info *Info, failure error, report *proto.ChatReport) {
	l.forget(info)
	l.tokens += uint64(max(0, report.GetCompletionTokens()))
	l.outcomes[outcome(failure)]++
	l.busy += time.Since(info.Started)
}

func outcome(failure error) string {
	if failure == nil {
		return OutcomeOK
	}
	return proto.CodeOf(failure).String()
}

func (l *ledger) activity() Activity {
	activity := Activity{Outcomes: maps.Clone(l.outcomes), Busy: l.busy, OutputTokens: l.tokens}
	for info := range l.live {
		activity.Missions = append(activity.Missions, *info)
	}
	slices.SortFunc(activity.Missions, func(a, b Info) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) })
	return activity
}

// smooth folds a sample into a running average, which is zero before the first.
func smooth(average, sample time.Duration) time.Duration {
	if average == 0 {
		return max(sample, 1)
	}
	return average + (sample-average)/4
}
