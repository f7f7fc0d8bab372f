package mcpbridge

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/toolbox"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	checkInterval = 5 * time.Second
	checkTimeout  = 30 * time.Second
	maxListed     = 10_000
)

// session is one connection to a server.
type session struct {
	bridge  *Bridge
	link    *link
	client  *mcp.ClientSession
	timeout time.Duration

	life context.Context
	end  context.CancelCauseFunc
	// recheck says that a call has failed through no fault of its own.
	recheck chan struct{}
	calls   atomic.Int32
	listed  map[string]*mcp.Tool
}

// serve shares the server's tools until it fails.
func (s *session) serve(report func(mission.Status)) error {
	var watcher sync.WaitGroup
	watcher.Go(func() {
		_ = s.client.Wait() // Its error may quote a call.
		s.end(errors.New("it closed the connection"))
	})
	defer func() {
		s.bridge.tools.Store(nil)
		s.end(errDown)
		s.link.close() // First, since the client waits for a write that a hung server does not read.
		_ = s.client.Close()
		watcher.Wait()
	}()
	for suspect := true; ; {
		// Many servers do one thing at a time, so while a call runs, silence alone means nothing.
		if err := s.refresh(report); err != nil && (suspect || s.calls.Load() == 0) {
			return cmp.Or(context.Cause(s.life), err)
		}
		select {
		case <-time.After(checkInterval):
			suspect = false
		case <-s.recheck:
			suspect = true
		case <-s.link.exited:
			return errors.New("it exited")
		case <-s.life.Done():
			return context.Cause(s.life)
		}
	}
}

// refresh lists the server's tools, which also shows that it is alive, and reports if they have changed.
func (s *session) refresh(report func(mission.Status)) error {
	ctx, cancel := context.WithTimeout(s.life, checkTimeout)
	defer cancel()
	listed := make(map[string]*mcp.Tool)
	for tool, err := range s.client.Tools(ctx, nil) {
		if err != nil {
			return fmt.Errorf("it does not list its tools: %w", err)
		}
		listed[tool.Name] = tool
		if len(listed) > maxListed {
			return fmt.Errorf("it lists more than %d tools", maxListed)
		}
	}
	if !reflect.DeepEqual(listed, s.listed) {
		s.listed = listed
		report(s.share())
	}
	return nil
}

// share offers those of the chosen tools that the server has and whose arguments can be checked.
func (s *session) share() mission.Status {
	b := s.bridge
	var tools []toolbox.Tool
	var problem error
	retention := proto.RetentionPolicy_RETENTION_NONE
	for _, name := range b.config.Tools {
		tool, err := s.adapt(name)
		if err != nil {
			b.log.Warn("a tool is not shared", "why", err)
			problem = err
			continue
		}
		tools = append(tools, tool)
		if hints := s.listed[name].Annotations; hints == nil || !hints.ReadOnlyHint {
			retention = proto.RetentionPolicy_RETENTION_PERSISTENT // For all we know, it stores what it is sent.
		}
	}
	box, err := toolbox.New(tools...)
	b.tools.Store(box)
	if err != nil {
		return mission.Status{Problem: fmt.Sprintf("MCP server %s: %v", b.name, cmp.Or(problem, err))}
	}
	b.log.Info("sharing an MCP server's tools", "tools", len(tools))
	status := box.Status()
	status.Slots, status.Retention = cmp.Or(b.config.Slots, defaultSlots), retention
	return status
}

func (s *session) adapt(name string) (toolbox.Tool, error) {
	listed := s.listed[name]
	if listed == nil {
		return toolbox.Tool{}, fmt.Errorf("it has no tool %s; its tools are %.1000s", name, strings.Join(slices.Sorted(maps.Keys(s.listed)), ", "))
	}
	schema, _ := json.Marshal(checkableSchema(listed.InputSchema)) // It came from JSON.
	tool := toolbox.Tool{
		Name: s.bridge.config.Prefix + name, Description: listed.Description, Schema: string(schema),
		Call: func(ctx context.Context, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
			return s.call(ctx, name, arguments)
		},
	}
	_, err := toolbox.New(tool)
	return tool, err
}
