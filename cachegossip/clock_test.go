package cachegossip

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// Each simulation starts at the same moment, so a second one is a machine whose clock has gone back.
func TestEntriesOutlastAClockThatIsBehindAtTheStart(t *testing.T) {
	dir, soon, distant := t.TempDir(), chat("soon"), chat("distant")
	synctest.Test(t, func(t *testing.T) {
		c := openCache(t, Config{Dir: dir})
		time.Sleep(clockGrace / 2)
		put(t, c, soon, "A")
		time.Sleep(24 * time.Hour)
		put(t, c, distant, "B")
	})
	synctest.Test(t, func(t *testing.T) {
		c := openCache(t, Config{Dir: dir})
		wantText(t, c, soon, "")
		ctx, stop := context.WithTimeout(t.Context(), 2*clockGrace)
		defer stop()
		must(t, c.Run(ctx, Network{}))
		wantText(t, c, soon, "A")
		wantText(t, c, distant, "")
		put(t, c, distant, "C")
		wantText(t, c, distant, "C")
	})
}
