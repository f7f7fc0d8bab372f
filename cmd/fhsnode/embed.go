package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/fhsnode/fhsnode/embedsat"
	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/input"
	"github.com/fhsnode/fhsnode/fleet/job"
	"github.com/fhsnode/fhsnode/gateway/protocol69"
	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/hub"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

type embedCmd struct {
	Input  string `arg:"" default:"-" help:"A word list, CSV, TSV or JSON Lines file, or - for standard input."`
	Output string `short:"o" required:"" placeholder:"FILE" help:"A .json, .jsonl or .npy file. Keys that it holds are skipped."`

	Format    input.Format  `group:"Input" placeholder:"FORMAT" help:"words, csv, tsv or jsonl (default: by the extension)."`
	Column    string        `group:"Input" placeholder:"NAME|N" help:"A table's column of texts, by its name in the header or by number."`
	KeyColumn string        `group:"Input" placeholder:"NAME|N" help:"A table's column of keys (default: each text is its own key)."`
	Header    bool          `group:"Input" help:"Skip the header of a table whose columns are given by number."`
	Delimiter string        `group:"Input" placeholder:"CHAR" help:"What separates a table's cells (default: found from the first rows)."`
	Quoting   input.Quoting `group:"Input" placeholder:"csv|none" help:"Whether a table's cells may stand in quotes (default: found from the rows)."`

	Model     string         `group:"Space" placeholder:"PATH|REPO" help:"Use only this model. Token ids, --local and --skymesh-url take Qwen2.5-0.5B without it."`
	Satellite satelliteFlags `group:"Space" embed:""`
	SpaceOf   proto.DID      `group:"Space" placeholder:"DID" help:"Take this Satellite's space for a new output."`

	Local     bool          `group:"Workers" help:"Embed in this process, with no swarm."`
	EngineURL string        `group:"Workers" placeholder:"URL" help:"With --local, a llama-server that is already running."`
	EngineKey string        `group:"Workers" placeholder:"KEY" help:"That engine's API key."`
	Skymesh   skymeshFlags  `group:"Workers" embed:""`
	Exclude   []proto.DID   `group:"Workers" placeholder:"DID" help:"Give this Satellite no work. Repeatable."`
	Wait      time.Duration `group:"Workers" placeholder:"TIME" help:"How long to wait when nobody can work (default: 30s at the start, 10m midway)."`
	Caller    callerFlags   `group:"Workers" embed:""`
}

// Validate is called by kong.
func (c *embedCmd) Validate() error {
	c.Delimiter = strings.ReplaceAll(c.Delimiter, `\t`, "\t")
	switch {
	case utf8.RuneCountInString(c.Delimiter) > 1 || strings.ContainsAny(c.Delimiter, "\" \r\n"):
		return errors.New(`--delimiter must be one character, such as ; or \t`)
	case c.Local && c.Skymesh.URL != "":
		return errors.New("choose --local or --skymesh-url")
	case !c.Local && c.EngineURL+c.Satellite.Engine+c.Satellite.FatStationURL != "":
		return errors.New("--engine, --engine-url and --fat-station-url need --local")
	}
	return c.Satellite.Space.validate()
}

func (c *embedCmd) Run(ctx context.Context, console *console) error {
	limitGarbage(embedHeapGrowth)
	config := job.Config{
		Input:   os.Stdin,
		Options: input.Options{Format: cmp.Or(c.Format, input.FormatOf(c.Input)), Column: c.Column, KeyColumn: c.KeyColumn, Header: c.Header, Quoting: c.Quoting},
		Output:  c.Output, Want: c.Satellite.Space.want(), SpaceOf: string(c.SpaceOf), Wait: c.Wait,
		Source:   func(ctx context.Context, task job.Task) error { return c.fill(ctx, console, task) },
		Progress: console.err, Log: console.log,
		OnFailure: func(f job.Failure) { console.say("failed: line %d, key %.200q: %s", f.Line, f.Key, f.Reason) },
	}
	for _, delimiter := range c.Delimiter {
		config.Options.Delimiter = delimiter
	}
	if c.Model != "" || c.Skymesh.URL != "" {
		config.Want.Model = model.ID(cmp.Or(c.Model, model.Default))
	}
	if c.Local && c.Model != "" && c.EngineURL+c.Satellite.FatStationURL == "" {
		config.ModelSource = absoluteIfLocal(c.Model)
	}
	if c.Input != "-" {
		file, err := os.Open(c.Input)
		if err != nil {
			return err
		}
		defer file.Close()
		config.Input = file
	}
	config.Input = interruptible(ctx, config.Input)

	summary, err := job.Run(ctx, config)
	if _, ambiguous := errors.AsType[*input.AmbiguousQuoteError](err); ambiguous {
		err = fmt.Errorf("%w: add --quoting none for separate rows, or --quoting csv for one cell", err)
	} else if errors.Is(err, fleet.ErrSeveralSpaces) {
		err = fmt.Errorf("%w\nChoose one with --space-of DID", err)
	}
	if err != nil {
		if summary.Kept {
			console.say("The work so far is kept: run the same command to carry on.")
		}
		return err
	}
	console.say("%s: %s", c.Output, describeSummary(summary))
	if summary.Failed > 0 {
		return fmt.Errorf("%d of the input's keys failed; they are listed above", summary.Failed)
	}
	return nil
}

