// Package embedtest is a scripted embedding engine for tests of scheduling and of faults.
package embedtest

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// Dim is the dimension of an Engine that names no other.
const Dim = 256

// Engine gives each input a vector of its own. As with a real model, they all share a direction.
// It works on one call at a time. The zero value is honest, instant, and in the default space.
type Engine struct {
	Name string
	// Space changes the default settings.
	Space space.Want
	Dim   int
	// Rate is items a second, and Latency the time that a call and its reply each travel.
	Rate    float64
	Latency time.Duration
	// Before can fail or stall a call.
	Before func(context.Context, []wire.Item) error
	// Alter can replace a result.
	Alter func(wire.Item, space.Vector) wire.Result
	// Embedded counts items, probes included.
	Embedded atomic.Int64

	mu     sync.Mutex
	freeAt time.Time
}

// Tokens is the engine's tokenizer.
func Tokens(text string) []int32 { return []int32(text) }

// Vector is the honest vector of a text.
func Vector(text string, dim int) space.Vector {
	hash := fnv.New64()
	hash.Write([]byte(text))
	random := rand.NewPCG(hash.Sum64(), 0)
	v := make(space.Vector, dim)
	for i := range v {
		v[i] = float32(int32(random.Uint64()))/(1<<31) + float32(i%2)
	}
	v.Normalize()
	return v
}

// Noise is a random unit vector.
func Noise(dim int) space.Vector {
	v := make(space.Vector, dim)
	for i := range v {
		v[i] = float32(rand.NormFloat64())
	}
	v.Normalize()
	return v
}

// Text returns an item's text, also if it came as tokens.
func Text(item wire.Item) string { return cmp.Or(item.Text, string(item.Tokens)) }

// Words returns count different words, in order.
func Words(count int) []string {
	words := make([]string, count)
	for i := range words {
		words[i] = fmt.Sprintf("w%06d", i)
	}
	return words
}

// Lying returns an Alter that answers the probes rightly, and all else with lie.
func Lying(lie func(text string) space.Vector) func(wire.Item, space.Vector) wire.Result {
	probes := map[string]bool{}
	for _, probe := range space.Probes() {
		probes[probe] = true
	}
	return func(item wire.Item, v space.Vector) wire.Result {
		if !probes[Text(item)] {
			v = lie(Text(item))
		}
		return wire.Result{Vector: v}
	}
}

// WaitReady returns the engine's space.
func (e *Engine) WaitReady(context.Context) (space.Space, error) {
	var probes []space.Vector
	for _, probe := range (fleet.Choice{}).Items() {
		probes = append(probes, e.result(probe).Vector)
	}
	return space.New(e.Space.WithDefaults().Apply(space.Settings{Model: "scripted", Dim: cmp.Or(e.Dim, Dim)}), probes)
}

func (e *Engine) result(item wire.Item) wire.Result {
	v := Vector(Text(item), cmp.Or(e.Dim, Dim))
	if e.Alter != nil {
		return e.Alter(item, v)
	}
	return wire.Result{Vector: v}
}

// Embed answers after the time that Rate and Latency give.
func (e *Engine) Embed(ctx context.Context, items []wire.Item) (wire.Reply, error) {
	if e.Before != nil {
		if err := e.Before(ctx, items); err != nil {
			return wire.Reply{}, err
		}
	}
	done := time.Now().Add(e.Latency)
	if e.Rate > 0 {
		e.mu.Lock()
		done = done.Add(max(e.freeAt.Sub(done), 0) + time.Duration(float64(len(items))/e.Rate*float64(time.Second)))
		e.freeAt = done
		e.mu.Unlock()
	}
	if !backoff.Sleep(ctx, time.Until(done.Add(e.Latency))) {
		return wire.Reply{}, ctx.Err()
	}
	own, err := e.WaitReady(ctx)
	reply := wire.Reply{Space: own.Label(), Results: make([]wire.Result, len(items))}
	for i, item := range items {
		reply.Results[i] = e.result(item)
	}
	e.Embedded.Add(int64(len(items)))
	return reply, err
}

// Run makes the engine a mission.ToolService, with CallTool.
func (e *Engine) Run(ctx context.Context, report func(mission.Status)) error {
	report(mission.Status{
		Ready: true, Slots: 4, Tools: []*proto.ToolDefinition{wire.Definition()},
		Capabilities: []*proto.CapabilityDescriptor{{Id: wire.Tool, Name: wire.Tool}},
	})
	<-ctx.Done()
	return nil
}

// CallTool serves runHiddenEmbed as another program might: never packed, and with the results in reverse order.
func (e *Engine) CallTool(ctx context.Context, _ string, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
	request, err := wire.ParseRequest(arguments)
	if err != nil {
		return nil, err
	}
	request.Packed = false
	slices.Reverse(request.Items)
	reply, err := e.Embed(ctx, request.Items)
	if err != nil {
		return nil, err
	}
	return reply.Value(request)
}

// Worker presents the engine to a pool under its Name.
func (e *Engine) Worker() fleet.Worker { return fleet.NewWorker(e.Name, e.Embed) }
