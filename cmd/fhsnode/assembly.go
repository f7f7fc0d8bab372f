package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/embedsat"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/star"
)

// task runs until its context ends. An error stops the whole process.
type task func(context.Context) error

// assembly is a node and all that runs with it. Each feature's flags add their part.
type assembly struct {
	console      *console
	role         string
	dataDir      string
	identityFile string
	// token says where the node's token comes from, and is read again while it runs.
	token tokenFlags
	// swarmChanges holds a value when the node has changed its swarm since the cache last looked.
	swarmChanges chan struct{}
	// tools are the MCP tools that it should offer.
	tools []string
	// config is open to change until openNode has made node from it.
	config node.Config
	node   *node.Node
	// wasReady may be read once run has returned.
	wasReady bool

	// These are nil unless the node has one. The cache is replaced when the swarm's secret changes.
	cache     atomic.Pointer[openCache]
	star      *star.Star
	satellite *embedsat.Satellite
	// cacheProblem says why a node with --cache has none.
	cacheProblem atomic.Pointer[string]
	// routes are served if there is an HTTP address.
	routes     *http.ServeMux
	servesHTTP bool

	// users need the node, so they stop before it. supports are needed by it, and stop after it.
	users, supports []task
	// closers run last, the latest first.
	closers []func() error
}

// newAssembly claims the role's data folder and loads its identity.
func newAssembly(console *console, role string, state stateFlags, config node.Config) (*assembly, error) {
	dir, err := roleDir(state.DataDir, role)
	if err != nil {
		return nil, err
	}
	held, err := lock(filepath.Join(dir, "node"))
	if err != nil {
		return nil, fmt.Errorf("the data folder %s: %w; give this node its own with --data-dir", dir, err)
	}
	path, _ := state.identityPath(role) // It fails only as roleDir does.
	config.Identity, err = node.LoadIdentity(path)
	if err != nil {
		return nil, errors.Join(err, held.Close())
	}
	config.DataDir, config.Log = dir, console.log
	return &assembly{
		console: console, role: role, dataDir: dir, identityFile: path, config: config,
		swarmChanges: make(chan struct{}, 1), routes: http.NewServeMux(), closers: []func() error{held.Close},
	}, nil
}

func (a *assembly) apply(steps ...func(*assembly) error) error {
	for _, step := range steps {
		if err := step(a); err != nil {
			return err
		}
	}
	return nil
}

func (a *assembly) openNode() (err error) {
	a.node, err = node.New(a.config)
	if err == nil {
		a.closers = append(a.closers, func() error { _ = a.node.Close(); return nil }) // run reports its failure.
	}
	return err
}

// run returns when ctx has ended, or any part has failed, and every part has stopped in its turn.
func (a *assembly) run(ctx context.Context) error {
	defer context.AfterFunc(a.console.hurry, a.node.Abort)()
	defer context.AfterFunc(ctx, func() { a.console.log.Info("stopping; interrupt again to cut running missions short") })()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	// Each stage starts at once, and is told to stop when the one before it has stopped. It returns the next one's context.
	var all errgroup.Group
	stage := func(turn context.Context, tasks ...task) context.Context {
		next, handOn := context.WithCancel(context.WithoutCancel(ctx))
		var group errgroup.Group
		for _, run := range tasks {
			group.Go(func() error {
				err := run(turn)
				if err == nil || errors.Is(err, context.Canceled) {
					return nil
				}
				stop()
				return err
			})
		}
		all.Go(func() error {
			defer handOn()
			<-turn.Done()
			return group.Wait()
		})
		return next
	}
	usersStopped := stage(ctx, a.users...)
	nodeStopped := stage(usersStopped, a.node.Run)
	stage(nodeStopped, a.supports...)
	return all.Wait()
}

func (a *assembly) close() (err error) {
	for _, closer := range slices.Backward(a.closers) {
		err = errors.Join(err, closer())
	}
	return err
}
