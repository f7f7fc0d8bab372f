// Package cachecontrol lets an operator's commands reach the cache of a running
// node, which holds the lock on the store, through a socket that only its user can open.
package cachecontrol

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// maxSocketPath is what macOS allows; other systems allow a little more.
	maxSocketPath  = 103
	maxRequestSize = 4 << 10
	requestTimeout = 10 * time.Second
)

// Command is what to do.
type Command string

// The commands.
const (
	Admit  Command = "admit"
	Revoke Command = "revoke"
	Forget Command = "forget"
	Stats  Command = "stats"
	Check  Command = "check"
)

type request struct {
	Command  Command
	Argument string
}

// Reply has the field of its command set.
type Reply struct {
	Stats  cachegossip.Stats  `json:",omitzero"`
	Report cachegossip.Report `json:",omitzero"`
	// Held tells whether the node had the entry that it was to forget.
	Held  bool   `json:",omitempty"`
	Error string `json:",omitempty"`
}

func socketPath(dir string) string { return filepath.Join(dir, "control", "socket") }

// Serve answers commands for the cache in dir until stop is called. The caller holds the lock on that folder.
// The socket lies in a new private folder, so that it is never open to others, whatever the umask.
func Serve(dir string, cache *cachegossip.Cache) (stop func(), err error) {
	path := socketPath(dir)
	folder, short := filepath.Dir(path), ""
	removeFolders := func() { _, _ = os.RemoveAll(folder), os.RemoveAll(short) }
	err = errors.Join(os.RemoveAll(folder), os.Mkdir(folder, 0o700))
	if err == nil && len(path) > maxSocketPath {
		short = filepath.Join(os.TempDir(), "fhsnode"+rand.Text()[:12])
		path = filepath.Join(short, "socket")
		err = errors.Join(os.Mkdir(short, 0o700), os.Symlink(path, socketPath(dir)))
	}
	var listener net.Listener
	if err == nil {
		listener, err = net.Listen("unix", path)
	}
	if err != nil {
		removeFolders()
		return nil, fmt.Errorf("opening the socket for cache commands: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for ctx.Err() == nil {
			if conn, err := listener.Accept(); err == nil {
				serving.Go(func() { answer(ctx, conn, cache) })
			} else {
				backoff.Sleep(ctx, 100*time.Millisecond) // File descriptors have run out, which passes.
			}
		}
	})
	stop = func() {
		cancel()
		listener.Close()
		serving.Wait()
		removeFolders()
	}
	if err := os.Chmod(path, 0o600); err != nil {
		stop()
		return nil, fmt.Errorf("opening the socket for cache commands: %w", err)
	}
	return stop, nil
}

func answer(ctx context.Context, conn net.Conn, cache *cachegossip.Cache) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	var asked request
	if json.NewDecoder(io.LimitReader(conn, maxRequestSize)).Decode(&asked) != nil {
		return
	}
	reply, err := execute(cache, asked)
	if err != nil {
		reply.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(reply) // It fails only when the client has gone.
}

func execute(cache *cachegossip.Cache, asked request) (reply Reply, err error) {
	switch asked.Command {
	case Admit:
		err = cache.Admit(proto.DID(asked.Argument))
	case Revoke:
		err = cache.Revoke(proto.DID(asked.Argument))
	case Forget:
		reply.Held, err = cache.Forget(asked.Argument)
	case Stats:
		reply.Stats = cache.Stats()
	case Check:
		reply.Report = cache.Check()
	default:
		err = fmt.Errorf("the running node does not know the command %q; restart it with this build", asked.Command)
	}
	return reply, err
}
