package main

import (
	"context"
	"strings"

	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// privacyFlags say what a provider's Beacon declares, where its operator knows more than the node can see.
type privacyFlags struct {
	Retention   string `help:"Declare what is kept of requests: none, session or persistent (default: what the node can tell)." enum:",none,session,persistent" default:"" placeholder:"POLICY"`
	TrainingUse bool   `help:"Declare that requests may be used to train a model."`
	Description string `help:"A description of this provider for people to read." placeholder:"TEXT"`
}

// declare wraps the node's service, so it comes after all steps that make one.
func (f privacyFlags) declare(ctx context.Context, a *assembly, engineURL string) {
	// A Star looks for itself, since it may also find a model that its engine passes on to a cloud.
	unknown := false
	if client, err := engine.NewClient(engineURL, ""); err == nil && a.role == roleSatellite {
		unknown = client.IsOnInternet(ctx)
	}
	declared := declaration{f, unknown}
	switch service := a.config.Service.(type) {
	case mission.ChatService:
		a.config.Service = declaredChat{service, declared}
	case mission.ToolService:
		a.config.Service = declaredTools{service, declared}
	}
}

type declaration struct {
	privacyFlags
	// engineOnInternet means that requests go to a server that may be someone else's.
	engineOnInternet bool
}

// amending returns a report function that adds the declaration to each status.
func (d declaration) amending(report func(mission.Status)) func(mission.Status) {
	return func(status mission.Status) {
		if d.engineOnInternet && status.Retention <= proto.RetentionPolicy_RETENTION_NONE {
			status.Retention, status.RetentionUnknown = proto.RetentionPolicy_RETENTION_UNSPECIFIED, true
		}
		if d.Retention != "" {
			status.Retention = proto.RetentionPolicy(proto.RetentionPolicy_value["RETENTION_"+strings.ToUpper(d.Retention)])
			status.RetentionUnknown = false
		}
		if d.Description != "" {
			status.Description = d.Description
		}
		status.TrainingUse = status.TrainingUse || d.TrainingUse
		report(status)
	}
}

type declaredChat struct {
	mission.ChatService
	declaration declaration
}

func (d declaredChat) Run(ctx context.Context, report func(mission.Status)) error {
	return d.ChatService.Run(ctx, d.declaration.amending(report))
}

type declaredTools struct {
	mission.ToolService
	declaration declaration
}

func (d declaredTools) Run(ctx context.Context, report func(mission.Status)) error {
	return d.ToolService.Run(ctx, d.declaration.amending(report))
}
