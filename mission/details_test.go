package mission_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

// thinkingStar reasons, says how many bytes of image it was sent, and starts a tool call.
type thinkingStar struct{ *missiontest.Star }

func (thinkingStar) Chat(_ context.Context, request *proto.ChatRequestMessage, turn mission.Turn) (*proto.ChatCompletedMessage, error) {
	detailed, _ := turn.(mission.DetailedTurn)
	detailed.Details(&proto.DeltaDetails{Reasoning: "Let me "})
	detailed.Details(&proto.DeltaDetails{Reasoning: "see."})
	size := 0
	for _, image := range request.Messages[0].GetDetails().GetImages() {
		size += len(image.Data)
	}
	turn.Delta(fmt.Sprint(size))
	detailed.Details(&proto.DeltaDetails{ToolCalls: []*proto.ToolCallDelta{{Id: "a", Name: "f", Arguments: `{"x"`}}})
	detailed.Details(&proto.DeltaDetails{ToolCalls: []*proto.ToolCallDelta{{Arguments: `:1}`}}})
	return &proto.ChatCompletedMessage{Content: fmt.Sprint(size)}, nil
}

func addThinkingStar(swarm *nodetest.Swarm, capabilities ...string) *nodetest.Member {
	star := thinkingStar{missiontest.NewStar(nil)}
	star.Change(func(status *mission.Status) {
		for _, id := range capabilities {
			status.Capabilities = append(status.Capabilities, &proto.CapabilityDescriptor{Id: id})
		}
		status.Models[0].Capabilities = []proto.ModelCapability{proto.ModelCapability_MODEL_CAPABILITY_VISION}
	})
	return swarm.Add(node.Config{Service: star})
}

func TestDetailsGoOnlyToACallerThatAsksForThem(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		caller := addCaller(t, swarm, addThinkingStar(swarm)).Caller()
		question := missiontest.Question("hi")
		if result, err := caller.Chat(t.Context(), mission.Want{}, question, nil); err != nil || result.Details != nil {
			t.Fatalf("unasked: %v, %v", result, err)
		}
		question.Options = &proto.ChatOptions{Details: true}
		var streamed proto.DetailsBuffer
		result, err := caller.ChatPieces(t.Context(), mission.Want{}, question, func(piece mission.Piece) error {
			streamed.Add(piece.Details)
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		for _, details := range []*proto.DeltaDetails{result.Details, streamed.Take()} {
			calls := details.GetToolCalls()
			if details.GetReasoning() != "Let me see." || len(calls) != 1 || calls[0].Name != "f" || calls[0].Arguments != `{"x":1}` {
				t.Errorf("got %v", details)
			}
		}
	})
}

func TestALargeImageGoesOnlyToAStarThatCanReadIt(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		plain, seeing := addThinkingStar(swarm), addThinkingStar(swarm, proto.CapabilityChatOptions, proto.CapabilityChatImages)
		caller := addCaller(t, swarm, plain, seeing).Caller()
		question := missiontest.Question("what is this?")
		question.Messages[0].Details = &proto.MessageDetails{Images: []*proto.Image{{MediaType: "image/png", Data: make([]byte, 20e6)}}}
		result, err := caller.Chat(t.Context(), mission.Want{Prefer: plain.DID()}, question, nil)
		if err != nil || result.Content != "20000000" || result.Provider != seeing.DID() {
			t.Fatalf("got %v, %v", result, err)
		}
		_, err = caller.Chat(t.Context(), mission.Want{Providers: []proto.DID{plain.DID()}}, question, nil)
		if proto.CodeOf(err) != proto.UnsupportedCapability {
			t.Errorf("a Star that reads no images: %v", err)
		}
	})
}

// weighingStar gives the log-probabilities of 20 rivals for each of its tokens, with a pause after each.
type weighingStar struct {
	*missiontest.Star
	tokens int
	pause  time.Duration
}

func (s weighingStar) Chat(_ context.Context, _ *proto.ChatRequestMessage, turn mission.Turn) (*proto.ChatCompletedMessage, error) {
	detailed, _ := turn.(mission.DetailedTurn)
	rivals := slices.Repeat([]*proto.TokenLogprob{{Token: []byte(" rival"), Logprob: -1}}, 20)
	for range s.tokens {
		detailed.Details(&proto.DeltaDetails{Logprobs: []*proto.TokenLogprob{{Token: []byte(" word"), Logprob: -1, Top: rivals}}})
		turn.Delta(" word")
		time.Sleep(s.pause)
	}
	return &proto.ChatCompletedMessage{Content: strings.Repeat(" word", s.tokens)}, nil
}

func TestLogProbabilitiesDoNotShortenTheLongestAnswer(t *testing.T) {
	const tokens = 12_000 // Their log-probabilities take more than 4 MiB.
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		star := swarm.Add(node.Config{Service: weighingStar{missiontest.NewStar(nil), tokens, time.Millisecond}})
		question := missiontest.Question("hi")
		question.Options = &proto.ChatOptions{Details: true}
		result, err := addCaller(t, swarm, star).Caller().Chat(t.Context(), mission.Want{}, question, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := len(result.Details.GetLogprobs()); got != tokens || result.Content != strings.Repeat(" word", tokens) {
			t.Errorf("got %d log-probabilities and %d bytes of text", got, len(result.Content))
		}
	})
}

func TestDetailsDoNotPileUpForACallerThatDoesNotRead(t *testing.T) {
	withProvider(t, weighingStar{missiontest.NewStar(nil), 20_000, 100 * time.Microsecond}, func(b bench) {
		request := question(b.Auction(b.NewOffer()))
		request.Options = &proto.ChatOptions{Details: true}
		stream := b.Greet(b.provider)
		stream.Send(request)
		time.Sleep(5 * time.Second)
		frames := stream.Rest()
		if failure := frames[len(frames)-1].GetChatError().GetError(); !strings.Contains(failure, "has passed the 4 MiB") {
			b.Errorf("the mission was not ended at the bound: %q", failure)
		}
	})
}
