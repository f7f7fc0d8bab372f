package node

import (
	"strconv"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

func TestALongFloodKeepsToTheAllowanceAndLeavesRoomForOthers(t *testing.T) {
	const seconds, ticksPerSecond, floodPerTick = 120, 100, 60
	for _, flooders := range []int{1, 4, 60} {
		a, now := newAllowance(), time.Unix(1_800_000_000, 0)
		bring := func(sender peer.ID) int {
			if !a.admits(sender, now) {
				return 0
			}
			a.charge(sender, now)
			return 1
		}
		flood, honest := 0, 0
		for tick := range seconds * ticksPerSecond {
			now = now.Add(time.Second / ticksPerSecond)
			for i := range floodPerTick {
				flood += bring(peer.ID(strconv.Itoa(i % flooders)))
			}
			if tick%5 == 0 {
				honest += bring("honest")
			}
		}
		const sustained = seconds * newGossipPerSecond
		if total := flood + honest; total < sustained || total > sustained+newGossipBurst || honest != seconds*ticksPerSecond/5 {
			t.Errorf("%d flooders brought %d messages, and the honest sender %d", flooders, flood, honest)
		}
	}
}
