package mission_test

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"time"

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
		"a larger one": {proto.MaxReadFrame, 7 << 20},
		"stalled ones": slices.Repeat([]int{1 << 20}, 40),
	} {
		t.Run(name, func(t *testing.T) {
			withProvider(t, missiontest.NewStar(missiontest.Echo), func(b bench) {
				for _, size := range sizes {
					b.announce(size)
				}
				request := question(b.Auction(b.NewOffer()))
				request.Messages[0].Content = strings.Repeat("x", 600<<10)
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

func TestAPreferredProviderHasLongerToBid(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		near, far := addStar(swarm, missiontest.Echo), addStar(swarm, missiontest.Echo)
		caller := addCaller(t, swarm, near, far)
		time.Sleep(2 * time.Second)
		far.Link.Cut()
		time.AfterFunc(50*time.Millisecond, far.Link.Mend)
		if provider := mustAsk(t, caller, mission.Want{Prefer: far.DID()}); provider != far.DID() {
			t.Error("its late bid lost")
		}

		time.Sleep(2 * time.Second)
		far.Link.Cut()
		start := time.Now()
		if provider := mustAsk(t, caller, mission.Want{Prefer: near.DID()}); provider != near.DID() || time.Since(start) >= 30*time.Millisecond {
			t.Errorf("the auction went on after its bid: %s", time.Since(start))
		}
	})
}
