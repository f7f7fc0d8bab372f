package mcpbridge

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fhsnode/fhsnode/internal/tether"
)

const (
	// A server whose input has closed gets this long to end by itself.
	exitGrace = 2 * time.Second
	// A result is at most 4 MiB on the swarm, and MCP often carries it twice, escaped.
	maxMessage         = 32 << 20
	startupOutputBytes = 1 << 10
)

// link is the way to one run of a server.
type link struct {
	transport mcp.Transport
	// exited is closed when a command has ended, and is nil for a URL.
	exited        chan struct{}
	startupOutput startupOutput
	// close may be called more than once.
	close func()
}

func (c Config) open() (*link, error) {
	if c.URL == "" {
		return c.start()
	}
	connections := &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: max(c.Slots, defaultSlots), IdleConnTimeout: time.Minute}
	client := &http.Client{
		Transport: withHeaders{connections, c.Headers},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			const maxRedirects = 3
			if first := via[0].URL; next.URL.Scheme != first.Scheme || next.URL.Host != first.Host || len(via) > maxRedirects {
				return errors.New("it redirects to another server: give that one's url")
			}
			return nil
		},
	}
	transport := &mcp.StreamableClientTransport{Endpoint: c.URL, HTTPClient: client, MaxRetries: -1, DisableStandaloneSSE: true, MaxEventSize: maxMessage}
	return &link{transport: transport, close: connections.CloseIdleConnections}, nil
}

type withHeaders struct {
	next    http.RoundTripper
	headers map[string]string
}

func (w withHeaders) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	for name, value := range w.headers {
		request.Header.Set(name, value)
	}
	return w.next.RoundTrip(request)
}

func (c Config) start() (*link, error) {
	l := &link{exited: make(chan struct{})}
	command := exec.Command(c.Command[0], c.Command[1:]...)
	command.Env, command.Stderr, command.WaitDelay = c.environment(), &l.startupOutput, 100*time.Millisecond
	input, inputErr := command.StdinPipe()
	output, outputErr := command.StdoutPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return nil, err
	}
	release, err := tether.Start(command)
	if err != nil {
		return nil, fmt.Errorf("it cannot be started: %w", err)
	}
	go func() {
		defer close(l.exited)
		_ = command.Wait() // However it ends, it is started again.
	}()
	l.transport = &mcp.IOTransport{Reader: io.NopCloser(output), Writer: input, MaxLineLength: maxMessage}
	l.close = sync.OnceFunc(func() {
		_ = input.Close()
		select {
		case <-l.exited:
		case <-time.After(exitGrace):
			_ = command.Process.Kill() // It may have left the group.
		}
		release()
		<-l.exited
	})
	return l, nil
}

// environment holds what a program needs in order to run, and none of the node's keys and tokens.
// The proxy variables are left out too, since they can hold a password.
func (c Config) environment() []string {
	harmless := strings.Fields(`PATH HOME USER LOGNAME SHELL LANG LC_ALL TZ TMPDIR XDG_CACHE_HOME
		NODE_EXTRA_CA_CERTS SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE
		APPDATA LOCALAPPDATA COMSPEC PATHEXT PROGRAMFILES SYSTEMDRIVE SYSTEMROOT TEMP USERNAME USERPROFILE`)
	entries := []string{} // Nil would mean everything.
	for _, name := range slices.Concat(harmless, c.PassEnv) {
		if value, ok := os.LookupEnv(name); ok {
			entries = append(entries, name+"="+value)
		}
	}
	for name, value := range c.Env {
		entries = append(entries, name+"="+value)
	}
	return entries
}

// startupOutput keeps the end of what a server prints as it starts. Later output may quote arguments, and is dropped.
type startupOutput struct {
	mu      sync.Mutex
	text    []byte
	stopped bool
}

func (w *startupOutput) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.stopped {
		w.text = append(w.text, p...)
		w.text = w.text[max(0, len(w.text)-startupOutputBytes):]
	}
	return len(p), nil
}

// stop returns what has been kept.
func (w *startupOutput) stop() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	return strings.TrimSpace(string(w.text))
}
