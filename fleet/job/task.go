package job

import (
	"context"
	"log/slog"

	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/ledger"
)

// Task is what a Source must do: give every key that the ledger needs a checked vector or a failure,
// in the ledger's space, or else in the one that Choice picks.
type Task struct {
	Ledger   *ledger.Ledger
	Choice   fleet.Choice
	Patience fleet.Patience
	// ModelSource is the path or hub repo of the model that made the output, if that is recorded.
	ModelSource string
	Log         *slog.Logger
}

// Source does a Task. It is not called when the output and the journal hold every key already.
type Source func(context.Context, Task) error

// OverSwarm does the task on every eligible Satellite of a swarm, also on those that join midway.
func (t Task) OverSwarm(ctx context.Context, swarm fleet.Swarm) error {
	swarm.Model = t.Choice.Want.Model
	if pinned := t.Ledger.Space(); pinned != nil {
		swarm.Model = pinned.Model
	}
	pool := fleet.NewPool(fleet.Config{Ledger: t.Ledger, Choice: t.Choice, Settle: fleet.Settle, Log: t.Log})
	return swarm.Follow(pool, func() error { return pool.Finish(ctx, t.Patience) })
}

// Locally does the task in this process.
func (t Task) Locally(ctx context.Context, embed fleet.EmbedFunc) error {
	t.Choice.SpaceOf = fleet.LocalID
	pool := fleet.NewPool(fleet.Config{Ledger: t.Ledger, Choice: t.Choice, Log: t.Log})
	pool.Join(fleet.NewWorker(fleet.LocalID, embed))
	return pool.Finish(ctx, t.Patience)
}
