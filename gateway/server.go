// Package gateway serves a swarm to apps over HTTP. [MountAPI] adds the APIs that they speak to a mux,
// and a [Server] guards, limits and logs that mux's routes.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sync/semaphore"

	"github.com/fhsnode/fhsnode/mission"
)

const (
	// maxConnections leaves room beyond a caller's full queue, so that the next request gets its 429.
	maxConnections = mission.MaxMissions + 512
	maxHeaderBytes = 256 << 10 // A cache lookup has a whole prompt in its URL.
	maxBodyBytes   = 32 << 20
	minTokenLength = 16

	headerTimeout  = 10 * time.Second
	requestTimeout = time.Minute
	idleTimeout    = 2 * time.Minute
	stopTimeout    = 30 * time.Second
)

// Config sets up a Server.
type Config struct {
	// Addr is HOST:PORT. With a port alone, the host is 127.0.0.1.
	Addr string
	// Token, if set, must come with every request. Any address but loopback needs one.
	Token string
	// Origins are those of the browser apps that may use the server, such as "http://localhost:5173".
	Origins []string
	Handler http.Handler
	// Hurry, once closed, keeps a stopping server from waiting for the requests under way.
	Hurry <-chan struct{}
	// Log is silent if nil.
	Log *slog.Logger
}

// Server serves HTTP to this machine's programs, or to whoever has the token.
type Server struct {
	config   Config
	listener net.Listener
	origins  map[string]bool
	requests *requestLog
}

// Listen opens the server's port. Call Run to serve, or Close to give up.
func Listen(config Config) (*Server, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	addr, err := config.address()
	if err != nil {
		return nil, err
	}
	origins, err := parseOrigins(config.Origins)
	if err != nil {
		return nil, err
	}
	network := "tcp"
	if addr.IP.To4() != nil {
		network = "tcp4" // Or 0.0.0.0 would open IPv6 too, which a router often leaves unguarded.
	}
	listener, err := net.ListenTCP(network, addr)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with Config.Addr", err)
	}
	return &Server{config, listener, origins, newRequestLog(config.Log)}, nil
}

func (c Config) address() (*net.TCPAddr, error) {
	text := c.Addr
	if !strings.Contains(text, ":") {
		text = ":" + text
	}
	if strings.HasPrefix(text, ":") {
		text = "127.0.0.1" + text
	}
	addr, err := net.ResolveTCPAddr("tcp", text)
	switch {
	case err != nil:
		return nil, fmt.Errorf("Config.Addr takes PORT or HOST:PORT, such as 127.0.0.1:8080: %w", err)
	case c.Token == "" && !addr.IP.IsLoopback():
		return nil, fmt.Errorf("other machines can reach Config.Addr %s, so it needs a token: set FHSNODE_HTTP_TOKEN to the output of `openssl rand -hex 16`", c.Addr)
	case c.Token != "" && (len(c.Token) < minTokenLength || strings.ContainsFunc(c.Token, func(r rune) bool { return r <= ' ' || r > '~' })):
		return nil, fmt.Errorf("the HTTP token needs at least %d ASCII characters and no spaces: use the output of `openssl rand -hex 16`", minTokenLength)
	}
	return addr, nil
}

// URL is where the server listens.
func (s *Server) URL() string { return "http://" + s.listener.Addr().String() }

// Close frees the port.
func (s *Server) Close() error {
	if err := s.listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// Run serves until ctx ends, and then gives the requests under way some time to finish.
func (s *Server) Run(ctx context.Context) error {
	requests, cutShort := context.WithCancel(context.WithoutCancel(ctx))
	defer cutShort()
	var running sync.WaitGroup
	server := &http.Server{
		Handler:           s.requests.observe(s.config.Handler, newGuard(s.config.Token, s.origins, newBudget(s.config.Handler))),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout, ReadTimeout: requestTimeout, IdleTimeout: idleTimeout,
		ErrorLog:    slog.NewLogLogger(s.config.Log.Handler(), slog.LevelWarn),
		BaseContext: func(net.Listener) context.Context { return requests },
		ConnState: func(conn net.Conn, state http.ConnState) {
			conn.(*limitedConn).enter(state)
			switch state {
			case http.StateNew:
				running.Add(1)
			case http.StateClosed, http.StateHijacked:
				running.Done()
			}
		},
	}
	stopped := make(chan struct{})
	serving, stop := context.WithCancel(ctx)
	context.AfterFunc(serving, func() {
		defer close(stopped)
		grace, end := context.WithTimeout(requests, stopTimeout)
		defer end()
		running.Go(func() {
			select {
			case <-s.config.Hurry:
				end()
			case <-grace.Done():
			}
		})
		_ = server.Shutdown(grace) // What it leaves is cut off below.
		cutShort()
		_ = server.Close()
	})
	s.config.Log.Info("serving HTTP", "url", s.URL())
	err := server.Serve(limitedListener{netutil.LimitListener(s.listener, maxConnections), semaphore.NewWeighted(maxLongHeaders)})
	stop()
	<-stopped
	running.Wait()
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}
