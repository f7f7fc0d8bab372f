// Package task ties a node's goroutines to its life.
package task

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/fhsnode/fhsnode/internal/backoff"
)

// Group runs goroutines that may be asked for at any time, even while the node closes.
type Group struct {
	// Life ends when the node closes.
	Life context.Context

	mu      sync.Mutex
	running sync.WaitGroup
}

// Go starts a task, unless Life has ended.
func (g *Group) Go(task func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.Life.Err() == nil {
		g.running.Go(task)
	}
}

// Wait waits for every task. Life must have ended.
func (g *Group) Wait() {
	g.mu.Lock()   // A call of Go that found Life running has then returned, and a later one starts nothing.
	g.mu.Unlock() //nolint:staticcheck // The empty section is the point.
	g.running.Wait()
}

// WhileOpen runs a task that ends with ctx or the connection, and returns at that time.
func (g *Group) WhileOpen(ctx context.Context, conn network.Conn, task func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	g.Go(func() { task(ctx) })
	for open := true; open; {
		open = backoff.Sleep(ctx, time.Second) && !conn.IsClosed()
	}
}

// Jitter spreads a regular pause by a half each way, so that nodes that started together do not act together.
func Jitter(pause time.Duration) time.Duration { return pause/2 + rand.N(pause) }
