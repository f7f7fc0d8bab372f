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

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/toolbox"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// npx and uvx download a server before its first start.
	startTimeout       = 3 * time.Minute
	minRetry, maxRetry = 100 * time.Millisecond, 30 * time.Second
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

// Run implements [mission.Service]. Whatever befalls the server, it tries again.
func (b *Bridge) Run(ctx context.Context, report func(mission.Status)) error {
	var lastProblem string
	for pause := minRetry; ; pause = min(2*pause, maxRetry) {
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
		if lastProblem = problem; time.Since(started) > maxRetry {
			pause = minRetry
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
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
func (b *Bridge) runServer(ctx context.Context, report func(mission.Status)) error {
	l, err := b.config.open()
	if err != nil {
		return err
	}
	defer l.close()
	s := &session{bridge: b, recheck: make(chan struct{}, 1), timeout: cmp.Or(time.Duration(b.config.TimeoutSeconds)*time.Second, defaultTimeout)}
	s.life, s.end = context.WithCancelCause(ctx)
	defer s.end(nil)
	// With no capabilities, a server cannot ask this node for files, answers or a model's time.
	client := mcp.NewClient(&mcp.Implementation{Name: "fhsnode", Version: "1"}, &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}})

	slow := time.AfterFunc(startTimeout, func() { s.end(context.DeadlineExceeded) })
	s.client, err = client.Connect(s.life, l.transport, nil)
	slow.Stop()
	if err != nil {
		l.close()
		if errors.Is(context.Cause(s.life), context.DeadlineExceeded) {
			err = fmt.Errorf("no answer in %s", startTimeout)
		}
		if words := l.lastWords.stop(); words != "" {
			return fmt.Errorf("it did not start (%w); its last words: %s", err, words)
		}
		return fmt.Errorf("it does not answer as an MCP server: %w", err)
	}
	l.lastWords.stop()
	return s.serve(l, report)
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
