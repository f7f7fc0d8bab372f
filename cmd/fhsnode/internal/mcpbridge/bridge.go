// Package mcpbridge shares chosen tools of an MCP server as a Satellite's, and keeps that server running.
package mcpbridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/toolbox"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// npx and uvx download a server before its first start.
	startTimeout       = 3 * time.Minute
	minRetry, maxRetry = 100 * time.Millisecond, 30 * time.Second

	lastVersionWithInitialize = "2025-11-25"
)

// Bridge is a [mission.ToolService] for one server.
type Bridge struct {
	name   string
	config Config
	log    *slog.Logger
	// tools is nil while the server is down.
	tools atomic.Pointer[toolbox.Box]
}

// New checks the config. The server is not started or contacted before Run.
func New(name string, config Config, log *slog.Logger) (*Bridge, error) {
	if err := config.validate(); err != nil {
		return nil, fmt.Errorf("[mcp.%s]: %w", name, err)
	}
	return &Bridge{name: name, config: config, log: log.With("server", name)}, nil
}

// Run implements [mission.Service]. It starts or dials the server again whenever that fails.
func (b *Bridge) Run(ctx context.Context, report func(mission.Status)) error {
	if len(b.config.Command) > 0 {
		b.log.Info("starting an MCP server; a first start may download it")
	}
	var lastProblem string
	pauses := backoff.Backoff{Min: minRetry, Max: maxRetry}
	for {
		started := time.Now()
		err := b.runServer(ctx, func(status mission.Status) { lastProblem = ""; report(status) })
		if ctx.Err() != nil {
			return nil
		}
		problem := b.withoutURL(err.Error())
		report(mission.Status{Problem: fmt.Sprintf("MCP server %s: %s", b.name, problem)})
		if problem != lastProblem {
			b.log.Warn("an MCP server is down; will keep trying", "why", problem)
		}
		lastProblem = problem
		if time.Since(started) > maxRetry {
			pauses.Reset()
		}
		if !pauses.Wait(ctx) {
			return nil
		}
	}
}

// withoutURL drops the path and query of the server's URL, which often hold a token.
func (b *Bridge) withoutURL(text string) string {
	if endpoint, err := url.Parse(b.config.URL); err == nil && endpoint.RequestURI() != "/" {
		return strings.ReplaceAll(text, endpoint.Host+endpoint.RequestURI(), endpoint.Host)
	}
	return text
}

// runServer serves from one run of the server, and returns why that is over.
//
// The initialize handshake is tried first, because a server that is older than server/discover may
// exit or hang when it is sent that. A server that has only the new handshake refuses the old at once.
func (b *Bridge) runServer(ctx context.Context, report func(mission.Status)) error {
	s, err := b.connect(ctx, lastVersionWithInitialize)
	if err != nil && ctx.Err() == nil && !errors.Is(err, errSilent) {
		if newer, newerErr := b.connect(ctx, ""); newerErr == nil {
			s, err = newer, nil
		}
	}
	if err != nil {
		return err
	}
	return s.serve(report)
}

var errSilent = fmt.Errorf("no answer in %s", startTimeout)

// connect starts or dials the server. An empty version asks for the newest.
func (b *Bridge) connect(ctx context.Context, version string) (*session, error) {
	l, err := b.config.open()
	if err != nil {
		return nil, err
	}
	s := &session{bridge: b, link: l, recheck: make(chan struct{}, 1), timeout: cmp.Or(time.Duration(b.config.TimeoutSeconds)*time.Second, defaultTimeout)}
	s.life, s.end = context.WithCancelCause(ctx)
	// With no capabilities, a server cannot ask this node for files, answers or a model's time.
	client := mcp.NewClient(&mcp.Implementation{Name: "fhsnode", Version: "1"}, &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}})
	client.AddSendingMiddleware(withoutListCache)

	slow := time.AfterFunc(startTimeout, func() { s.end(errSilent) })
	s.client, err = client.Connect(s.life, l.transport, &mcp.ClientSessionOptions{ProtocolVersion: version})
	slow.Stop()
	if err == nil {
		l.startupOutput.stop()
		return s, nil
	}
	err = cmp.Or(context.Cause(s.life), err)
	s.end(err)
	l.close()
	if output := l.startupOutput.stop(); output != "" {
		return nil, fmt.Errorf("it did not start (%w); its last words: %s", err, output)
	}
	return nil, fmt.Errorf("it does not answer as an MCP server: %w", err)
}

// withoutListCache makes every listing of tools reach the server, since that is how we learn that it is alive.
func withoutListCache(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, request)
		if list, ok := result.(*mcp.ListToolsResult); ok && list != nil {
			list.TTLMs = 0
		}
		return result, err
	}
}

// CallTool implements [mission.ToolService].
func (b *Bridge) CallTool(ctx context.Context, name string, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
	tools := b.tools.Load()
	if tools == nil {
		return nil, errDown
	}
	return tools.CallTool(ctx, name, arguments)
}

var errDown = proto.Errorf(proto.UpstreamUnavailable, "the tool's server is down")
