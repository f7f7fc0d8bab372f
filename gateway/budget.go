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
	// The start of each body is not counted, so that large requests never hold up an ordinary one.
	freeBodyBytes = 32 << 10
	// bodyBudget is for the rest of all bodies together. A body counts until it is closed:
	// what a request keeps while it waits for a provider is bounded by the queue that it waits in.
	bodyBudget     = 2 * maxBodyBytes
	budgetPatience = 30 * time.Second
)

// newBudget keeps a body unread, and so out of memory, until there is room for it.
func newBudget(next http.Handler) http.Handler {
	budget := semaphore.NewWeighted(bodyBudget)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := &countedBody{ReadCloser: r.Body, ctx: r.Context(), budget: budget}
		defer body.release()
		if failure := body.reserve(r.ContentLength); failure != nil {
			reply.Fail(w, failure)
			return
		}
		counted := *r // The server goes by the original's body when it ends the request.
		counted.Body = body
		next.ServeHTTP(w, &counted)
	})
}

// countedBody takes room as it is read, for a body that does not say its size.
type countedBody struct {
	io.ReadCloser
	ctx        context.Context
	budget     *semaphore.Weighted
	read, held int64
}

func (b *countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.read += int64(n)
	if failure := b.reserve(b.read); failure != nil {
		return 0, failure
	}
	return n, err
}

func (b *countedBody) Close() error {
	b.release()
	return nil // The server closes the original.
}

func (b *countedBody) release() {
	b.budget.Release(b.held)
	b.held = 0
}

func (b *countedBody) reserve(size int64) *reply.Error {
	more := size - freeBodyBytes - b.held
	if more <= 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(b.ctx, budgetPatience)
	defer cancel()
	if b.budget.Acquire(ctx, more) != nil {
		return &reply.Error{Status: http.StatusServiceUnavailable, Code: "overloaded", Message: "this node has too many large requests under way: try again, or send fewer at once"}
	}
	b.held += more
	return nil
}
