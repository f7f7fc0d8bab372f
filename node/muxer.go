package node

import (
	"net"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
)

const (
	// A stream may have this much unread, which allows 10 MB/s at 100 ms. libp2p would let it be 16 MiB.
	maxStreamWindow = 1 << 20
	// With more than fewConnections, each one's reader gives way after readTurn bytes. On a busy core they would
	// otherwise fill the window of every new stream before any handler has had its turn to refuse one.
	fewConnections = 16
	readTurn       = 32 << 10
)

// muxer is yamux, with less held for streams that no one reads.
type muxer struct {
	yamux       yamux.Transport
	connections atomic.Int32
}

func newMuxer() *muxer {
	m := &muxer{yamux: *yamux.DefaultTransport}
	m.yamux.MaxStreamWindowSize = maxStreamWindow
	return m
}

func (m *muxer) NewConn(conn net.Conn, isServer bool, scope network.PeerScope) (network.MuxedConn, error) {
	m.connections.Add(1)
	return m.yamux.NewConn(&yieldingConn{Conn: conn, muxer: m}, isServer, scope)
}

type yieldingConn struct {
	net.Conn
	muxer  *muxer
	closed sync.Once
	read   int
}

func (c *yieldingConn) Read(buffer []byte) (int, error) {
	if c.read >= readTurn && c.muxer.connections.Load() > fewConnections {
		c.read = 0
		runtime.Gosched()
	}
	n, err := c.Conn.Read(buffer)
	c.read = min(c.read+n, readTurn)
	return n, err
}

func (c *yieldingConn) Close() error {
	c.closed.Do(func() { c.muxer.connections.Add(-1) })
	return c.Conn.Close()
}
