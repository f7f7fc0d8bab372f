package toolbox_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/toolbox"
	"github.com/fhsnode/fhsnode/proto"
)

// part is a service with one tool and one slot, which the test brings up and down.
type part struct {
	tool    string
	ready   chan bool
	fail    chan error
	running atomic.Int32
}

func newPart(tool string) *part {
	return &part{tool: tool, ready: make(chan bool), fail: make(chan error)}
}

func (p *part) Run(ctx context.Context, report func(mission.Status)) error {
	for {
		select {
		case ready := <-p.ready:
			report(mission.Status{Ready: ready, Problem: p.tool + " is down", Slots: 1, Tools: []*proto.ToolDefinition{{Name: p.tool}}})
		case err := <-p.fail:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p *part) CallTool(ctx context.Context, _ string, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
	if p.running.Add(1); arguments.GetStringValue() == "wait" {
		<-ctx.Done()
	}
	p.running.Add(-1)
	return proto.String(p.tool), nil
}

func TestJoinedServicesStandAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newPart("a"), newPart("b")
		both := toolbox.Join(a, b)
		var status mission.Status
		go func() {
			if err := both.Run(t.Context(), func(s mission.Status) { status = s }); err != nil {
				t.Error(err)
			}
		}()
		expect := func(want string) {
			t.Helper()
			synctest.Wait()
			offered, answered := "", ""
			for _, tool := range status.Tools {
				if status.Ready {
					offered += tool.Name
				}
			}
			for _, name := range []string{"a", "b"} {
				result, _ := both.CallTool(t.Context(), name, nil)
				answered += result.GetStringValue()
			}
			if offered != want || answered != want || status.Ready != (want != "") || status.Ready && status.Slots != len(want) {
				t.Fatalf("offered %q and answered %q, with %+v; want %q", offered, answered, status, want)
			}
		}
		b.ready <- true
		expect("b")
		a.ready <- true
		expect("ab")
		b.ready <- false
		expect("a")
		a.ready <- false
		expect("")
		if status.Problem != "a is down; b is down" {
			t.Errorf("the problem is %q", status.Problem)
		}

		a.ready <- true
		b.ready <- true
		expect("ab")
		for range 2 {
			go func() { _, _ = both.CallTool(t.Context(), "a", proto.String("wait")) }()
		}
		if synctest.Wait(); a.running.Load() != 1 {
			t.Errorf("a service with one slot runs %d calls", a.running.Load())
		}
	})
}

func TestJoinStopsOnAFaultThatNeedsTheOperator(t *testing.T) {
	for saying, cause := range map[string]func(a, b *part){
		"no such model": func(a, _ *part) { a.fail <- errors.New("no such model") },
		"by itself":     func(a, _ *part) { a.fail <- nil },
		"two services":  func(a, b *part) { a.ready <- true; b.ready <- true },
	} {
		a, b := newPart("same"), newPart("same")
		go cause(a, b)
		if err := toolbox.Join(a, b).Run(t.Context(), func(mission.Status) {}); err == nil || !strings.Contains(err.Error(), saying) {
			t.Errorf("got %v, want an error that says %q", err, saying)
		}
	}
}

// fixed is a service that reports one status.
type fixed struct {
	mission.ToolService
	status mission.Status
}

func (f fixed) Run(ctx context.Context, report func(mission.Status)) error {
	report(f.status)
	<-ctx.Done()
	return nil
}

func TestJoinedServicesDeclareWhatAnyOfThemDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		both := toolbox.Join(
			fixed{status: mission.Status{State: beacon.Loading, Tools: []*proto.ToolDefinition{{Name: "a"}}, Description: "Recipes.", TrainingUse: true}},
			fixed{status: mission.Status{State: beacon.Down, Tools: []*proto.ToolDefinition{{Name: "b"}}, RetentionUnknown: true}},
		)
		var got mission.Status
		go func() { _ = both.Run(t.Context(), func(status mission.Status) { got = status }) }()
		synctest.Wait()
		if got.Ready || got.State != beacon.Loading || len(got.Tools) != 2 || got.Description != "Recipes." || !got.TrainingUse || !got.RetentionUnknown {
			t.Errorf("the status is %+v", got)
		}
	})
}

func TestJoinedServicesKeepTheirWarnings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		both := toolbox.Join(
			fixed{status: mission.Status{Ready: true, Warnings: []string{"a is slow"}}},
			fixed{status: mission.Status{Ready: true, Warnings: []string{"b is full"}}},
		)
		var got mission.Status
		go func() { _ = both.Run(t.Context(), func(status mission.Status) { got = status }) }()
		synctest.Wait()
		if strings.Join(got.Warnings, ", ") != "a is slow, b is full" {
			t.Errorf("the warnings are %q", got.Warnings)
		}
	})
}
