package mission

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/fhsnode/fhsnode/proto"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // A default, which the command line overrides.
	m.Run()
}

func TestEligibility(t *testing.T) {
	now := time.UnixMilli(1_800_000_000_000)
	type offer = proto.MissionOfferMessage
	for name, test := range map[string]struct {
		edit func(*stance, *offer)
		want string
	}{
		"as Navigators offer":       {func(*stance, *offer) {}, ""},
		"by tool name":              {func(_ *stance, o *offer) { o.RequiredCapabilities = []string{"extract_text"} }, ""},
		"one capability too many":   {func(_ *stance, o *offer) { o.RequiredCapabilities = []string{"document.ocr", "x"} }, declineCapability},
		"another type":              {func(_ *stance, o *offer) { o.MissionType = TypeChat }, declineType},
		"the model auto":            {func(_ *stance, o *offer) { o.PreferredModel = "auto" }, ""},
		"its own model":             {func(_ *stance, o *offer) { o.PreferredModel = "M" }, ""},
		"another model":             {func(_ *stance, o *offer) { o.PreferredModel = "n" }, declineModel},
		"the community scope":       {func(_ *stance, o *offer) { o.Scope = "community" }, ""},
		"a narrower scope":          {func(_ *stance, o *offer) { o.Scope = "local" }, declineScope},
		"an unknown scope":          {func(_ *stance, o *offer) { o.Scope = "secret" }, declineScope},
		"private in a narrow scope": {func(s *stance, o *offer) { s.visibility, o.Scope = proto.Visibility_VISIBILITY_PRIVATE, "local" }, ""},
		"public in community scope": {func(s *stance, o *offer) { s.visibility, o.Scope = proto.Visibility_VISIBILITY_PUBLIC, "community" }, declineScope},
		"a clock a minute behind":   {func(_ *stance, o *offer) { o.Timestamp -= 60_000 }, ""},
		"a deadline to come":        {func(_ *stance, o *offer) { o.BidDeadlineMs = now.UnixMilli() + 1 }, ""},
		"a deadline that has gone":  {func(_ *stance, o *offer) { o.BidDeadlineMs = now.UnixMilli() - 1 }, declineDeadline},
		"the engine is down":        {func(s *stance, _ *offer) { s.status.Ready = false }, declineNotReady},
		"the queue is full":         {func(s *stance, _ *offer) { s.full = true }, declineFull},
		"no mission id":             {func(_ *stance, o *offer) { o.MissionId = "" }, declineMalformed},
	} {
		s := stance{missionType: TypeTool, status: Status{
			Ready: true, Models: []*proto.ModelDescriptor{{Id: "m"}},
			Capabilities: []*proto.CapabilityDescriptor{{Id: "document.ocr"}}, Tools: []*proto.ToolDefinition{{Name: "extract_text"}},
		}}
		o := &offer{MissionId: "id", MissionType: TypeTool, RequiredCapabilities: []string{"document.ocr"}, BidDeadlineMs: 2000, Timestamp: now.UnixMilli()}
		test.edit(&s, o)
		if got := s.decline(o, now); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestTheBidTableStaysBounded(t *testing.T) {
	b, now := newBidTable(), time.Now()
	for i := range 3 * maxBids {
		b.add(missionKey{proto.DID(fmt.Sprint(i)), "id"}, now)
	}
	if b.bids.Len() != maxBids || b.open.Holders() != maxBids {
		t.Errorf("%d entries of %d callers", b.bids.Len(), b.open.Holders())
	}
	b.add(missionKey{"late", "id"}, now.Add(replayWindow+1))
	if b.bids.Len() != 1 || b.open.Holders() != 1 {
		t.Errorf("later, %d entries of %d callers", b.bids.Len(), b.open.Holders())
	}
}

func TestCallersTakeTurnsInTheQueue(t *testing.T) {
	q := &queue{slots: 1}
	tickets := map[*ticket]string{}
	for _, name := range []string{"a1", "a2", "a3", "a4", "a5", "a6", "a7", "a8", "a9", "b1", "b2", "b3", "c1"} {
		tickets[q.join(demand{caller: proto.DID(name[:1])})] = name
	}
	if !q.full || q.join(demand{caller: "d"}) != nil {
		t.Fatal("it took more than its capacity")
	}
	var order []string
	for range len(tickets) {
		for held, name := range tickets {
			if held.holds {
				delete(tickets, held)
				q.leave(held)
				order = append(order, fmt.Sprint(name, " ", q.full))
				break
			}
		}
	}
	if want := []string{"a1 true", "a2 true", "b1 true", "c1 true", "a3 true", "b2 false", "a4 false", "b3 false", "a5 false", "a6 false", "a7 false", "a8 false", "a9 false"}; !slices.Equal(order, want) {
		t.Errorf("got %q, want %q", order, want)
	}
}

func TestNoSlotIsIdleWhileAMissionWaits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q := &queue{slots: rapid.IntRange(1, 3).Draw(t, "slots")}
		var tickets []*ticket
		for _, step := range rapid.SliceOf(rapid.IntRange(0, 99)).Draw(t, "steps") {
			if step%3 > 0 || len(tickets) == 0 {
				if joined := q.join(demand{caller: proto.DID(fmt.Sprint(step % 4))}); joined != nil {
					tickets = append(tickets, joined)
				}
			} else {
				i := step % len(tickets)
				q.leave(tickets[i])
				tickets = slices.Delete(tickets, i, i+1)
			}
			holding := len(slices.DeleteFunc(slices.Clone(tickets), func(t *ticket) bool { return !t.holds }))
			if holding != min(q.slots, len(tickets)) || q.load() != len(tickets) || q.load() > q.capacity() {
				t.Fatalf("%d of %d hold a slot in %+v", holding, len(tickets), q)
			}
		}
	})
}

func TestRanking(t *testing.T) {
	now := time.Now()
	boaster := &proto.MissionBidMessage{ProviderDid: "a", EstimatedLatencyMs: 1, ReputationScore: 1, TrustLevel: "delegated"}
	modest := &proto.MissionBidMessage{ProviderDid: "b", EstimatedLatencyMs: 50}
	for name, pair := range map[string][2]bidder{
		"a quicker declaration, when nothing is known": {{bid: boaster}, {bid: modest}},
		"seen to work, before declared":                {{bid: modest, standing: standing{firstOutput: time.Second}}, {bid: boaster}},
		"seen to be quick":                             {{bid: modest, standing: standing{firstOutput: 1}}, {bid: boaster, standing: standing{firstOutput: time.Second}}},
		"well reported, before declared":               {{bid: modest}, {bid: boaster, standing: standing{reportedBad: 1}}},
		"seen, before reported":                        {{bid: modest, standing: standing{firstOutput: 1, reportedBad: 9}}, {bid: boaster, standing: standing{reportedGood: 9}}},
		"less busy with our missions":                  {{bid: modest}, {bid: boaster, standing: standing{firstOutput: 1, inFlight: 1}}},
		"preferred":                                    {{bid: modest, preferred: true, standing: standing{inFlight: 1}}, {bid: boaster}},
		"not one that has just failed":                 {{bid: modest}, {bid: boaster, preferred: true, standing: standing{failures: 1, failedAt: now}}},
		"one that failed long ago":                     {{bid: boaster, standing: standing{failures: 1, failedAt: now.Add(-time.Minute)}}, {bid: modest}},
	} {
		if compareBidders(pair[0], pair[1], now) >= 0 || compareBidders(pair[1], pair[0], now) <= 0 {
			t.Errorf("%s: it does not come first", name)
		}
	}
}
