package star

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/wake"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// rig is a running Star, seen as a node sees it.
type rig struct {
	*Star
	t       testing.TB
	engine  *enginetest.Engine
	changed chan struct{}
	stop    func()

	mu       sync.Mutex
	statuses []mission.Status
	logged   bytes.Buffer
}

// startScripted connects the Star to its engine in memory, so it works in simulated time.
func startScripted(t testing.TB, engine enginetest.Config, config Config) *rig {
	config.EngineURL = "http://127.0.0.1"
	r := newRig(t, config)
	r.engine = enginetest.New(engine)
	r.client = r.engine.Client(t)
	return r.start()
}

func newRig(t testing.TB, config Config) *rig {
	r := &rig{t: t, changed: make(chan struct{}, 1)}
	config.Log = slog.New(slog.NewTextHandler(r, &slog.HandlerOptions{Level: slog.LevelDebug}))
	var err error
	if r.Star, err = New(config); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) start() *rig {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := r.Run(ctx, r.record); err != nil {
			r.t.Error(err)
		}
	})
	r.stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(r.stop)
	r.await(isReady)
	return r
}

func (r *rig) record(status mission.Status) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.statuses = append(r.statuses, status)
	wake.Signal(r.changed)
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logged.Write(line)
}

func (r *rig) history() (statuses []mission.Status, log string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.statuses, r.logged.String()
}

func (r *rig) await(condition func(mission.Status) bool) mission.Status {
	r.t.Helper()
	for giveUp := time.After(5 * time.Minute); ; {
		statuses, log := r.history()
		if len(statuses) > 0 && condition(statuses[len(statuses)-1]) {
			return statuses[len(statuses)-1]
		}
		select {
		case <-r.changed:
		case <-giveUp:
			r.t.Fatalf("statuses: %v\n%s", statuses, log)
		}
	}
}

func isReady(status mission.Status) bool { return status.Ready }

func declares(status mission.Status, capability string) bool {
	return (&proto.Beacon{Capabilities: status.Capabilities}).Offers(capability)
}

func callsTools(status mission.Status) bool { return declares(status, proto.CapabilityChatTools) }

// turn records what a mission did with its turn.
type turn struct {
	// queued, if set, keeps the mission waiting for a slot until it is closed.
	queued   chan struct{}
	tookSlot bool
	deltas   []string
	details  proto.DetailsBuffer
}

func (t *turn) TakeSlot(ctx context.Context) error {
	if t.queued != nil {
		select {
		case <-t.queued:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	t.tookSlot = true
	return nil
}

func (t *turn) Delta(text string) { t.deltas = append(t.deltas, text) }

func (t *turn) Details(details *proto.DeltaDetails) { t.details.Add(details) }

func user(content string) *proto.Message { return &proto.Message{Role: "user", Content: content} }

func question(content string, options *proto.ChatOptions) *proto.ChatRequestMessage {
	return &proto.ChatRequestMessage{Messages: []*proto.Message{user(content)}, Options: options}
}

func weatherTool() []*proto.ToolDefinition {
	schema, _ := proto.SchemaFromJSON([]byte(`{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}`))
	return []*proto.ToolDefinition{{Name: "get_weather", Description: "Get the current weather in a city.", InputSchema: schema}}
}

func (r *rig) try(request *proto.ChatRequestMessage) (*proto.ChatCompletedMessage, error) {
	return r.Chat(r.t.Context(), request, new(turn))
}

// ask also checks what holds for every answer: a cached one takes no slot, and a generated one is streamed.
func (r *rig) ask(request *proto.ChatRequestMessage) *proto.ChatCompletedMessage {
	r.t.Helper()
	var mission turn
	completion, err := r.Chat(r.t.Context(), request, &mission)
	if err != nil {
		r.t.Fatal(err)
	}
	streamed := strings.Join(mission.deltas, "")
	if cached := completion.Report.Cached; cached == mission.tookSlot || cached && streamed != "" || !cached && streamed != completion.Content {
		r.t.Errorf("took a slot: %t, streamed %q for %v", mission.tookSlot, streamed, completion)
	}
	return completion
}
