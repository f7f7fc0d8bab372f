package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/cmd/fhsnode/internal/cachecontrol"
	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/mission/toolbox"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

// runCommand runs a command in this process, with a state folder of its own, and returns all that it printed.
func runCommand(ctx context.Context, t *testing.T, args ...string) (string, error) {
	t.Helper()
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	parsed, err := newParser(new(cli)).Parse(args)
	if err != nil {
		t.Fatal(err)
	}
	var printed strings.Builder
	parsed.BindTo(ctx, (*context.Context)(nil))
	err = parsed.Run(&console{out: &printed, err: &printed, log: slog.New(slog.DiscardHandler), hurry: t.Context()})
	return printed.String(), err
}

func TestAnInterruptEndsAWaitForStandardInput(t *testing.T) {
	for _, args := range [][]string{{"ask", "-"}, {"search", "-"}, {"call", "tool", "-"}, {"join"}} {
		t.Run(args[0], func(t *testing.T) {
			silent, keyboard, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			stdin := os.Stdin
			os.Stdin = silent
			defer func() { os.Stdin, _, _ = stdin, silent.Close(), keyboard.Close() }()
			giveUp := time.AfterFunc(10*time.Second, func() { _ = silent.Close() })
			defer giveUp.Stop()

			ctx, interrupt := context.WithCancel(t.Context())
			interrupt()
			if _, err := runCommand(ctx, t, args...); !errors.Is(err, context.Canceled) {
				t.Errorf("it ended with %v", err)
			}
		})
	}
}

func TestAVariableThatAsksForJSONDoesNotHideTheCachesCheck(t *testing.T) {
	dir := t.TempDir()
	cache, err := cachegossip.Open(cachegossip.Config{Dir: cacheDir(dir), Identity: proto.NewIdentity()})
	if err != nil {
		t.Fatal(err)
	}
	defer cache.Close()
	stop, err := cachecontrol.Serve(cacheDir(dir), cache)
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	t.Setenv("FHSNODE_JSON", "true")
	for command, want := range map[string]string{"check": "ok: 0 entries", "stats": "{"} {
		if printed, err := runCommand(t.Context(), t, "cache", "--data-dir", dir, command); err != nil || !strings.HasPrefix(printed, want) {
			t.Errorf("%s: %v\n%s", command, err, printed)
		}
	}
}

func TestTheSchemaComesFromAProviderThatWouldGetTheCall(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		var satellites []*nodetest.Member
		for range 2 {
			identity := proto.NewIdentity()
			tools, err := toolbox.New(toolbox.Tool{Name: "echo", Description: string(identity.DID()), Schema: `{"type":"object"}`, Call: missiontest.Identity})
			if err != nil {
				t.Fatal(err)
			}
			satellites = append(satellites, swarm.Add(node.Config{Identity: identity, Service: tools}))
		}
		own := slices.Max([]proto.DID{satellites[0].DID(), satellites[1].DID()}) // The stranger comes first in the roster.
		caller := swarm.Add(node.Config{Providers: []proto.DID{own}})
		caller.AwaitPeers(t, satellites...)

		var printed strings.Builder
		err := (&callCmd{Tool: "echo"}).printSchema(t.Context(), &console{out: &printed}, caller.Node)
		if err != nil || !strings.Contains(printed.String(), string(own)) {
			t.Errorf("want the tool of %s: %v\n%s", own, err, &printed)
		}
	})
}

func TestPeersSaysWhichWayAClockIsWrong(t *testing.T) {
	slow := nodetest.Loopback(t).AddNavigator()
	slow.Skew = -time.Hour
	ctx, stop := context.WithCancel(t.Context())
	var advertising sync.WaitGroup
	defer advertising.Wait()
	defer stop()
	advertising.Go(func() {
		for backoff.Sleep(ctx, 50*time.Millisecond) {
			slow.Publish(proto.TopicAdvertise, &proto.NodeAdvertiseMessage{Did: string(slow.DID()), Beacon: nodetest.Handshake().Beacon, TtlSeconds: 60, Timestamp: slow.Timestamp()})
		}
	})
	var printed string
	nodetest.Eventually(t, "peers to name the clock", func() bool {
		printed, _ = runCommand(ctx, t, "peers", "--wait", "500ms", "--bootstrap", slow.Addrs()[0])
		return strings.Contains(printed, "NTP")
	})
	if !strings.Contains(printed, "behind this machine's") {
		t.Error(printed)
	}
}
