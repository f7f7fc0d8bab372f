package main

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
)

func TestAStateFolderThatFailsIsNotTakenForNoSwarm(t *testing.T) {
	home := t.TempDir()
	t.Setenv("XDG_STATE_HOME", home)
	if token, err := (tokenFlags{}).load(); token != nil || err != nil {
		t.Fatalf("with no saved swarm: %v", err)
	}
	// A link to itself fails as a stale network mount does: with neither "not found" nor "not allowed".
	if err := os.Symlink("fhsnode", filepath.Join(home, "fhsnode")); err != nil {
		t.Skip(err)
	}
	if _, err := (tokenFlags{}).load(); err == nil {
		t.Error("the node would have left its swarm")
	}
}

func TestATokenFileThatBreaksAgainIsReportedAgain(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		var logged strings.Builder
		token, _ := node.NewToken()
		a := &assembly{
			node: swarm.Start(node.Config{Token: token}).Node, token: tokenFlags{SwarmTokenFile: filepath.Join(t.TempDir(), "token")},
			console: &console{log: slog.New(slog.NewTextHandler(&logged, nil))},
		}
		if err := a.announceLocally(); err != nil {
			t.Fatal(err)
		}
		defer a.close()
		ctx, stop := context.WithCancel(t.Context())
		var following sync.WaitGroup
		following.Go(func() { _ = a.supports[0](ctx) })
		for _, text := range []string{"", token.Reveal(), ""} {
			if err := os.WriteFile(a.token.SwarmTokenFile, []byte(text), 0o600); err != nil {
				t.Error(err)
			}
			time.Sleep(3*followInterval + time.Millisecond)
		}
		stop()
		following.Wait()
		if strings.Count(logged.String(), "is empty") != 2 {
			t.Errorf("want one line for each time that it broke:\n%s", &logged)
		}
	})
}
