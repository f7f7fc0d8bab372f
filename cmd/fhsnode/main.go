// Command fhsnode puts a machine's model or tools on an FHS swarm, and asks that swarm for answers.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
	kongcompletion "github.com/jotaen/kong-completion"

	"github.com/fhsnode/fhsnode/internal/model"
)

// version is stamped by the release build.
var version string

type cli struct {
	Config  string           `help:"A TOML file of settings. Flags and the environment come before it." placeholder:"FILE" type:"path"`
	Verbose bool             `help:"Log more." short:"v"`
	Version kong.VersionFlag `help:"Print the version." env:"-"`

	Run        runCmd                    `cmd:"" default:"withargs" help:"Run a Star, a Satellite or a bootstrap node (the default; see run --help)."`
	Invite     inviteCmd                 `cmd:"" help:"Print the token that lets your other machines into your swarm, starting one if need be."`
	Join       joinCmd                   `cmd:"" help:"Put this user's nodes and callers in the swarm of a token."`
	Leave      leaveCmd                  `cmd:"" help:"Forget the saved swarm."`
	Demo       demoCmd                   `cmd:"" help:"Show a whole swarm at work on this machine, with a real model."`
	Ask        askCmd                    `cmd:"" help:"Ask a Star a question."`
	Search     searchCmd                 `cmd:"" help:"Search the swarm's knowledge bases, and print the passages with their files."`
	Call       callCmd                   `cmd:"" help:"Call a Satellite's tool, and print the result as JSON."`
	Embed      embedCmd                  `cmd:"" help:"Embed a list of words or texts on all Satellites."`
	Gateway    gatewayCmd                `cmd:"" help:"Serve the swarm over HTTP, as OpenAI's API."`
	Peers      peersCmd                  `cmd:"" help:"List the swarm's nodes."`
	ID         idCmd                     `cmd:"" help:"Print a DID, making its key if need be."`
	Cache      cacheCmd                  `cmd:"" help:"Look after a running Star's answer cache."`
	Doctor     doctorCmd                 `cmd:"" help:"Find out why a node does not work, and name the fix."`
	Completion kongcompletion.Completion `cmd:"" help:"Print the line that sets up completion in bash, zsh or fish."`

	readsFile bool
}

func main() {
	// quic-go would advise on UDP buffers at every start; missions travel on TCP where they can.
	_ = os.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true")
	os.Exit(execute(os.Args[1:]))
}

func newParser(commands *cli) *kong.Kong {
	return kong.Must(commands, kong.Name("fhsnode"), kong.DefaultEnvars("FHSNODE"), kong.NamedMapper("path", kong.MapperFunc(decodePath)),
		kong.Description("Share a machine's model or tools on an FHS swarm.\n\nStart with: fhsnode --type star beside your llama.cpp or Ollama, fhsnode --type satellite, or fhsnode demo.\nTo add machines: fhsnode invite."),
		kong.Vars{"version": "fhsnode " + buildVersion(), "demo_model": model.Demo}, kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}))
}

func execute(args []string) int {
	var commands cli
	parser := newParser(&commands)
	complete(parser)
	forgetEmptyVariables(parser.Model.Node)
	parsed, err := parser.Parse(args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "fhsnode: %s\nSee fhsnode --help. A node starts with fhsnode --type star|satellite|bootstrap, and fhsnode run --help lists its flags.\n", printable(err.Error()))
		if commands.readsFile {
			return exitSettings
		}
		return exitUsage
	}

	ctx, hurry := watchSignals()
	parsed.BindTo(ctx, (*context.Context)(nil))
	err = parsed.Run(newConsole(hurry, commands.Verbose, slog.LevelInfo))
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		return exitInterrupted
	}
	fmt.Fprintln(os.Stderr, "fhsnode:", printable(withFlagNames(withTrustAdvice(err).Error())))
	if errors.As(err, new(settingsError)) {
		return exitSettings
	}
	return exitFailure
}

// complete answers a shell that asks for completions, and then exits.
func complete(parser *kong.Kong) {
	// The library does not know that flags with no command are those of run.
	if program, flags, ok := strings.Cut(os.Getenv("COMP_LINE"), " -"); ok && !strings.Contains(program, " ") {
		_ = os.Setenv("COMP_LINE", program+" run -"+flags)
		if point, err := strconv.Atoi(os.Getenv("COMP_POINT")); err == nil {
			_ = os.Setenv("COMP_POINT", strconv.Itoa(point+len(" run")))
		}
	}
	kongcompletion.Register(parser)
}

// watchSignals ends ctx at the first interrupt and hurry at the second. A third kills the process.
func watchSignals() (ctx, hurry context.Context) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	ctx, stop := context.WithCancel(context.Background())
	hurry, stopNow := context.WithCancel(context.Background())
	go func() {
		<-signals
		stop()
		<-signals
		signal.Stop(signals)
		stopNow()
	}()
	return ctx, hurry
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(version, info.Main.Version)
	}
	return version
}
