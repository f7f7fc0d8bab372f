package mission_test

import (
	"context"
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

// announce opens a stream with an open bid, and sends only the length of a frame.
func (b bench) announce(size int) *nodetest.Stream {
	b.Auction(b.NewOffer())
	stream := b.Greet(b.provider)
	_, _ = stream.Write(binary.AppendUvarint(nil, uint64(size)))
	return stream
}

func TestFramesThatHoldTheBudgetGiveWay(t *testing.T) {
	for name, sizes := range map[string][]int{
		"a larger one": {proto.MaxReadFrame, 3 << 20},
		"stalled ones": slices.Repeat([]int{2 << 20}, 18),
	} {
		t.Run(name, func(t *testing.T) {
			withProvider(t, missiontest.NewStar(missiontest.Echo), func(b bench) {
				holders := []bench{b.asAnother(), b.asAnother()}
				for i, size := range sizes {
					holders[i%2].announce(size)
				}
				request := question(b.Auction(b.NewOffer()))
				request.Messages[0].Content = strings.Repeat("x", 3900<<10)
				stream := b.Greet(b.provider)
				stream.Send(request)
				b.completes(stream)
				if refused := b.state().Refused; refused["OVERLOADED"] != 1 {
					t.Errorf("just one had to go, but: %v", refused)
				}
			})
		})
	}
}

func TestOneCallerCannotFillTheQueue(t *testing.T) {
	withProvider(t, missiontest.NewStar(after(time.Minute)), func(hog bench) {
		other, spare := hog.asAnother(), hog.Auction(hog.NewOffer())
		for range 9 {
			hog.begin()
		}
		nodetest.Within(t, time.Second, "the slot and two thirds of the queue", func() bool { return hog.state().Queued == 8 })
		stream := hog.Greet(hog.provider)
		stream.Send(question(spare))
		hog.ends(stream, "chat_error", proto.Overloaded)
		if hog.Offer(hog.NewOffer(), time.Second) != nil || stateOf(other.Member, hog.provider) != beacon.Ready {
			t.Error("the hog must get no bid, and the advert must stay")
		}
		start := time.Now()
		if other.completes(other.begin()); time.Since(start) > 3*time.Minute {
			t.Errorf("another caller waited %s for its turn", time.Since(start))
		}
		hog.begin() // It gets a bid as soon as it is under its share.
	})
}

// slotless answers "a b c" at once, and anything else never, without a slot: as a Star does for those who wait on the same answer.
type slotless struct{ mission.ChatService }

func (slotless) Chat(ctx context.Context, request *proto.ChatRequestMessage, _ mission.Turn) (*proto.ChatCompletedMessage, error) {
	if !strings.HasPrefix(request.Messages[0].Content, "a b c") {
		<-ctx.Done()
	}
	return &proto.ChatCompletedMessage{Content: "a b c"}, nil
}

func TestHogsMissionsLeaveRoomForAnothers(t *testing.T) {
	for name, test := range map[string]struct{ missions, size int }{
		"by number": {324, 1}, "by size": {140, 60 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			withProvider(t, slotless{missiontest.NewStar(missiontest.Echo)}, func(hog bench) {
				ask := func(b bench, text string) *nodetest.Stream {
					request := question(b.Auction(b.NewOffer()))
					request.Messages[0].Content = text + strings.Repeat("x", test.size)
					stream := b.Greet(b.provider)
					_, _ = stream.Write(b.Frame(request)) // The provider may refuse it half-way.
					return stream
				}
				hogs := []bench{hog, hog.asAnother()} // One connection carries too few streams.
				for i := range test.missions {
					ask(hogs[i%2], "wait")
				}
				time.Sleep(3 * time.Second)
				if hog.state().Refused["OVERLOADED"] == 0 {
					t.Error("the hog met no limit")
				}
				hog.completes(ask(hog.asAnother(), "a b c"))
			})
		})
	}
}

func TestAFrameThatIsDoneWithHoldsNoMemory(t *testing.T) {
	withProvider(t, missiontest.NewSatellite(missiontest.Identity), func(b bench) {
		for range 2 { // Together these are more than the budget.
			stream := b.Greet(b.provider)
			for range 80 {
				stream.Send(&proto.ToolListRequestMessage{MissionId: strings.Repeat("x", 60<<10)})
				if reply, err := stream.Receive(); reply.GetToolListResp() == nil {
					t.Fatalf("got %v, %v", reply, err)
				}
			}
		}
		if refused := b.state().Refused; len(refused) > 0 {
			t.Errorf("refused: %v", refused)
		}
	})
}
