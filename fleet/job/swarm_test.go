package job_test

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
	"github.com/fhsnode/fhsnode/fleet/job"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

func over(caller *nodetest.Member, exclude ...proto.DID) job.Source {
	return func(ctx context.Context, task job.Task) error {
		return task.OverSwarm(ctx, fleet.Swarm{Caller: caller.Caller(), Roster: caller.Roster(), Exclude: exclude})
	}
}

func TestASwarmWithALiarACrashAndAJoiner(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		liar := &embedtest.Engine{Rate: 2000, Alter: embedtest.Lying(func(string) space.Vector { return embedtest.Noise(embedtest.Dim) })}
		doomed, joiner, excluded := &embedtest.Engine{Rate: 50}, &embedtest.Engine{Rate: 100}, &embedtest.Engine{}
		swarm.Add(node.Config{Service: &embedtest.Engine{Space: space.Want{Lead: new("")}, Alter: otherWeights().Alter}})
		swarm.Add(node.Config{Service: liar})
		first, unwanted := swarm.Add(node.Config{Service: doomed}), swarm.Add(node.Config{Service: excluded})

		path, words := filepath.Join(t.TempDir(), "out.jsonl"), embedtest.Words(1200)
		config := configFor(path, nil, words...)
		config.Source = over(swarm.Add(node.Config{}), unwanted.DID())
		ended := make(chan error, 1)
		go func() {
			_, err := job.Run(t.Context(), config)
			ended <- err
		}()
		nodetest.Eventually(t, "some work", func() bool { return doomed.Embedded.Load() > 300 })
		first.Link.Cut()
		first.Stop()
		swarm.Add(node.Config{Service: joiner})
		if err := <-ended; err != nil {
			t.Fatal(err)
		}
		mustHold(t, path, words...)
		if liar.Embedded.Load() < 100 || joiner.Embedded.Load() > 1100 || excluded.Embedded.Load() != 0 {
			t.Errorf("the liar did %d, the joiner %d, the excluded %d", liar.Embedded.Load(), joiner.Embedded.Load(), excluded.Embedded.Load())
		}
	})
}

// BenchmarkRemoteSatellite runs a job over real libp2p against a simulated engine that takes none of
// this machine's cores, as on another box. It has about the built-in engine's speed and Qwen's dimension.
func BenchmarkRemoteSatellite(b *testing.B) {
	const keys, rate = 60_000, 4000
	swarm := nodetest.Loopback(b)
	satellite := swarm.Add(node.Config{Service: &embedtest.Engine{Rate: rate, Dim: space.DefaultDim, Latency: 5 * time.Millisecond}})
	caller := swarm.Add(node.Config{})
	for b.Loop() {
		config := configFor(filepath.Join(b.TempDir(), "out.npy"), nil, embedtest.Words(keys)...)
		config.Source, config.SpaceOf = over(caller), string(satellite.DID())
		started := time.Now()
		if _, err := job.Run(b.Context(), config); err != nil {
			b.Fatal(err)
		}
		b.ReportMetric(100*keys/time.Since(started).Seconds()/rate, "%-of-engine")
	}
}