func describeSummary(summary job.Summary) string {
	text := fmt.Sprintf("%d keys added", summary.Added)
	if summary.Changed > 0 {
		text += fmt.Sprintf(", %d changed", summary.Changed)
	}
	if summary.Resumed > 0 {
		text += fmt.Sprintf(" (%d from an earlier run)", summary.Resumed)
	}
	if summary.Skipped > 0 {
		text += fmt.Sprintf(", %d were there already", summary.Skipped)
	}
	return text
}

func (c *embedCmd) fill(ctx context.Context, console *console, task job.Task) error {
	switch {
	case c.Local:
		return c.fillLocally(ctx, console, task)
	case c.Skymesh.URL != "":
		client, err := protocol69.NewClient(c.Skymesh.URL, c.Skymesh.Token)
		if err != nil {
			return err
		}
		// Without a host name or a working folder, the name is only less sure to be this job's alone.
		host, _ := os.Hostname()
		output, _ := filepath.Abs(c.Output)
		return protocol69.Dispatcher{Client: client, Model: tokenModel(console, c.Model), Name: host + ":" + output}.Fill(ctx, task)
	}
	n, leave, err := c.Caller.join(ctx, console)
	if err == nil {
		defer leave()
		err = task.OverSwarm(ctx, swarmOf(n, c.Exclude...))
		if errors.Is(err, fleet.ErrNoWorker) {
			err = cmp.Or(n.Caller().CheckTrust(wire.Tool, ""), err)
		}
	}
	if err != nil && ctx.Err() == nil && (n == nil || errors.Is(err, fleet.ErrNoWorker)) {
		err = fmt.Errorf("%w; or add --local to embed in this process", err)
	}
	return err
}

func swarmOf(n *node.Node, exclude ...proto.DID) fleet.Swarm {
	return fleet.Swarm{Caller: n.Caller(), Roster: n.Roster(), Exclude: exclude}
}

func (c *embedCmd) fillLocally(ctx context.Context, console *console, task job.Task) error {
	config := c.Satellite.config(console, engineFlags{Model: c.Model, EngineURL: c.EngineURL, EngineKey: c.EngineKey})
	if pinned := task.Ledger.Space(); pinned != nil && (pinned.Pooling != space.Unknown || pinned.Native) && config.FatStationURL == "" {
		if c.Model == "" && c.EngineURL == "" {
			config.Model = findModel(pinned.Model, task.ModelSource)
			if config.Model == "" {
				return fmt.Errorf("%s was made with the model %.80q, which is not on this machine: give its path or repo with --model", c.Output, pinned.Model)
			}
		}
		config.Model = cmp.Or(config.Model, pinned.Model)
		config.Layer, config.Raw = pinned.Layer, pinned.Raw
		// The defaults are left unsaid, since an embedding model has a recipe of its own instead.
		if !pinned.Native && pinned.Lead != space.DefaultLead {
			config.Lead = &pinned.Lead
		}
		if !pinned.Native && pinned.Pooling != space.Mean {
			config.Pooling = pinned.Pooling
		}
	}
	satellite, err := embedsat.New(config)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = satellite.Run(ctx, nil) }) // WaitReady returns its error.
	defer running.Wait()
	defer stop()
	ready := ctx
	if c.EngineURL+config.FatStationURL != "" {
		// Only an engine that runs here can have a download to wait for.
		var cancel context.CancelFunc
		ready, cancel = context.WithTimeoutCause(ctx, task.Patience.AtStart, errors.New("the engine is not ready: start it, or check its URL"))
		defer cancel()
	}
	if _, err := satellite.WaitReady(ready); err != nil {
		return err
	}
	return task.Locally(ctx, satellite.Embed)
}

// absoluteIfLocal makes a model's path independent of the working folder. A hub repo stays as it is.
func absoluteIfLocal(ref string) string {
	path, err := filepath.Abs(ref)
	if _, statErr := os.Stat(path); err != nil || statErr != nil {
		return ref
	}
	return path
}

// findModel returns the path or repo of the model with a short name, or "". It prefers the source that an
// output records, and then a repo that has been downloaded. The probes show whether it has the right weights.
func findModel(id, recorded string) string {
	if _, err := os.Stat(recorded); recorded != "" && (err == nil || !filepath.IsAbs(recorded)) {
		return recorded
	}
	repos := []string{model.Default, model.Demo}
	if client, err := hub.FromEnv("", nil); err == nil {
		folders, _ := os.ReadDir(client.CacheDir) // A cache that cannot be read holds no model.
		for _, folder := range folders {
			if name, isModel := strings.CutPrefix(folder.Name(), "models--"); isModel {
				repos = append(repos, strings.Replace(name, "--", "/", 1))
			}
		}
	}
	for _, repo := range repos {
		if strings.EqualFold(model.ID(repo), id) {
			return repo
		}
	}
	return ""
}
