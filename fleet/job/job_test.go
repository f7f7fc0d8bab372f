package job_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/embedtest"
	"github.com/fhsnode/fhsnode/fleet/input"
	"github.com/fhsnode/fhsnode/fleet/internal/output"
	"github.com/fhsnode/fhsnode/fleet/job"
)

func configFor(path string, engine *embedtest.Engine, lines ...string) job.Config {
	return job.Config{
		Input: strings.NewReader(strings.Join(lines, "\n")), Output: path,
		Source: func(ctx context.Context, task job.Task) error { return task.Locally(ctx, engine.Embed) },
	}
}

func mustRun(t *testing.T, config job.Config, want job.Summary) {
	t.Helper()
	if got, err := job.Run(t.Context(), config); err != nil || got != want {
		t.Fatalf("got %+v, %v, want %+v", got, err, want)
	}
}

func mustRefuse(t *testing.T, config job.Config, phrase string) {
	t.Helper()
	before, _ := os.ReadFile(config.Output)
	_, err := job.Run(t.Context(), config)
	if after, _ := os.ReadFile(config.Output); err == nil || !strings.Contains(err.Error(), phrase) || !bytes.Equal(before, after) {
		t.Fatalf("got %v, want %q and the output as it was", err, phrase)
	}
}

// mustHold checks that the output is these keys in this order, each with its own vector, and has a space.
func mustHold(t *testing.T, path string, keys ...string) {
	t.Helper()
	file, err := output.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if !slices.Equal(file.Keys(), keys) || file.Space() == nil {
		t.Fatalf("the output holds %.200q, space recorded: %v", file.Keys(), file.Space() != nil)
	}
	for row, key := range keys {
		if v, err := file.Vector(row); err != nil || !slices.Equal(v, embedtest.Vector(key, embedtest.Dim)) {
			t.Fatalf("%s does not have its vector (%v)", key, err)
		}
	}
}

// otherWeights has the default settings and other vectors.
func otherWeights() *embedtest.Engine {
	return &embedtest.Engine{Alter: func(item wire.Item, _ space.Vector) wire.Result {
		return wire.Result{Vector: embedtest.Vector("other "+item.Text, embedtest.Dim)}
	}}
}

