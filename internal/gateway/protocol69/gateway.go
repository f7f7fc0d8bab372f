package protocol69

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/fleet"
	"github.com/fhsnode/fhsnode/embedsat/ledger"
	"github.com/fhsnode/fhsnode/embedsat/schedule"
	"github.com/fhsnode/fhsnode/embedsat/space"
)

const syncEvery = 10 * time.Second

// Config sets up a Gateway.
type Config struct {
	// Dir holds the queue.
	Dir   string
	Model Model
	// Want and SpaceOf choose the space of a new queue.
	Want    space.Want
	SpaceOf string
	// Swarm and Local, if set, drain the queue beside the HTTP agents.
	Swarm *fleet.Swarm
	Local fleet.Local
	// Lease is how long an agent has to ack a claim. The default is a minute.
	Lease time.Duration
	// MaxKeys bounds the queue, done keys included. A key counts once for each batch that holds it.
	MaxKeys int
	Log     *slog.Logger
}

// Gateway serves the four routes under Prefix. Satellites and HTTP agents drain its queue.
type Gateway struct {
	config    Config
	ledger    *ledger.Ledger
	scheduler *schedule.Scheduler
	routes    *http.ServeMux
	desk      *desk
}

// Open opens the queue. The routes answer at once; work is handed out while Run runs.
func Open(config Config) (*Gateway, error) {
	config.Lease, config.MaxKeys = cmp.Or(config.Lease, time.Minute), cmp.Or(config.MaxKeys, 2_000_000)
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	config.Want.Model = config.Model.ID
	if err := os.MkdirAll(filepath.Dir(config.Dir), 0o700); err != nil {
		return nil, err
	}
	queue, err := ledger.Open(config.Dir)
	if err != nil {
		return nil, err
	}
	if pinned := queue.Space(); pinned != nil {
		if err := config.Want.Check(pinned.Settings); err != nil {
			return nil, errors.Join(fmt.Errorf("the queue in %s is of another space (%w): change the flags, or delete that folder", config.Dir, err), queue.Close())
		}
	}
	queue.WantAll()
	g := &Gateway{config: config, ledger: queue, routes: http.NewServeMux()}
	g.scheduler = schedule.New(schedule.Config{
		Ledger: queue, Choice: schedule.Choice{Want: config.Want, SpaceOf: config.SpaceOf}, Settle: fleet.Settle,
		Trusted: fleet.LocalID, Log: config.Log,
	})
	if config.Local != nil {
		g.scheduler.Join(config.Local)
	}
	g.desk = newDesk(config, g.scheduler)
	g.routes.Handle("POST "+offerPath, post(maxBodyBytes, g.offer))
	g.routes.Handle("POST "+claimPath, post(maxClaimBytes, g.desk.claim))
	g.routes.Handle("POST "+ackPath, post(maxAckBytes, g.desk.ack))
	g.routes.HandleFunc("GET "+resultPath, func(w http.ResponseWriter, r *http.Request) {
		page, err := g.result(r.URL.Query())
		respond(w, page, err)
	})
	return g, nil
}

// ServeHTTP serves the routes. It leaves the checks of Host, Origin and token to the server.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set(oursHeader, "1")
	g.routes.ServeHTTP(w, r)
}

// Close releases the queue, once Run has returned and no request is being served.
func (g *Gateway) Close() error { return g.ledger.Close() }

// Run hands out work until ctx ends.
func (g *Gateway) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	if swarm := g.config.Swarm; swarm != nil {
		helpers.Go(func() { swarm.Follow(ctx, g.scheduler) })
	}
	helpers.Go(func() { g.tend(ctx) })
	err := g.scheduler.Run(ctx)
	cancel()
	helpers.Wait()
	return err
}

func (g *Gateway) tend(ctx context.Context) {
	var reported string
	for ticks := time.Tick(syncEvery); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-ticks:
			_ = g.ledger.Sync() // A failed write stops the scheduler, which reports it.
			g.desk.sweep(now)
			if problem := g.problem(); problem != reported {
				if reported = problem; problem != "" {
					g.config.Log.Warn("the protocol69 queue is waiting", "reason", problem)
				}
			}
		}
	}
}

func (g *Gateway) problem() string {
	if err := g.scheduler.Obstacle(); err != nil {
		return err.Error()
	}
	return ""
}

// refusalError is a failed request with its HTTP status.
type refusalError struct {
	status  int
	message string
}

func (r refusalError) Error() string { return r.message }

func refuse(status int, format string, args ...any) error {
	return refusalError{status, fmt.Sprintf(format, args...)}
}

func post[Request, Reply any](limit int64, serve func(context.Context, Request) (Reply, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		var reply Reply
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, limit)).Decode(&request)
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			err = refuse(http.StatusRequestEntityTooLarge, "the body is over %d KiB", limit>>10)
		} else if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = refuse(http.StatusBadRequest, "%s cannot be a JSON %s", cmp.Or(mistyped.Field, "the body"), mistyped.Value)
		} else if err != nil {
			err = refuse(http.StatusBadRequest, "the body is not valid JSON: %v", err)
		} else {
			reply, err = serve(r.Context(), request)
		}
		respond(w, reply, err)
	}
}

func respond[Reply any](w http.ResponseWriter, reply Reply, err error) {
	w.Header().Set("Content-Type", "application/json")
	// A write fails only when the client has gone.
	if err == nil {
		_ = json.NewEncoder(w).Encode(reply)
		return
	}
	refused, ok := errors.AsType[refusalError](err)
	if !ok {
		refused = refusalError{http.StatusInternalServerError, "the queue cannot be read or written"}
	}
	w.WriteHeader(refused.status)
	_ = json.NewEncoder(w).Encode(outcome{Error: refused.message})
}
