package gateway

import (
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// Headers are read before a token is checked, so only a few connections at once may have long ones.
	shortHeaderBytes = 16 << 10
	maxLongHeaders   = 32
	// An answer may take any time, but its client must take each writeChunk within writeTimeout.
	writeChunk   = 256 << 10
	writeTimeout = 30 * time.Second
)

var errLongHeaders = errors.New("too many requests have long headers")

// limitedListener gives connections that limit long headers, and drop a client which has stopped reading.
// http.Server's WriteTimeout would cut a long answer short instead.
type limitedListener struct {
	net.Listener
	longHeaders *semaphore.Weighted
}

func (l limitedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &limitedConn{Conn: conn, longHeaders: l.longHeaders}, nil
}

type limitedConn struct {
	net.Conn
	longHeaders *semaphore.Weighted

	mu          sync.Mutex
	headerBytes int
	// active is true from the end of a request's headers to the end of its answer.
	active, holdsLong bool
}

// enter follows http.Server's states.
func (c *limitedConn) enter(state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if state == http.StateActive {
		c.active = true
		return
	}
	if c.holdsLong {
		c.longHeaders.Release(1)
	}
	c.headerBytes, c.active, c.holdsLong = 0, false, false
}

func (c *limitedConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.active || c.holdsLong {
		return n, err
	}
	c.headerBytes += n
	if c.headerBytes > shortHeaderBytes {
		c.holdsLong = c.longHeaders.TryAcquire(1)
		if !c.holdsLong {
			return 0, errLongHeaders
		}
	}
	return n, err
}

func (c *limitedConn) Write(data []byte) (written int, err error) {
	for chunk := range slices.Chunk(data, writeChunk) {
		_ = c.SetWriteDeadline(time.Now().Add(writeTimeout)) // If that fails, so does the write.
		n, err := c.Conn.Write(chunk)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