func TestAddingToEachFormat(t *testing.T) {
	for _, extension := range []string{".json", ".jsonl", ".npy"} {
		dir := t.TempDir()
		path, engine := filepath.Join(dir, "out"+extension), &embedtest.Engine{}
		mustRun(t, configFor(path, engine, "old", `"<é>\`, "c", "old"), job.Summary{Added: 3})
		engine.Embedded.Store(0)
		mustRun(t, configFor(path, engine, "a", `"<é>\`, "b", "c"), job.Summary{Added: 2, Skipped: 2})
		mustRun(t, configFor(path, nil, "a", "old"), job.Summary{Skipped: 2})
		mustHold(t, path, "old", "a", `"<é>\`, "b", "c")
		if extra := int(engine.Embedded.Load()) - len(space.Probes()); extra != 2 {
			t.Errorf("%d keys were computed, of which 2 were new", extra)
		}
		if left, _ := filepath.Glob(filepath.Join(dir, "*.partial")); left != nil {
			t.Errorf("%v was left behind", left)
		}
	}
}

// interrupt runs a job that stops at its third batch, and returns how many keys it had done.
func interrupt(t *testing.T, path string, words []string) int {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var stored int
	config := configFor(path, nil, words...)
	config.Source = func(ctx context.Context, task job.Task) error {
		engine := &embedtest.Engine{Before: func(context.Context, []wire.Item) error {
			if task.Ledger.Tally().Stored > 0 {
				stop()
			}
			return ctx.Err()
		}}
		err := task.Locally(ctx, engine.Embed)
		stored = task.Ledger.Tally().Stored
		return err
	}
	if summary, err := job.Run(ctx, config); !errors.Is(err, context.Canceled) || !summary.Kept {
		t.Fatalf("got %+v, %v", summary, err)
	}
	return stored
}

func TestResumeComputesOnlyWhatIsMissing(t *testing.T) {
	path, words := filepath.Join(t.TempDir(), "out.jsonl"), embedtest.Words(4000)
	mustRun(t, configFor(path, &embedtest.Engine{}, words[0]), job.Summary{Added: 1})
	done := interrupt(t, path, words)
	mustHold(t, path, words[0])
	// Neither a refusal nor a job with another input may cost the unfinished work.
	mustRefuse(t, configFor(path, otherWeights(), words...), "its probes differ")
	mustRun(t, configFor(path, &embedtest.Engine{}, "aside"), job.Summary{Added: 1, Kept: true})

	engine := &embedtest.Engine{}
	mustRun(t, configFor(path, engine, words...), job.Summary{Added: 3999, Resumed: done, Skipped: 1})
	mustHold(t, path, append([]string{"aside"}, words...)...)
	if computed := int(engine.Embedded.Load()) - len(space.Probes()); computed != 3999-done {
		t.Errorf("%d keys were computed, and %d were missing", computed, 3999-done)
	}
}

func TestFlagsMustFitTheSpace(t *testing.T) {
	path, words := filepath.Join(t.TempDir(), "out.json"), embedtest.Words(4000)
	early := func() job.Config {
		config := configFor(path, &embedtest.Engine{Space: space.Want{Layer: new(8)}}, words...)
		config.Want.Layer = new(8)
		return config
	}
	done := interrupt(t, path, words)
	mustRefuse(t, early(), "the unfinished work in")
	mustRun(t, configFor(path, &embedtest.Engine{}, words...), job.Summary{Added: 4000, Resumed: done})
	mustRefuse(t, early(), "the last layer instead of layer 8")
	mustRefuse(t, configFor(path, &embedtest.Engine{}, `{"key":"k","tokens":[1]}`), `instead of "qwen2.5-0.5b"`)
}

func TestAnOutputWithNoRecordIsEmbeddedAgainFirst(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ctxemb.json")
	// A record that another file has left behind must count for nothing.
	mustRun(t, configFor(path, otherWeights(), "cat"), job.Summary{Added: 1})
	foreign, _ := json.MarshalIndent(map[string][]float32{"cat": embedtest.Vector("cat", embedtest.Dim)}, "", "  ")
	if err := os.WriteFile(path, append([]byte("\ufeff"), foreign...), 0o600); err != nil {
		t.Fatal(err)
	}
	mustRefuse(t, configFor(path, otherWeights(), "dog"), "does not reproduce")
	mustRun(t, configFor(path, &embedtest.Engine{}, "dog"), job.Summary{Added: 1})
	mustHold(t, path, "cat", "dog")
}

func TestFailedKeysAreListedAndTriedAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.npy")
	line := func(key, text string) string { return fmt.Sprintf(`{"key":%q,"text":%q}`, key, text) }
	config := configFor(path, &embedtest.Engine{Alter: func(item wire.Item, v space.Vector) wire.Result {
		if item.Text == "b" {
			return wire.Result{Err: errors.New("too long\x1b[2J")}
		}
		return wire.Result{Vector: v}
	}}, line("a", "a"), line("b", "b"), line("a", "other"), line("two\nlines", "x"), line("empty", ""), line("c", "c"))
	var failures []string
	config.OnFailure = func(f job.Failure) { failures = append(failures, fmt.Sprintf("%d %.12s", f.Line, f.Reason)) }
	mustRun(t, config, job.Summary{Added: 2, Failed: 4})
	if want := []string{"3 the key was ", "4 the keys fil", "5 the input is", "2 too long [2J"}; !slices.Equal(failures, want) {
		t.Errorf("got %q", failures)
	}
	mustRun(t, configFor(path, &embedtest.Engine{}, "a", "b", "c"), job.Summary{Added: 1, Skipped: 2})
	mustHold(t, path, "a", "b", "c")
}

func TestAKeyWhoseTextChangesIsEmbeddedAgain(t *testing.T) {
	for _, extension := range []string{".json", ".jsonl", ".npy"} {
		path, engine := filepath.Join(t.TempDir(), "out"+extension), &embedtest.Engine{}
		line := func(key, text string) string { return fmt.Sprintf(`{"key":%q,"text":%q}`, key, text) }
		mustRun(t, configFor(path, engine, line("a", "draft"), line("b", "b"), line("c", "draft")), job.Summary{Added: 3})
		mustRun(t, configFor(path, engine, line("a", "a"), line("b", "b"), line("b", "other")), job.Summary{Changed: 1, Skipped: 1, Failed: 1})
		refusing := &embedtest.Engine{Alter: embedtest.Lying(func(string) space.Vector { return nil })}
		mustRun(t, configFor(path, refusing, "c"), job.Summary{Failed: 1})
		mustRun(t, configFor(path, engine, "a", "b", "c"), job.Summary{Changed: 1, Skipped: 2})
		mustHold(t, path, "a", "b", "c")

		// An output with no record of its texts is taken as it is, and has one once it is written again.
		if err := os.Remove(path + ".origins"); err != nil {
			t.Fatal(err)
		}
		mustRun(t, configFor(path, engine, line("a", "unknown"), line("d", "d")), job.Summary{Added: 1, Skipped: 1})
		mustRun(t, configFor(path, engine, "a", "b"), job.Summary{Changed: 1, Skipped: 1})
	}
}

func TestADamagedVectorIsReportedAndEmbeddedAgain(t *testing.T) {
	for _, extension := range []string{".json", ".jsonl", ".npy"} {
		path, engine := filepath.Join(t.TempDir(), "out"+extension), &embedtest.Engine{}
		mustRun(t, configFor(path, engine, "a", "b", "c"), job.Summary{Added: 3})
		content, _ := os.ReadFile(path)
		at := len(content)/2 + bytes.IndexAny(content[len(content)/2:], "2345")
		if extension == ".json" {
			at = len(content)/2 + bytes.Index(content[len(content)/2:], []byte(",0.0")) + 3
		}
		content[at] ^= 1
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		var log strings.Builder
		config := configFor(path, engine, "a", "b", "c")
		config.Log = slog.New(slog.NewTextHandler(&log, nil))
		mustRun(t, config, job.Summary{Changed: 1, Skipped: 2})
		mustHold(t, path, "a", "b", "c")
		if !strings.Contains(log.String(), "key=b") {
			t.Errorf("the log says %q", &log)
		}
	}
}

func TestEveryRowOfATableWithQuoteMarksGetsItsVector(t *testing.T) {
	path, texts := filepath.Join(t.TempDir(), "out.jsonl"), []string{`"Come here, she said.`, "Go", `The board measures 12"`}
	config := configFor(path, &embedtest.Engine{}, "id\ttext", "2\t"+texts[0], "3\t"+texts[1], "4\t"+texts[2])
	config.Options = input.Options{Format: input.TSV, Column: "text"}
	mustRun(t, config, job.Summary{Added: 3})
	mustHold(t, path, texts...)
}

func TestProgressShowsEachShare(t *testing.T) {
	var progress strings.Builder
	config := configFor(filepath.Join(t.TempDir(), "out.json"), &embedtest.Engine{}, "a", "b")
	config.Progress = &progress
	if mustRun(t, config, job.Summary{Added: 2}); !strings.Contains(progress.String(), "2/2 keys") || !strings.Contains(progress.String(), "local 100%") {
		t.Errorf("got %q", &progress)
	}
}
