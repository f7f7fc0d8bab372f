package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/internal/wake"
)

const (
	firstRestartDelay = 250 * time.Millisecond
	lastRestartDelay  = 30 * time.Second
	// A process that lasted this long was not crashing in a loop, so the delay starts over.
	stableAfter = time.Minute
)

// ServerConfig says how to run llama-server.
type ServerConfig struct {
	// ModelFile is a GGUF file.
	ModelFile string
	// Args are further flags, such as --embeddings. The address and the key are not theirs to set.
	Args []string
	// Log may be nil.
	Log *slog.Logger
}

// Server keeps one llama-server running on loopback, behind a random key.
type Server struct {
	config  ServerConfig
	program string
	key     string
	client  *Client
	changes chan struct{}

	started  chan struct{} // Closed when the first start has ended, with startErr set.
	startErr error

	address atomic.Pointer[string] // It is nil while no process is ready.
}

// NewServer checks that llama-server is on PATH. Nothing starts until [Server.Run].
func NewServer(config ServerConfig) (*Server, error) {
	program, err := exec.LookPath("llama-server")
	if errors.Is(err, exec.ErrNotFound) {
		return nil, errors.New("llama-server was not found; install llama.cpp and put it on PATH, or set Config.EngineURL")
	} else if err != nil {
		return nil, fmt.Errorf("llama-server cannot be run: %w", err)
	}
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	s := &Server{config: config, program: program, key: rand.Text(), changes: make(chan struct{}, 1), started: make(chan struct{})}
	s.client, err = NewClientWithDialer("http://127.0.0.1", s.key, s.dial)
	return s, err
}

// Client returns a client that follows the server across restarts. While it is down, requests fail as [Unavailable].
func (s *Server) Client() *Client { return s.client }

// Changes receives a value, for one reader, after the engine became ready or stopped. Unread values are merged.
func (s *Server) Changes() <-chan struct{} { return s.changes }

// WaitStarted waits until [Server.Run] has first brought the engine up, or has failed to.
func (s *Server) WaitStarted(ctx context.Context) error {
	select {
	case <-s.started:
		return s.startErr
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Run starts the engine and restarts it whenever it exits or hangs. When ctx ends it stops the engine and returns nil.
// An engine that never came up is an error instead, since waiting does not mend a bad model or flag. Call it once.
func (s *Server) Run(ctx context.Context) error {
	everReady := false
	restarts := backoff.Backoff{Min: firstRestartDelay, Max: lastRestartDelay}
	for {
		began := time.Now()
		err := s.runProcess(ctx, func(address string) {
			s.setAddress(&address)
			if !everReady {
				everReady = true
				close(s.started)
			}
		})
		s.setAddress(nil)
		if errors.Is(err, errNoPromptCache) {
			s.config.Args = withoutFlag(s.config.Args, promptCacheFlag)
			continue
		}
		if time.Since(began) > stableAfter {
			restarts.Reset()
		}
		delay := restarts.Next()
		if !everReady && (ctx.Err() != nil || !errors.Is(err, errPortTaken) || delay > time.Second) {
			// This is read first, because a waiter that learns of the failure may end ctx at once.
			stopped := context.Cause(ctx)
			s.startErr = cmp.Or(stopped, err)
			close(s.started)
			if stopped == nil {
				return err
			}
		}
		if ctx.Err() != nil {
			return nil
		}
		s.config.Log.Warn("restarting the engine", "cause", err, "in", delay)
		backoff.Sleep(ctx, delay)
	}
}

func (s *Server) setAddress(address *string) {
	if s.address.Swap(address) == address {
		return
	}
	s.client.Close()
	wake.Signal(s.changes)
}

// dial reaches only a process that is ready: the port of a dead one may now be a stranger's.
func (s *Server) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	address := s.address.Load()
	if address == nil {
		return nil, &Error{Kind: Unavailable, Reason: "the engine is starting", Loading: true}
	}
	return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, *address)
}
