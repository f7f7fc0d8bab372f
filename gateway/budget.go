package gateway

import (
	"context"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

const (
	// A body up to freeBodyBytes is not counted, so that larger ones never hold up an ordinary request.
	freeBodyBytes = 32 << 10
	// A body up to mediumBodyBytes counts until it is closed. The queue that its request then waits in has its own bound.
	mediumBodyBytes = 1 << 20
	mediumBudget    = 32 << 20
	// A larger one counts until it is answered, since its request takes about three times its size until then.
	largeBudget = 2 * maxBodyBytes
)

// newBudget keeps a body unread, and so out of memory, until there is room for it. Bodies wait in turn.
func newBudget(next http.Handler) http.Handler {
	medium, large := semaphore.NewWeighted(mediumBudget), semaphore.NewWeighted(largeBudget)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := &countedBody{ReadCloser: r.Body, ctx: r.Context(), w: w, budget: large}
		defer body.keep(0)
		if r.ContentLength > freeBodyBytes {
			if r.ContentLength <= mediumBodyBytes {
				body.budget = medium
			}
			if err := body.reserve(r.ContentLength); err != nil {
				reply.Fail(w, reply.Explain(err))
				return
			}
		}
		counted := *r // The server goes by the original's body when it ends the request.
		counted.Body = body
		next.ServeHTTP(w, &counted)
	})
}

type countedBody struct {
	io.ReadCloser
	ctx        context.Context
	w          http.ResponseWriter
	budget     *semaphore.Weighted
	read, held int64
	ended      bool
}

// Read takes room for the largest body at once if this one did not say its size: several that
// each held a part could finish none.
func (b *countedBody) Read(p []byte) (int, error) {
	if b.read > freeBodyBytes && b.held == 0 && !b.ended {
		if err := b.reserve(maxBodyBytes); err != nil {
			return 0, reply.Explain(err)
		}
	}
	n, err := b.ReadCloser.Read(p)
	b.read, b.ended = b.read+int64(n), err != nil
	return n, err
}

func (b *countedBody) reserve(size int64) error {
	if err := b.budget.Acquire(b.ctx, size); err != nil {
		return err
	}
	b.held = size
	// The wait must not count against the time that the client has to send its body.
	_ = http.NewResponseController(b.w).SetReadDeadline(time.Now().Add(requestTimeout)) // Not every writer has deadlines.
	return nil
}

// Close leaves the original open, for the server to close.
func (b *countedBody) Close() error {
	if b.read > mediumBodyBytes {
		b.keep(b.read)
	} else {
		b.keep(0)
	}
	return nil
}

// keep gives back all the room beyond size.
func (b *countedBody) keep(size int64) {
	surplus := max(0, b.held-size)
	b.budget.Release(surplus)
	b.held -= surplus
}
