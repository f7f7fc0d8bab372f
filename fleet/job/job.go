// Package job embeds a whole list into a file. It skips the keys that the file holds, keeps one
// space in it, and journals every batch, so that the same job carries on after any kind of stop.
package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/input"
	"github.com/fhsnode/fhsnode/fleet/internal/output"
	"github.com/fhsnode/fhsnode/fleet/ledger"
)

// Config describes a job.
type Config struct {
	Input   io.Reader
	Options input.Options
	Output  string
	Source  Source
	// Want and SpaceOf choose the space of a new output. What Want states must also hold for an old one.
	Want    space.Want
	SpaceOf string
	// ModelSource is the path or hub repo of a model that runs here. The output records it for later jobs.
	ModelSource string
	// Wait is how long to go on with nobody at work. The default is short at the start, where it is
	// likely to be a mistake, and long midway, where it is likely to be an outage.
	Wait time.Duration
	// OnFailure is told of each line that gets no vector.
	OnFailure func(Failure)
	// Progress gets a bar if it is a terminal, and otherwise a line now and then.
	Progress io.Writer
	Log      *slog.Logger
}

// Failure is a line of the input that has no vector in the output. Its reason is safe to print.
type Failure struct {
	Line   int
	Key    string
	Reason string
}

// Summary counts a job's keys. A repeated key counts once.
type Summary struct {
	// Added keys are new in the output. Changed ones had another input there, or a damaged vector.
	Added, Changed int
	// Resumed of those keys were computed by an earlier run.
	Resumed int
	// Skipped keys were in the output already.
	Skipped int
	Failed  int
	// Kept says that a journal of unfinished work stays beside the output.
	Kept bool
}

// place is an input key in input order: a row of the old output, or a key of the ledger.
type place struct {
	index int32
	line  int32 // zero for a row of the old output
}

type job struct {
	Config
	ledger  *ledger.Ledger
	old     *output.File
	inputs  []output.Digest // what the input gives for each row of old, or zero
	places  []place
	known   reservoir
	summary Summary
}

// Run does the job. Keys that fail are not an error: they are reported, counted and left out.
func Run(ctx context.Context, config Config) (Summary, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	path, workDir, err := output.Locate(config.Output)
	if err != nil {
		return Summary{}, err
	}
	j := &job{Config: config}
	j.Output = path
	j.ledger, err = ledger.Open(workDir, j.Log)
	if err != nil {
		return Summary{}, err
	}
	err = j.run(ctx, workDir)
	j.summary.Kept = j.journalMatters(err)
	if j.summary.Kept {
		return j.summary, cmp.Or(err, j.ledger.Close()) // On a full disk they are the same.
	}
	return j.summary, errors.Join(err, j.ledger.Remove())
}

// journalMatters reports whether the journal holds vectors that are in no output. After a job that
// has ended well, those are the work of a stopped job with another input.
func (j *job) journalMatters(runErr error) bool {
	unwritten := func(id ledger.ID) bool {
		_, written := j.old.Row(j.ledger.Item(id).Key)
		return !written
	}
	return runErr != nil && slices.ContainsFunc(j.ledger.Works(), func(w ledger.Work) bool { return w.Made > 0 }) ||
		slices.ContainsFunc(j.ledger.Leftovers(), unwritten)
}

func (j *job) run(ctx context.Context, workDir string) (err error) {
	if err := output.Recover(j.Output); err != nil {
		return err
	}
	j.old, err = output.Open(j.Output)
	if err != nil {
		return err
	}
	defer j.old.Close()
	if err := j.read(ctx); err != nil {
		return err
	}
	if err := j.adoptSpace(workDir); err != nil || j.ledger.Tally().Keys == 0 {
		return err
	}
	if err := j.fill(ctx); err != nil {
		return err
	}
	return j.write(ctx)
}

func (j *job) read(ctx context.Context) error {
	j.inputs = make([]output.Digest, len(j.old.Keys()))
	for record, err := range input.Read(j.Input, j.Options) {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if len(record.Tokens) > 0 {
			// Token ids mean nothing without their model.
			j.Want.Model = cmp.Or(j.Want.Model, space.DefaultModel)
		}
		if err := j.add(record); err != nil {
			j.fail(record.Line, record.Key, fleet.Printable(err.Error()))
		}
	}
	if len(j.places)+j.summary.Failed == 0 {
		return errors.New("the input holds no keys")
	}
	for row, key := range j.old.Keys() {
		if j.old.Damaged(row) {
			j.Log.Warn("a vector in the output is not the one that was written", "key", fmt.Sprintf("%.200s", key), "embedded_again", j.inputs[row] != 0)
		}
	}
	return j.ledger.Flush()
}

