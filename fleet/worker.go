package fleet

import (
	"context"
	"errors"
	"strings"
	"unicode"

	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// LocalID is the ID of the engine in this process. Its vectors need no spot checks.
const LocalID = "local"

// Errors of a Worker that are no fault of the items.
var (
	// ErrBusy means that the worker should be asked again shortly.
	ErrBusy = errors.New("it is busy")
	// ErrAway means that the worker should not be asked again until the next Join.
	ErrAway = errors.New("it has stopped asking for work")
)

// Worker computes vectors: a Satellite, an HTTP agent, or an engine in this process.
type Worker struct {
	// ID names the worker for good, also in a ledger. It must be safe to print.
	ID string
	// Embed passes results to deliver, at once or in parts, and returns when it has no more.
	// Several calls run at a time. Probes have keys that start with ProbePrefix, and keys may repeat.
	Embed func(ctx context.Context, items []wire.Item, deliver Deliver) error
}

// Deliver takes the results of items[first:first+len(reply.Results)]. When it returns, the queue has flushed them.
type Deliver func(first int, reply wire.Reply)

// EmbedFunc answers a whole call at once, as the Embed method of an embedsat.Satellite does.
type EmbedFunc func(context.Context, []wire.Item) (wire.Reply, error)

// NewWorker returns a worker that calls embed.
func NewWorker(id string, embed EmbedFunc) Worker {
	return Worker{ID: id, Embed: func(ctx context.Context, items []wire.Item, deliver Deliver) error {
		reply, err := embed(ctx, items)
		if err == nil {
			deliver(0, reply)
		}
		return err
	}}
}

// Printable makes a peer's words safe for a terminal, and short.
func Printable(text string) string {
	const limit = 600
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text[:min(len(text), limit)])
}
