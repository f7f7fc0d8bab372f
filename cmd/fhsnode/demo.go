package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/internal/backoff"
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
	ctx, stop := context.WithCancel(ctx)
	d := &demo{console: console.quiet(), dir: dir, names: make(map[proto.DID]string), nodes: make(map[string]*assembly)}
	d.running, ctx = errgroup.WithContext(ctx)
	err = d.start(ctx, c.Model)
	if err == nil {
		err = d.show(ctx, c.Question)
	}
	stop()
	return cmp.Or(d.running.Wait(), err) // A node's failure is why the rest was cut short.
}

func (d *demo) start(ctx context.Context, modelRef string) error {
	d.console.say("Starting a swarm on loopback with %s.", modelRef)
	engine := engineFlags{Model: modelRef, Slots: 1}
	star := runCmd{
		Type: roleStar, Engine: engine, Star: starFlags{MaxOutputTokens: demoMaxTokens},
		Cache: cacheFlags{Cache: true, Mesh: new(rand.Text()), CacheEntries: 64, CacheMiB: 1, CacheLifetime: time.Hour},
	}
	for _, name := range []string{demoStarA, demoStarB} {
		identity, err := node.LoadIdentity(filepath.Join(d.dir, name, identityFile))
		if err != nil {
			return err
		}
		star.Cache.CacheTrust = append(star.Cache.CacheTrust, identity.DID())
	}
	satellite := runCmd{Type: roleSatellite, Engine: engine, Satellite: satelliteFlags{Space: spaceFlags{Layer: earlyLayer(ctx, modelRef)}}}
	settings := []runCmd{{Type: roleBootstrap}, star, star, satellite, {Type: roleCaller}}
	for i, name := range []string{roleBootstrap, demoStarA, demoStarB, demoSatellite, roleCaller} {
		if err := d.add(ctx, name, settings[i]); err != nil {
			return err
		}
	}
	d.caller = d.nodes[roleCaller].node
	allReady := func() bool {
		return len(slices.DeleteFunc(d.caller.Roster().Peers(), func(p beacon.Peer) bool { return !p.Provides() || p.State != beacon.Ready })) == 3
	}
	if !backoff.Until(ctx, 10*time.Minute, allReady) {
		return cmp.Or(context.Cause(ctx), errors.New("waited 10 minutes for the providers to advertise; --verbose shows the nodes' logs"))
	}
	return nil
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

func (d *demo) add(ctx context.Context, name string, settings runCmd) error {
	role := settings.Type
	config := node.Config{Name: name, Bootstrap: d.hub, Hub: role == roleBootstrap}
	if role == roleCaller {
		config.Providers = slices.Collect(maps.Keys(d.names))
	} else {
		config.Listen = []string{"/ip4/127.0.0.1/tcp/0/ws"}
	}
	a, err := newAssembly(d.console, role, stateFlags{DataDir: filepath.Join(d.dir, name)}, config)
	if err != nil {
		return err
	}
	provide := func(a *assembly) error { return settings.provide(ctx, a) }
	if err := a.apply(provide, (*assembly).openNode, settings.Cache.attach); err != nil {
		return errors.Join(err, a.close())
	}
	if config.Hub {
		d.hub = a.node.Addrs()
	}
	d.names[a.node.DID()], d.nodes[name] = name, a
	d.running.Go(func() error { return errors.Join(a.run(ctx), a.close()) })
	return d.console.print("  %-10s %s  %s\n", name, a.node.DID().Short(), strings.Join(a.node.Addrs(), " "))
}
