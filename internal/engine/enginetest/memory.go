package enginetest

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"sync"
	"testing"

	"github.com/fhsnode/fhsnode/internal/engine"
)

// Client serves the engine over in-memory connections until the test ends, so that it works in simulated time.
func (e *Engine) Client(t testing.TB) *engine.Client {
	listener := &pipeListener{accepted: make(chan net.Conn), closed: make(chan struct{})}
	server := &http.Server{Handler: e}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // It ends with Close.
	client, err := engine.NewClientWithDialer("http://"+cmp.Or(e.config.Load().Host, "127.0.0.1"), e.config.Load().Key, listener.dial)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		client.Close()
		server.Close()
		serving.Wait()
	})
	return client
}

type pipeListener struct {
	accepted chan net.Conn
	closed   chan struct{}
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.accepted <- server:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	close(l.closed)
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
