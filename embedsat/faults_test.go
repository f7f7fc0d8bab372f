package embedsat

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/internal/engine"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/proto"
)

// scripted is an engine whose tokens are bytes, and that takes a second for a batch.
// It fails a batch with "!" in it, and gives NaN for "?".
type scripted struct {
	mu        sync.Mutex
	batches   []int
	cancelled int
	fault     error
	weights   float32
}

func (e *scripted) set(fault error, weights float32) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.fault, e.weights, e.batches = fault, weights, nil
}

func (e *scripted) seen() (batches []int, cancelled int) {
	synctest.Wait()
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.batches, e.cancelled
}

func (e *scripted) Tokenize(_ context.Context, text string) ([]int32, error) {
	return []rune(text), nil
}

func (e *scripted) Check(context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.fault
}

func (e *scripted) Embed(ctx context.Context, inputs [][]int32) ([][]float32, error) {
	select {
	case <-time.After(time.Second):
	case <-ctx.Done():
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if ctx.Err() != nil {
		e.cancelled++
		return nil, context.Cause(ctx)
	}
	e.batches = append(e.batches, len(inputs))
	vectors := make([][]float32, len(inputs))
	for i, tokens := range inputs {
		switch vectors[i] = []float32{float32(tokens[0]), float32(len(tokens)), e.weights}; tokens[0] {
		case '!':
			return nil, &engine.Error{Kind: engine.Failed, Reason: "the engine failed"}
		case '?':
			vectors[i][0] = float32(math.NaN())
		}
	}
	return vectors, e.fault
}

func startScripted(t *testing.T, foreign bool) (running, *scripted) {
	e := &scripted{}
	s := launch(t, Config{Raw: true}, func(context.Context, func(string)) (backend, error) {
		return backend{close: func() {}, connect: func(context.Context) (connection, error) {
			return connection{byTokens: e, model: "toy", dim: 3, vocab: 256, maxTokens: 100, foreign: foreign}, nil
		}}, nil
	})
	s.await(true)
	e.set(nil, 0)
	return s, e
}

func wantOwnVectors(t *testing.T, items []wire.Item, results []wire.Result) {
	t.Helper()
	for i, item := range items {
		if want := (space.Vector{float32(item.Text[0]), float32(len(item.Text)), 0}); !slices.Equal(results[i].Vector, want) {
			t.Errorf("%q got %v, %v", item.Text, results[i].Vector, results[i].Err)
		}
	}
}

func TestBadItemsCostNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := startScripted(t, true)
		items := texts("", "!", "?", "漢", strings.Repeat("a", 101), strings.Repeat("a", 20000))
		wants := []string{"empty", "fails on this input", "NaN", "outside", "101 tokens", "20000 bytes"}
		for n := 1; len(items) < 32; n++ {
			items = append(items, wire.Item{Text: strings.Repeat("b", n)})
		}
		results := s.embed(t, items)
		for i, want := range wants {
			if err := results[i].Err; err == nil || !strings.Contains(err.Error(), want) || results[i].Vector != nil {
				t.Errorf("item %d: error %v, want %q", i, err, want)
			}
		}
		wantOwnVectors(t, items[len(wants):], results[len(wants):])
		if len(s.statuses) > 0 {
			t.Errorf("bad input changed the status to %+v", <-s.statuses)
		}
	})
}

func TestAShortCallPassesLongOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, e := startScripted(t, false)
		var group sync.WaitGroup
		long := slices.Repeat(texts(strings.Repeat("z", 64)), 2*batchTokens/64)
		for range 3 {
			group.Go(func() { wantOwnVectors(t, long, s.embed(t, long)) })
		}
		synctest.Wait()
		began := time.Now()
		wantOwnVectors(t, texts("a"), s.embed(t, texts("a")))
		if batches, _ := e.seen(); time.Since(began) != time.Second || len(batches) != 2 {
			t.Errorf("the short call took %v, and the engine had %v by then; want it beside one long batch", time.Since(began), batches)
		}
		group.Wait()
		if batches, _ := e.seen(); len(batches) != 7 || slices.Max(batches) != batchTokens/64 {
			t.Errorf("batches of %v, want each long call in halves", batches)
		}
	})
}

func TestACallerThatLeavesStopsOnlyItsOwnWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, e := startScripted(t, false)
		ctx, leave := context.WithTimeout(t.Context(), time.Second/2)
		defer leave()
		go func() {
			if _, err := s.Embed(ctx, texts("a")); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("a caller that left got %v", err)
			}
		}()
		wantOwnVectors(t, texts("b"), s.embed(t, texts("b")))
		if _, cancelled := e.seen(); cancelled != 1 || len(s.statuses) > 0 {
			t.Errorf("%d batches were cancelled, and the status changed %d times", cancelled, len(s.statuses))
		}
	})
}

