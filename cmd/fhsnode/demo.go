package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	demoStarA     = "Star A"
	demoStarB     = "Star B"
	demoSatellite = "Satellite"
	// A small model can go on for ever.
	demoMaxTokens = 200
)

type demoCmd struct {
	Model    string `help:"The model for both chat and embedding (default: ${default})." default:"${demo_model}" placeholder:"PATH|REPO" env:"FHSNODE_DEMO_MODEL"`
	Question string `help:"What to ask." default:"In one sentence, what is a peer-to-peer network?" placeholder:"TEXT"`
}

// demo is a swarm on loopback, made of the same parts as any node.
type demo struct {
	console *console
	dir     string
	running *errgroup.Group
	// hub holds the bootstrap node's address, once it has one.
	hub    []string
	names  map[proto.DID]string
	nodes  map[string]*assembly
	caller *node.Node
}

func (c *demoCmd) Run(ctx context.Context, console *console) error {
	dir, err := os.MkdirTemp("", "fhsnode-demo-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	quiet := *console
	quiet.log = console.quietLog

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	d := &demo{console: &quiet, dir: dir, names: make(map[proto.DID]string), nodes: make(map[string]*assembly)}
	d.running, ctx = errgroup.WithContext(ctx)
	err = d.start(ctx, c.Model)
	if err == nil {
		err = d.show(ctx, c.Question)
	}
	stop()
	if failure := d.running.Wait(); failure != nil {
		return failure // It is why the rest was cut short.
	}
	return err
}

func (d *demo) start(ctx context.Context, modelRef string) error {
	engine, mesh := engineFlags{Model: modelRef, Slots: 1}, rand.Text()
	var trusted []proto.DID
	for _, name := range []string{demoStarA, demoStarB} {
		identity, err := node.LoadIdentity(filepath.Join(d.dir, name, identityFile))
		if err != nil {
			return err
		}
		trusted = append(trusted, identity.DID())
	}
	asStar := func(a *assembly) error {
		cache := cacheFlags{Cache: true, Mesh: mesh, CacheTrust: trusted, CacheEntries: 64, CacheMiB: 1, CacheLifetime: time.Hour}
		provide := func(a *assembly) error { return starFlags{MaxOutputTokens: demoMaxTokens}.provide(ctx, a, engine) }
		return a.apply(cache.open, provide, (*assembly).openNode, cache.attach)
	}
	asSatellite := func(a *assembly) error {
		if err := (satelliteFlags{Space: spaceFlags{Layer: earlyLayer(ctx, modelRef)}}).provide(a, engine); err != nil {
			return err
		}
		return a.openNode()
	}
	d.console.say("Starting a swarm on loopback with %s.", modelRef)
	for _, part := range []struct {
		name, role string
		build      func(*assembly) error
	}{
		{"bootstrap", roleBootstrap, (*assembly).openNode}, {demoStarA, roleStar, asStar}, {demoStarB, roleStar, asStar},
		{demoSatellite, roleSatellite, asSatellite}, {"caller", roleCaller, (*assembly).openNode},
	} {
		if err := d.add(ctx, part.name, part.role, part.build); err != nil {
			return err
		}
	}
	d.caller = d.nodes["caller"].node
	return await(ctx, 10*time.Minute, "the providers to advertise", func() bool { return len(d.caller.Roster().Peers()) == 3 })
}

// earlyLayer picks a layer about a quarter of the way in, where words that are alike lie nearest.
// It is zero, the last, for a model that the built-in engine does not run.
func earlyLayer(ctx context.Context, modelRef string) int {
	source, err := model.Store{}.Resolve(ctx, modelRef)
	if err != nil || source.Dir == "" {
		return 0
	}
	checkpoint, err := model.Open(source.Dir)
	if err != nil {
		return 0 // The Satellite says why.
	}
	defer func() { _ = checkpoint.Close() }()
	return (checkpoint.Config.Layers + 3) / 4
}

func (d *demo) add(ctx context.Context, name, role string, build func(*assembly) error) error {
	config := node.Config{Name: name, Bootstrap: d.hub, Hub: role == roleBootstrap}
	if role != roleCaller {
		config.Listen = []string{"/ip4/127.0.0.1/tcp/0/ws"}
	}
	a, err := newAssembly(d.console, role, stateFlags{DataDir: filepath.Join(d.dir, name)}, config)
	if err != nil {
		return err
	}
	if err := build(a); err != nil {
		return errors.Join(err, a.close())
	}
	if config.Hub {
		d.hub = a.node.Addrs()
	}
	d.names[a.node.DID()], d.nodes[name] = name, a
	d.running.Go(func() error { return errors.Join(a.run(ctx), a.close()) })
	return d.console.print("  %-10s %s  %s\n", name, a.node.DID().Short(), strings.Join(a.node.Addrs(), " "))
}

func await(ctx context.Context, limit time.Duration, what string, condition func() bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("waited %s for %s; --verbose shows the nodes' logs", limit, what))
	defer cancel()
	for !condition() {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}
