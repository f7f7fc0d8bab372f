package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/internal/backoff"
)

const (
	watchInterval = 10 * time.Second
	// An engine that answers nothing for this many intervals is hung; a swapping one gets a minute.
	watchMisses   = 6
	startLogBytes = 8 << 10
	startLogLines = 6
	// Builds from before October 2025 lack this flag, and also the cache that it limits.
	promptCacheFlag = "--cache-ram"
)

var (
	errPortTaken     = errors.New("another program took llama-server's port")
	errNoPromptCache = errors.New("this llama-server has no prompt cache to limit")
	errHung          = errors.New("llama-server stopped answering")
)

// runProcess runs one llama-server until it exits or hangs or ctx ends, and says why it is gone.
func (s *Server) runProcess(ctx context.Context, ready func(address string)) error {
	port, err := freePort(ctx)
	if err != nil {
		return fmt.Errorf("find a loopback port for llama-server: %w", err)
	}
	address := net.JoinHostPort("127.0.0.1", port)
	probe, err := NewClient("http://"+address, s.key)
	if err != nil {
		return err
	}
	defer probe.Close()

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var output startLog
	args := slices.Concat([]string{"--model", s.config.ModelFile}, s.config.Args, []string{"--host", "127.0.0.1", "--port", port})
	command := exec.CommandContext(ctx, s.program, args...) //nolint:gosec // The operator gives the flags.
	command.Env = append(withoutLlamaSettings(os.Environ()), "LLAMA_API_KEY="+s.key)
	command.Stdout, command.Stderr = &output, &output
	command.WaitDelay = time.Second

	// Linux signals the child when the thread that started it ends, so that thread must stay ours.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	release, err := startTethered(command)
	if err != nil {
		return fmt.Errorf("start llama-server: %w", err)
	}
	defer release()

	var watcher sync.WaitGroup
	watcher.Go(func() {
		// Unlike /health this needs the key, so another llama-server on the port does not pass for ours.
		loaded := func() bool { return probe.Get(ctx, "/props", new(Props)) == nil }
		if !backoff.Until(ctx, math.MaxInt64, loaded) {
			return
		}
		output.close()
		s.config.Log.Info("the engine is running", "pid", command.Process.Pid)
		ready(address)
		stop(watchForHang(ctx, probe))
	})
	_ = command.Wait() // ProcessState tells how it ended.
	stop(fmt.Errorf("llama-server ended (%s)", command.ProcessState))
	watcher.Wait()

	tail := output.tail()
	unknownFlag := regexp.MustCompile(`invalid argument: (-[\w-]+)`).FindStringSubmatch(tail)
	switch {
	case unknownFlag != nil && unknownFlag[1] == promptCacheFlag && slices.Contains(s.config.Args, promptCacheFlag):
		return errNoPromptCache
	case unknownFlag != nil:
		return fmt.Errorf("this llama-server does not know %s; unless that is a flag of your own, install a llama.cpp of October 2025 or later", unknownFlag[1])
	case strings.Contains(tail, "couldn't bind"):
		return errPortTaken
	case tail != "":
		return fmt.Errorf("%w while loading %s; check the model file and the engine's flags. Its last words:\n%s",
			context.Cause(ctx), s.config.ModelFile, tail)
	}
	return context.Cause(ctx)
}

// withoutFlag removes the first use of a flag that takes a value.
func withoutFlag(args []string, flag string) []string {
	at := slices.Index(args, flag)
	return slices.Concat(args[:at], args[min(at+2, len(args)):])
}

func freePort(ctx context.Context) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, err
}

// withoutLlamaSettings drops the variables that llama-server reads as flags. Inherited ones could open its
// address, write prompts to a log file or change its vectors.
func withoutLlamaSettings(environment []string) []string {
	return slices.DeleteFunc(environment, func(variable string) bool {
		return strings.HasPrefix(strings.ToUpper(variable), "LLAMA_")
	})
}

// watchForHang returns when the engine has stopped answering, or ctx has ended.
func watchForHang(ctx context.Context, probe *Client) error {
	for misses := 0; misses < watchMisses && ctx.Err() == nil; {
		interval, cancel := context.WithTimeout(ctx, watchInterval)
		misses++
		if probe.Get(interval, "/health", nil) == nil {
			misses = 0
		}
		<-interval.Done()
		cancel()
	}
	return cmp.Or(ctx.Err(), errHung)
}

// startLog keeps the end of what the engine prints while loading. Later output may quote prompts, and is dropped.
type startLog struct {
	mu     sync.Mutex
	text   []byte
	closed bool
}

func (l *startLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.text = append(l.text, p...)
		l.text = l.text[max(0, len(l.text)-startLogBytes):]
	}
	return len(p), nil
}

func (l *startLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text, l.closed = nil, true
}

func (l *startLog) tail() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines := strings.Split(strings.TrimSpace(string(l.text)), "\n")
	return strings.Join(lines[max(0, len(lines)-startLogLines):], "\n")
}
