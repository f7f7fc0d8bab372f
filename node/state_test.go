package node

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAWrongClockIsReportedOnlyWhileItIsHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var skew recentSkew
		skew.Store(&ClockSkew{Ahead: time.Hour})
		for _, want := range []bool{true, false} {
			time.Sleep(90 * time.Second)
			if got := skew.recent(); (got != nil) != want {
				t.Errorf("got %v", got)
			}
		}
	})
}
