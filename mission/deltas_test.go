package mission_test

import (
	"context"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

func TestOnlyAFastEnginesTokensShareFrames(t *testing.T) {
	const tokens, transit = 96, 5 * time.Millisecond
	for _, test := range []struct {
		pace, longestWait time.Duration
		frames            int
	}{
		{pace: 17 * time.Millisecond, frames: tokens},
		{pace: 13 * time.Millisecond, frames: 26, longestWait: 50 * time.Millisecond},
		{pace: 7 * time.Millisecond, frames: 15, longestWait: 50 * time.Millisecond},
	} {
		nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
			said := make(chan time.Time, tokens)
			caller := addCaller(t, swarm, addStar(swarm, func(_ context.Context, _ *proto.ChatRequestMessage, say func(string)) error {
				for range tokens {
					said <- time.Now()
					say(".")
					time.Sleep(test.pace)
				}
				time.Sleep(time.Minute) // What waits must not wait for the end.
				return nil
			}))
			frames, allowed := 0, transit
			result, err := caller.Caller().Chat(t.Context(), mission.Want{}, missiontest.Question("hi"), func(_ proto.DID, text string) error {
				for range text {
					if waited := time.Since(<-said); waited > allowed {
						t.Errorf("at a token every %s, one of frame %d took %s", test.pace, frames, waited)
					}
				}
				frames, allowed = frames+1, test.longestWait+transit
				return nil
			})
			if err != nil || len(result.Content) != tokens || frames != test.frames {
				t.Errorf("at a token every %s: %d frames, want %d; %v", test.pace, frames, test.frames, err)
			}
		})
	}
}
