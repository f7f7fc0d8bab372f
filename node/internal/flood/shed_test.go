package flood

import (
	"strconv"
	"testing"
	"time"

	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/mission"
)

type shedderBench struct {
	*Shedder
	now time.Time
}

func newShedderBench() *shedderBench {
	hears := func(m *pubsubpb.Message) bool { return string(m.From) != "stranger" }
	awaited := func(m *pubsubpb.Message) bool { return string(m.Data) == "awaited" }
	b := &shedderBench{NewShedder(hears, awaited, new(Drops)), time.Unix(1_800_000_000, 0)}
	b.setJoined("t", true)
	return b
}

func message(author, data string) *pubsubpb.Message {
	return &pubsubpb.Message{From: []byte(author), Data: []byte(data), Topic: new("t")}
}

// pass admits a message and has it validated at once. It returns 1 if that worked.
func (b *shedderBench) pass(sender peer.ID, m *pubsubpb.Message) int {
	if b.admit(sender, m, b.now) != "" {
		return 0
	}
	b.dequeue(m, true, b.now)
	return 1
}

func TestACongestedQueueStillTakesOthersAndWhatIsAwaited(t *testing.T) {
	b := newShedderBench()
	for i := range steadyBacklog {
		if reason := b.admit("flooder", message(strconv.Itoa(i), ""), b.now); reason != "" {
			t.Fatalf("a burst is dropped: %s", reason)
		}
	}
	b.now = b.now.Add(2 * burstTime)
	for _, test := range []struct {
		sender  peer.ID
		message *pubsubpb.Message
		want    string
	}{
		{"flooder", message("new", ""), dropCongested},
		{"flooder", message("new", "awaited"), ""},
		{"honest", message("honest", ""), ""},
		{"honest", message("stranger", ""), DropNotAllowed},
		{"honest", &pubsubpb.Message{Topic: new("other")}, dropTopic},
	} {
		if got := b.admit(test.sender, test.message, b.now); got != test.want {
			t.Errorf("%v from %s: got %q, want %q", test.message, string(test.sender), got, test.want)
		}
	}
	for m := range b.queue {
		b.dequeue(m, true, b.now)
	}
	if b.pass("flooder", message("new", "")) != 1 {
		t.Error("an empty queue is congested")
	}
}

func TestOneAuthorKeepsToItsRate(t *testing.T) {
	b, passed := newShedderBench(), 0
	for range 2 * mission.OfferBurst {
		passed += b.pass("sender", message("author", ""))
	}
	if passed != mission.OfferBurst || b.pass("other sender", message("author", "")) != 1 {
		t.Errorf("%d passed, or one sender has spent another's rate", passed)
	}
}

func TestALongFloodKeepsToItsRateAndLeavesRoomForOthers(t *testing.T) {
	const seconds, ticksPerSecond, floodPerTick = 60, 100, 40
	for _, flooders := range []int{1, 40} {
		b, flooded, honest := newShedderBench(), 0, 0
		for tick := range seconds * ticksPerSecond {
			b.now = b.now.Add(time.Second / ticksPerSecond)
			for i := range floodPerTick {
				flooded += b.pass(peer.ID(strconv.Itoa(i%flooders)), message(strconv.Itoa(i), ""))
			}
			if tick%5 == 0 {
				honest += b.pass("honest", message("honest", ""))
			}
		}
		const sustained = seconds * newPerSecond
		if total := flooded + honest; total < sustained || total > sustained+newBurst || honest != seconds*ticksPerSecond/5 {
			t.Errorf("%d flooders brought %d messages, and the honest sender %d", flooders, flooded, honest)
		}
	}
}
