package protocol69

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/internal/backoff"
)

const reopenAfter = time.Minute

var errDisk = refusalError{http.StatusServiceUnavailable, "the queue cannot be read or written: the gateway's disk may be full, and its log says more"}

// Config sets up a Gateway.
type Config struct {
	// Dir holds the queue.
	Dir   string
	Model Model
	// A new queue takes the space in PinFile. If that has none, Choice picks one, which is then pinned there too.
	Choice  fleet.Choice
	PinFile fleet.PinFile
	// Swarm and Local, if set, drain the queue beside the HTTP agents.
	Swarm fleet.Swarm
	Local fleet.EmbedFunc
	// Lease is how long an agent has to ack a claim. The default is a minute.
	Lease time.Duration
	// MaxKeys bounds the queue, done keys included. A key counts once for each batch that holds it.
	MaxKeys int
	Log     *slog.Logger
}

// Gateway serves the four routes under Prefix. Satellites and HTTP agents drain its queue.
type Gateway struct {
	config Config
	queue  atomic.Pointer[queue] // nil while the disk is failing
}

// Open opens the queue. The routes answer at once; work is handed out while Run runs.
func Open(config Config) (*Gateway, error) {
	config.Lease, config.MaxKeys = cmp.Or(config.Lease, time.Minute), cmp.Or(config.MaxKeys, 2_000_000)
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	config.Choice.Want.Model, config.Swarm.Model = config.Model.ID, config.Model.ID
	q, err := openQueue(config)
	if err != nil {
		return nil, err
	}
	g := &Gateway{config: config}
	g.queue.Store(q)
	return g, nil
}

// ServeHTTP serves the routes. It leaves the checks of Host, Origin and token to the server.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set(oursHeader, "1")
	if q := g.queue.Load(); q != nil {
		q.ServeHTTP(w, r)
	} else {
		respond(w, outcome{}, errDisk)
	}
}

// Close releases the queue, once Run has returned and no request is being served.
func (g *Gateway) Close() error {
	if q := g.queue.Load(); q != nil {
		return q.ledger.Close()
	}
	return nil
}

// Run hands out work until ctx ends. A full disk must not take the node's other roles with it,
// so the queue is then closed for a while, and opened again as after a kill.
func (g *Gateway) Run(ctx context.Context) error {
	for {
		q, err := g.queue.Load(), error(nil)
		if q == nil {
			q, err = openQueue(g.config)
		}
		if err == nil {
			g.queue.Store(q)
			err = q.run(ctx)
			if ctx.Err() != nil {
				return nil
			}
			g.queue.Store(nil)
			_ = q.ledger.Close() // It fails as the write did.
		}
		g.config.Log.Error("the protocol69 queue has stopped; is the disk full?", "cause", err, "next_try_in", reopenAfter)
		if !backoff.Sleep(ctx, reopenAfter) {
			return nil
		}
	}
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

func post[Request, Answer any](limit int64, serve func(context.Context, Request) (Answer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		var answer Answer
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, limit)).Decode(&request)
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			err = refuse(http.StatusRequestEntityTooLarge, "the body is over %d KiB", limit>>10)
		} else if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = refuse(http.StatusBadRequest, "%s cannot be a JSON %s", cmp.Or(mistyped.Field, "the body"), mistyped.Value)
		} else if err != nil {
			err = refuse(http.StatusBadRequest, "the body is not valid JSON: %v", err)
		} else {
			answer, err = serve(r.Context(), request)
		}
		respond(w, answer, err)
	}
}

// respond writes the answer or the error. Any error but a refusal is the disk's, and is not shown to the client.
func respond[Answer any](w http.ResponseWriter, answer Answer, err error) {
	if err == nil {
		reply.JSON(w, http.StatusOK, answer)
		return
	}
	refused := errDisk
	errors.As(err, &refused)
	reply.JSON(w, refused.status, outcome{Error: refused.message})
}
