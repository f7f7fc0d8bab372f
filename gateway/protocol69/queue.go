package protocol69

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/ledger"
	"github.com/fhsnode/fhsnode/fleet/schedule"
)

const syncEvery = 10 * time.Second

// queue is a Gateway's ledger with all that serves it. It lasts until the disk fails.
type queue struct {
	config    Config
	ledger    *ledger.Ledger
	scheduler *schedule.Scheduler
	routes    *http.ServeMux
	desk      *desk
}

func openQueue(config Config) (*queue, error) {
	if err := os.MkdirAll(filepath.Dir(config.Dir), 0o700); err != nil {
		return nil, err
	}
	stored, err := ledger.Open(config.Dir)
	if err != nil {
		return nil, err
	}
	if pinned := stored.Space(); pinned != nil {
		if err := config.Want.Check(pinned.Settings); err != nil {
			return nil, errors.Join(fmt.Errorf("the queue in %s is of another space (%w): change the flags, or delete that folder", config.Dir, err), stored.Close())
		}
	}
	stored.ReportRepairs(config.Log)
	stored.WantAll()
	q := &queue{config: config, ledger: stored, routes: http.NewServeMux()}
	q.scheduler = schedule.New(schedule.Config{
		Ledger: stored, Choice: schedule.Choice{Want: config.Want, SpaceOf: config.SpaceOf}, Settle: fleet.Settle,
		Trusted: fleet.LocalID, Log: config.Log,
	})
	if config.Local != nil {
		q.scheduler.Join(config.Local)
	}
	q.desk = newDesk(config, q.scheduler)
	q.routes.Handle("POST "+offerPath, post(maxBodyBytes, q.offer))
	q.routes.Handle("POST "+claimPath, post(maxClaimBytes, q.desk.claim))
	q.routes.Handle("POST "+ackPath, post(maxAckBytes, q.ack))
	q.routes.HandleFunc("GET "+resultPath, func(w http.ResponseWriter, r *http.Request) {
		page, err := q.result(r.URL.Query())
		respond(w, page, err)
	})
	return q, nil
}

// ack accepts only what is on disk.
func (q *queue) ack(ctx context.Context, a ack) (outcome, error) {
	reply, err := q.desk.ack(ctx, a)
	if err == nil {
		err = q.ledger.Flush()
	}
	return reply, err
}

// run hands out work until ctx ends or the ledger fails.
func (q *queue) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	if swarm := q.config.Swarm; swarm != nil {
		helpers.Go(func() { swarm.Follow(ctx, q.scheduler) })
	}
	helpers.Go(func() { q.tend(ctx) })
	err := q.scheduler.Run(ctx)
	cancel()
	helpers.Wait()
	return err
}

func (q *queue) tend(ctx context.Context) {
	var reported string
	for ticks := time.Tick(syncEvery); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-ticks:
			if q.ledger.Sync() != nil {
				q.scheduler.Wake() // It stops, and reports the error.
			}
			q.desk.sweep(now)
			if problem := q.problem(); problem != reported {
				if reported = problem; problem != "" {
					q.config.Log.Warn("the protocol69 queue is waiting", "reason", problem)
				}
			}
		}
	}
}

func (q *queue) problem() string {
	if err := q.scheduler.Obstacle(); err != nil {
		return err.Error()
	}
	return ""
}