func (j *job) add(record input.Record) error {
	if err := cmp.Or(record.Err, j.old.CheckKey(record.Key)); err != nil {
		return err
	}
	if row, held := j.old.Row(record.Key); held {
		if err := record.Check(); err != nil {
			return err
		}
		digest, repeated := output.DigestOf(record.Item), j.inputs[row] != 0
		if repeated && digest != j.inputs[row] {
			return ledger.ErrConflict
		} else if repeated {
			return nil
		}
		j.inputs[row] = digest
		if cmp.Or(j.old.Input(row), digest) == digest && !j.old.Damaged(row) {
			j.summary.Skipped++
			j.places = append(j.places, place{index: int32(row)})
			j.known.offer(record.Item)
			return nil
		}
	}
	id, first, err := j.ledger.Add(record.Item)
	if first {
		j.places = append(j.places, place{index: int32(id), line: int32(record.Line)})
	}
	return err
}

func (j *job) fail(line int, key, reason string) {
	j.summary.Failed++
	if j.OnFailure != nil {
		j.OnFailure(Failure{Line: line, Key: key, Reason: reason})
	}
}

// adoptSpace pins the output's space, and refuses settings or a journal of another.
func (j *job) adoptSpace(workDir string) error {
	recorded, begun := j.old.Space(), j.ledger.Space()
	if recorded != nil {
		if err := j.Want.Check(recorded.Settings); err != nil {
			return fmt.Errorf("%s is of another space than this job asks for (%w): change the settings, or name another output", j.Output, err)
		}
	}
	var err error
	switch {
	case begun == nil && recorded != nil:
		return j.ledger.Pin(*recorded)
	case begun != nil && recorded != nil:
		err = recorded.Match(*begun)
	case begun != nil:
		err = j.Want.Check(begun.Settings)
	}
	if err != nil {
		return fmt.Errorf("the unfinished work in %s is of another space (%w): carry on with its settings, or delete that folder", workDir, err)
	}
	return nil
}

func (j *job) fill(ctx context.Context) error {
	task := Task{Ledger: j.ledger, Choice: fleet.Choice{Want: j.Want, SpaceOf: j.SpaceOf}, ModelSource: j.old.Source(), Log: j.Log}
	task.Patience = fleet.Patience{AtStart: cmp.Or(j.Wait, 30*time.Second), Midway: cmp.Or(j.Wait, 10*time.Minute)}
	if len(j.old.Keys()) > 0 && j.old.Space() == nil {
		var err error
		task.Choice.Known, err = j.known.samples(j.old)
		if err != nil {
			return err
		}
		j.Log.Info("the output has no recorded space, so some of its keys are embedded again", "keys", len(task.Choice.Known.Items))
		// Even a journal that lacks nothing must meet a source that reproduces them.
		j.ledger.Redo(ledger.ID(j.places[slices.IndexFunc(j.places, func(p place) bool { return p.line != 0 })].index))
	}
	tally := j.ledger.Tally()
	j.summary.Resumed = tally.Stored
	if tally.Stored == tally.Keys && !slices.ContainsFunc(j.ledger.Works(), func(w ledger.Work) bool { return w.Checked < w.Made }) {
		return nil
	}

	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	progress := newMeter(j.ledger, time.Now()) // Before any work, or that would pass for an earlier run's.
	watching.Go(func() { watch(ctx, progress, cmp.Or(j.Progress, io.Discard)) })
	defer watching.Wait()
	defer cancel()
	return j.Source(ctx, task)
}

// write puts the old keys that the input lacks first, and then the input's keys in its order.
func (j *job) write(ctx context.Context) error {
	rows := make([]place, 0, len(j.places)+len(j.inputs)-j.summary.Skipped)
	for row, digest := range j.inputs {
		if digest == 0 {
			rows = append(rows, place{index: int32(row)})
		}
	}
	for _, p := range j.places {
		if p.line == 0 {
			rows = append(rows, p)
			continue
		}
		item := j.ledger.Item(ledger.ID(p.index))
		oldRow, held := j.old.Row(item.Key)
		switch reason := j.ledger.Failure(ledger.ID(p.index)); {
		case reason != "" && held:
			j.fail(int(p.line), item.Key, reason+"; it keeps its old vector")
			rows = append(rows, place{index: int32(oldRow)})
		case reason != "":
			j.fail(int(p.line), item.Key, reason)
		case held:
			j.summary.Changed++
			rows = append(rows, p)
		default:
			j.summary.Added++
			rows = append(rows, p)
		}
	}
	if err := j.ledger.Flush(); err != nil || j.summary.Added+j.summary.Changed == 0 {
		return err
	}
	return j.old.Replace(ctx, output.Content{
		Space:  *cmp.Or(j.old.Space(), j.ledger.Space()),
		Source: cmp.Or(j.ModelSource, j.old.Source()),
		Rows:   len(rows),
		Row:    func(i int) (output.Row, error) { return j.row(rows[i]) },
	})
}

func (j *job) row(p place) (output.Row, error) {
	if p.line == 0 {
		return output.Row{Key: j.old.Keys()[p.index], Input: j.inputs[p.index]}, nil
	}
	item := j.ledger.Item(ledger.ID(p.index))
	return output.Row{Key: item.Key, Vector: j.ledger.Vector(ledger.ID(p.index)), Input: output.DigestOf(item)}, j.ledger.Flush()
}
