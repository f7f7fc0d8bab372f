package toolbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// Join makes one Satellite of several services. It offers the tools of those that are ready, and none
// gets more calls at once than it has slots. If one's Run fails, or two offer the same name, all stop.
func Join(services ...mission.ToolService) mission.ToolService {
	j := &joined{owners: make(map[string]*member)}
	for _, service := range services {
		j.members = append(j.members, &member{service: service, status: mission.Status{Problem: "starting"}})
	}
	return j
}

type joined struct {
	members []*member

	mu sync.Mutex
	// owners keeps the tools of a service that has gone down, so that a call that was queued is told why it fails.
	owners map[string]*member
}

type member struct {
	service mission.ToolService
	status  mission.Status
	slots   chan struct{}
}

func (j *joined) Run(ctx context.Context, report func(mission.Status)) error {
	parts, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var group errgroup.Group
	for _, m := range j.members {
		group.Go(func() error {
			err := m.service.Run(parts, func(status mission.Status) {
				j.mu.Lock()
				defer j.mu.Unlock()
				if err := j.update(m, status); err != nil {
					stop(err)
					return
				}
				report(j.status())
			})
			stop(cmp.Or(err, errors.New("a service stopped by itself")))
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); ctx.Err() != nil {
		return err
	}
	return context.Cause(parts)
}

// update takes a service's new status, and refuses a tool that another service has. It needs the lock.
func (j *joined) update(m *member, status mission.Status) error {
	for _, tool := range status.Tools {
		if owner := j.owners[tool.Name]; owner != nil && owner != m {
			return fmt.Errorf("two services have the tool %q: rename one", tool.Name)
		}
		j.owners[tool.Name] = m
	}
	m.status = status
	if slots := max(1, status.Slots); status.Ready && cap(m.slots) != slots {
		m.slots = make(chan struct{}, slots)
	}
	return nil
}

// status merges those of the ready services. While none is ready it merges all, so that callers wait for
// their tools. It needs the lock.
func (j *joined) status() (all mission.Status) {
	all.Ready = slices.ContainsFunc(j.members, func(m *member) bool { return m.status.Ready })
	all.ModelDetails = make(map[string]beacon.ModelDetail)
	var problems, descriptions []string
	for _, m := range j.members {
		if !m.status.Ready {
			problems = append(problems, m.status.Problem)
		}
		if m.status.Ready != all.Ready {
			continue
		}
		if all.State != beacon.Loading {
			all.State = cmp.Or(m.status.State, all.State)
		}
		all.Slots += cap(m.slots)
		all.Models = append(all.Models, m.status.Models...)
		maps.Copy(all.ModelDetails, m.status.ModelDetails)
		all.Tools = append(all.Tools, m.status.Tools...)
		all.Warnings = append(all.Warnings, m.status.Warnings...)
		all.Tags = append(all.Tags, m.status.Tags...)
		all.Capabilities = addCapabilities(all.Capabilities, m.status.Capabilities...)
		all.Retention = max(all.Retention, m.status.Retention) // They are numbered from least kept to most.
		all.RetentionUnknown = all.RetentionUnknown || m.status.RetentionUnknown
		all.TrainingUse = all.TrainingUse || m.status.TrainingUse
		descriptions = append(descriptions, m.status.Description)
	}
	all.Problem, all.Description = strings.Join(problems, "; "), strings.TrimSpace(strings.Join(descriptions, " "))
	return all
}

func addCapabilities(list []*proto.CapabilityDescriptor, more ...*proto.CapabilityDescriptor) []*proto.CapabilityDescriptor {
	for _, capability := range more {
		if !slices.ContainsFunc(list, func(listed *proto.CapabilityDescriptor) bool { return listed.Id == capability.Id }) {
			list = append(list, capability)
		}
	}
	return list
}

func (j *joined) CallTool(ctx context.Context, name string, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
	service, slots, err := j.route(name)
	if err != nil {
		return nil, err
	}
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
		return service.CallTool(ctx, name, arguments)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (j *joined) route(name string) (mission.ToolService, chan struct{}, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	owner := j.owners[name]
	switch {
	case owner == nil:
		return nil, nil, errNoTool(name)
	case !owner.status.Ready:
		return nil, nil, proto.Errorf(proto.UpstreamUnavailable, "the tool %s is down", name)
	}
	return owner.service, owner.slots, nil
}
