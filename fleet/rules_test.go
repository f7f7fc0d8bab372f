package fleet

import (
	"context"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/ledger"
)

func TestRequestsThatHaveGivenUpDoNotPileUpInAnOutage(t *testing.T) {
	queue := &requests{waiting: map[*request]bool{}, needed: map[ledger.ID]slot{}}
	r, now := newPool(Config{}, queue, &space.Space{}).rules, time.Unix(0, 0)
	var previous *request
	for range 100 {
		next := &request{items: []wire.Item{{Text: "a"}}, wake: func(error) {}}
		queue.add(next)
		if previous != nil {
			queue.end(previous, context.Canceled)
		}
		previous, now = next, now.Add(time.Second)
		if status := r.plan(now); status.Stall == nil || len(r.backlog) != 1 {
			t.Fatalf("%d batches wait, and the status is %+v", len(r.backlog), status)
		}
	}
}
