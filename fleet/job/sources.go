package job

import (
	"context"
	"sync"

	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/schedule"
)

// OverSwarm does the task on every eligible Satellite of a swarm, also on those that join midway.
func (t Task) OverSwarm(ctx context.Context, swarm fleet.Swarm) error {
	scheduler := schedule.New(schedule.Config{Ledger: t.Ledger, Choice: t.Choice, Settle: fleet.Settle, Log: t.Log})
	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	following.Go(func() { swarm.Follow(ctx, scheduler) })
	defer following.Wait()
	defer cancel()
	return scheduler.Finish(ctx, t.Patience)
}

// Locally does the task in this process.
func (t Task) Locally(ctx context.Context, embed fleet.Local) error {
	t.Choice.SpaceOf = fleet.LocalID
	scheduler := schedule.New(schedule.Config{Ledger: t.Ledger, Choice: t.Choice, Trusted: fleet.LocalID, Log: t.Log})
	scheduler.Join(embed)
	return scheduler.Finish(ctx, t.Patience)
}