func TestABrokenEngineStopsTheBidsAndRecovers(t *testing.T) {
	for _, kind := range []engine.Kind{engine.Unavailable, engine.Failed, engine.Refused} {
		for _, busy := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				s, e := startScripted(t, false)
				e.set(&engine.Error{Kind: kind, Reason: "broken"}, 0)
				if busy {
					if _, err := s.Embed(t.Context(), texts("a", "b")); proto.CodeOf(err) != proto.UpstreamUnavailable {
						t.Errorf("a call got %v, and its items must not be blamed", err)
					}
				}
				if status := s.await(false); status.Problem != "broken" {
					t.Errorf("problem %q", status.Problem)
				}
				time.Sleep(10 * time.Minute)
				e.set(nil, 0)
				s.await(true)
				wantOwnVectors(t, texts("a"), s.embed(t, texts("a")))
			})
		}
	}
}

func TestASwappedEngineNeverAnswersUnderTheOldLabel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, e := startScripted(t, true)
		before := s.ready(t).Label()
		e.set(nil, 100)
		if reply, err := s.Embed(t.Context(), texts("a")); proto.CodeOf(err) != proto.UpstreamUnavailable {
			t.Errorf("got %v, %v", reply, err)
		}
		s.await(true)
		if reply, err := s.Embed(t.Context(), texts("a")); err != nil || reply.Space == before {
			t.Errorf("label %v, error %v", reply.Space, err)
		}
	})
}

func TestALoadingModelIsListedWithItsProgress(t *testing.T) {
	s := launch(t, Config{}, func(ctx context.Context, progress func(string)) (backend, error) {
		progress("Downloading: 10%")
		<-ctx.Done()
		return backend{}, ctx.Err()
	})
	s.await(false)
	if status := s.await(false); status.Problem != "Downloading: 10%" || status.State != beacon.Loading || status.Models[0].Id != space.DefaultModel {
		t.Errorf("status %+v", status)
	}
}

func TestToolCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := startScripted(t, false)
		single := func(model string, dim int, text string) *proto.DynamicValue {
			return wire.Request{Model: model, Dim: dim, Items: texts(text), Single: true}.Value()
		}
		value, err := s.CallTool(t.Context(), wire.Tool, single("Owner/Toy", 3, "ab"))
		if got := value.Get("embedB64").GetStringValue(); err != nil || got != (space.Vector{'a', 2, 0}).Base64() {
			t.Errorf("got %q, %v", got, err)
		}
		for _, c := range []struct {
			tool      string
			arguments *proto.DynamicValue
			want      proto.FhsErrorCode
		}{
			{"other", single("", 0, "a"), proto.UnsupportedCapability},
			{wire.Tool, single("qwen2.5-0.5b", 0, "a"), proto.UnsupportedCapability},
			{wire.Tool, single("", 896, "a"), proto.UnsupportedCapability},
			{wire.Tool, single("", 0, "漢"), proto.InvalidArguments},
			{wire.Tool, nil, proto.InvalidArguments},
		} {
			if _, err := s.CallTool(t.Context(), c.tool, c.arguments); proto.CodeOf(err) != c.want {
				t.Errorf("%s %v: error %v, want %v", c.tool, c.arguments, err, c.want)
			}
		}
	})
}

func TestAnInputThatIsTooLongIsRefusedBeforeTheRestIsComputed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, e := startScripted(t, false)
		request := wire.Request{AllOrNothing: true, Items: texts("a", strings.Repeat("b", 101))}
		value, _ := s.CallTool(t.Context(), wire.Tool, request.Value())
		reply, err := wire.ParseReply(value, request)
		if batches, _ := e.seen(); err != nil || len(batches) > 0 || !errors.Is(reply.Results[0].Err, wire.ErrSkipped) || errors.Is(reply.Results[1].Err, wire.ErrSkipped) {
			t.Errorf("results %v, %v, after the batches %v", reply.Results, err, batches)
		}
		if r := s.embed(t, []wire.Item{{Text: strings.Repeat("b", 20000), Truncate: true}})[0]; r.Err != nil || r.Tokens != 100 {
			t.Errorf("asked to cut: %v", r)
		}
	})
}

func TestWeightsThatCannotBeReadAreLoggedAndTakeTheSatelliteDown(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	dir := modeltest.Copy(t, modeltest.TinyQwen2(t))
	var log strings.Builder
	s := start(t, Config{Model: dir, Log: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelError}))})
	if err := os.Truncate(filepath.Join(dir, "model.safetensors"), 0); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if err := s.embed(t, texts("private"))[0].Err; err == nil || strings.Contains(err.Error(), dir) {
			t.Errorf("the caller is told %v", err)
		}
	}
	if strings.Count(log.String(), "model.safetensors") != 1 || strings.Contains(log.String(), "private") {
		t.Errorf("the log holds %q", &log)
	}
	s.await(true)
	if status := s.await(false); status.State != beacon.Down || !strings.Contains(status.Problem, "model's files") || strings.Contains(status.Problem, dir) {
		t.Errorf("it is %v, because %q", status.State, status.Problem)
	}
}
