package search

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"testing"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// wordEmbedder gives each word a dimension, by its hash. Another shift makes another space.
type wordEmbedder struct {
	shift    atomic.Uint64
	embedded atomic.Int64
}

const testDim = 384

func (e *wordEmbedder) vector(text string) space.Vector {
	v := make(space.Vector, testDim)
	v[0] = 0.01
	for w := range words(text) {
		v[(uint64(w)+e.shift.Load())%testDim]++
	}
	v.Normalize()
	return v
}

func (e *wordEmbedder) WaitReady(context.Context) (space.Space, error) {
	var probes []space.Vector
	for _, probe := range space.Probes() {
		probes = append(probes, e.vector(probe))
	}
	return space.New(space.Settings{Dim: testDim, Pooling: space.Mean, Native: true}, probes)
}

func (e *wordEmbedder) Embed(ctx context.Context, items []wire.Item) (wire.Reply, error) {
	own, err := e.WaitReady(ctx)
	reply := wire.Reply{Space: own.Label()}
	for _, item := range items {
		reply.Results = append(reply.Results, wire.Result{Vector: e.vector(item.Text)})
	}
	e.embedded.Add(int64(len(items)))
	return reply, err
}

func (*wordEmbedder) Prompts() (query, document string) { return "", "" }

// run returns once the service is ready. It stops with the test, or earlier by the returned function.
func run(t testing.TB, service mission.Service) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	ready, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		err := service.Run(ctx, func(status mission.Status) {
			if status.Ready {
				close(ready)
			}
		})
		if err != nil {
			t.Error(err)
		}
	}()
	stop = func() { cancel(); <-stopped }
	t.Cleanup(stop)
	select {
	case <-ready:
	case <-stopped:
		t.FailNow()
	}
	return stop
}

// call calls a tool as the caller, with arguments that are text.
func call(t testing.TB, service mission.ToolService, caller proto.DID, tool string, pairs ...string) ([]Passage, error) {
	t.Helper()
	var fields []*proto.Field
	for i := 0; i < len(pairs); i += 2 {
		fields = append(fields, proto.NewField(pairs[i], proto.String(pairs[i+1])))
	}
	value, err := service.CallTool(mission.WithRequester(t.Context(), mission.Requester{DID: caller}), tool, proto.Object(fields...))
	if err != nil {
		return nil, err
	}
	var result Result
	err = json.Unmarshal(value.JSON(), &result)
	return result.Chunks, err
}
