package protocol69

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/ledger"
	"github.com/fhsnode/fhsnode/internal/backoff"
)

const syncEvery = 10 * time.Second

// queue is a Gateway's ledger with all that serves it. It lasts until the disk fails.
type queue struct {
	http.ServeMux
	config Config
	ledger *ledger.Ledger
	pool   *fleet.Pool
	leases *leaseTable
	status atomic.Pointer[fleet.Status]
}

func openQueue(config Config) (*queue, error) {
	if err := os.MkdirAll(filepath.Dir(config.Dir), 0o700); err != nil {
		return nil, err
	}
	stored, err := ledger.Open(config.Dir, config.Log)
	if err != nil {
		return nil, err
	}
	if pinned := stored.Space(); pinned != nil {
		if err := config.Choice.Want.Check(pinned.Settings); err != nil {
			return nil, errors.Join(fmt.Errorf("the queue in %s is of another space (%w): change the settings, or delete that folder", config.Dir, err), stored.Close())
		}
	}
	stored.WantAll()
	pool := fleet.NewPool(fleet.Config{Ledger: stored, Choice: config.Choice, PinFile: config.PinFile, Settle: fleet.Settle, Log: config.Log})
	if config.Local != nil {
		pool.Join(fleet.NewWorker(fleet.LocalID, config.Local))
	}
	q := &queue{config: config, ledger: stored, pool: pool, leases: newLeaseTable(config, pool)}
	q.Handle("POST "+offerPath, post(maxBodyBytes, q.offer))
	q.Handle("POST "+claimPath, post(maxClaimBytes, q.leases.claim))
	q.Handle("POST "+ackPath, post(maxAckBytes, func(_ context.Context, a ack) (outcome, error) {
		// Only what is on disk is accepted.
		return outcome{OK: true, Status: statusOK}, errors.Join(q.leases.ack(a), stored.Flush())
	}))
	q.HandleFunc("GET "+resultPath, func(w http.ResponseWriter, r *http.Request) {
		page, err := q.result(r.URL.Query())
		respond(w, page, err)
	})
	return q, nil
}

// run hands out work until ctx ends or the ledger fails.
func (q *queue) run(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return q.maintain(ctx) })
	tasks.Go(func() error {
		return q.config.Swarm.Follow(q.pool, func() error {
			return q.pool.Run(ctx, func(status fleet.Status) error { q.status.Store(&status); return nil })
		})
	})
	return tasks.Wait()
}

// maintain syncs the journal, forgets silent agents, and logs why the queue waits.
func (q *queue) maintain(ctx context.Context) error {
	for reported := ""; backoff.Sleep(ctx, syncEvery); {
		if err := q.ledger.Sync(); err != nil {
			return err
		}
		q.leases.sweep(time.Now())
		problem := q.problem()
		if problem != reported && problem != "" {
			q.config.Log.Warn("the protocol69 queue is waiting", "reason", problem)
		}
		reported = problem
	}
	return nil
}

func (q *queue) problem() string {
	if status := q.status.Load(); status != nil && status.Stall != nil {
		return status.Stall.Error()
	}
	return ""
}
