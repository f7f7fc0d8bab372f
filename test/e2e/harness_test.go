// Package e2e tests the fhsnode binary as its users run it.
package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// patience is generous, since a test must pass on a machine that is busy with others.
const patience = 3 * time.Minute

// binary is the fhsnode under test.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "fhsnode-e2e-")
	if err == nil {
		binary = filepath.Join(dir, "fhsnode")
		build := exec.Command("go", "build", "-o", binary, "../../cmd/fhsnode")
		build.Stderr = os.Stderr
		err = build.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "building fhsnode:", err)
		os.Exit(1)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	m.Run()
}

// needsModel marks a test that runs a real model.
func needsModel(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("runs a real model")
	}
}

// machine is one user's machine: it has state of its own, and shares only the downloaded models.
type machine struct {
	tb testing.TB
	// dir is the working folder, and holds the state.
	dir string
	// env is added to each command's environment.
	env []string
	// prefix runs each command, as `ip netns exec NAME` would.
	prefix []string
	// defaultTrust is for tests of whom a caller trusts. Without it, a command that has --bootstrap
	// uses that network's strangers, as with --provider any.
	defaultTrust bool
}

func newMachine(tb testing.TB) *machine {
	tb.Helper()
	dir, err := os.MkdirTemp("", "fhs") //nolint:usetesting // A socket's path must be short, which that of tb.TempDir is not.
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	return &machine{tb: tb, dir: dir}
}

// newDefaultMachine is a machine whose commands trust only whom they do by default.
func newDefaultMachine(tb testing.TB) *machine {
	tb.Helper()
	m := newMachine(tb)
	m.defaultTrust = true
	return m
}

func (m *machine) command(ctx context.Context, args ...string) *exec.Cmd {
	line := slices.Concat(m.prefix, []string{binary}, args)
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "FHS") })
	if !m.defaultTrust && (slices.Contains(args, "--bootstrap") || strings.Contains(strings.Join(m.env, " "), "FHSNODE_BOOTSTRAP=")) {
		inherited = append(inherited, "FHSNODE_PROVIDER=any")
	}
	cmd.Env, cmd.Dir = slices.Concat(inherited, []string{"XDG_STATE_HOME=" + m.dir}, m.env), m.dir
	cmd.WaitDelay = time.Second
	return cmd
}

// write makes a file in the machine's folder, and returns its path.
func (m *machine) write(name, content string) string {
	m.tb.Helper()
	path := filepath.Join(m.dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		m.tb.Fatal(err)
	}
	return path
}

// outcome is how a command ended.
type outcome struct {
	stdout, stderr string
	status         int
}

// run runs a command to its end.
func (m *machine) run(args ...string) outcome { m.tb.Helper(); return m.pipe("", args...) }

// pipe is run with standard input.
func (m *machine) pipe(stdin string, args ...string) outcome {
	m.tb.Helper()
	ctx, cancel := context.WithTimeout(m.tb.Context(), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := m.command(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); ctx.Err() != nil || (err != nil && !exited) {
		m.tb.Fatalf("fhsnode %q did not end: %v\n%s", args, err, &stderr)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// output runs a command that must succeed, and returns what it printed, trimmed.
func (m *machine) output(args ...string) string {
	m.tb.Helper()
	ended := m.run(args...)
	if ended.status != 0 {
		m.tb.Fatalf("fhsnode %q: status %d\n%s%s", args, ended.status, ended.stdout, ended.stderr)
	}
	return strings.TrimSpace(ended.stdout)
}

// decode is output for a command that prints JSON.
func (m *machine) decode(into any, args ...string) {
	m.tb.Helper()
	text := m.output(args...)
	if err := json.Unmarshal([]byte(text), into); err != nil {
		m.tb.Fatalf("fhsnode %q printed %q: %v", args, text, err)
	}
}

// fails runs a command that must fail and say why.
func (m *machine) fails(saying string, args ...string) {
	m.tb.Helper()
	if ended := m.run(args...); ended.status == 0 || !strings.Contains(ended.stderr, saying) {
		m.tb.Errorf("fhsnode %q: status %d, want a failure that says %q\n%s%s", args, ended.status, saying, ended.stdout, ended.stderr)
	}
}

// process is a command that runs in the background until the test ends.
type process struct {
	tb     testing.TB
	cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// start runs a command as it is. A node with --bootstrap needs --listen to stay on loopback; see node.
func (m *machine) start(args ...string) *process {
	m.tb.Helper()
	return startProcess(m.tb, m.command(context.Background(), args...))
}

func startProcess(tb testing.TB, cmd *exec.Cmd) *process {
	tb.Helper()
	p := &process{tb: tb, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = p, p
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	tb.Cleanup(func() {
		p.kill()
		if tb.Failed() {
			tb.Logf("%q:\n%s", cmd.Args[1:], p.log())
		}
	})
	return p
}

// node starts a node of that type on a free loopback port, and waits until it takes missions.
func (m *machine) node(nodeType string, args ...string) *process {
	m.tb.Helper()
	p := m.start(append([]string{"--type", nodeType, "--listen", "/ip4/127.0.0.1/tcp/0/ws"}, args...)...)
	if p.addr(); nodeType != "bootstrap" {
		p.await("ready for missions")
	}
	if slices.Contains(args, "--bootstrap") {
		p.await("joined the swarm")
	}
	return p
}

func (p *process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(text)
}

// log is all that the process has printed.
func (p *process) log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// await waits until the process has printed a match of pattern, and returns the match's last group.
func (p *process) await(pattern string) string {
	p.tb.Helper()
	expression := regexp.MustCompile(pattern)
	var match []string
	eventually(p.tb, "output that matches "+pattern, func() bool {
		exited := p.hasExited()
		if match = expression.FindStringSubmatch(p.log()); match == nil && exited {
			p.tb.Fatalf("the process ended without printing %q", pattern)
		}
		return match != nil
	})
	return match[len(match)-1]
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// addr is the address to give to --bootstrap.
func (p *process) addr() string {
	p.tb.Helper()
	return p.await(`(?:with: --bootstrap|It listens on) (\S+)\n`)
}

func (p *process) did() string { p.tb.Helper(); return p.await(` is (did:key:\S+)\n`) }

// stop asks for a clean stop, and returns the exit status.
func (p *process) stop() int {
	p.tb.Helper()
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	return p.wait()
}

// wait returns the exit status.
func (p *process) wait() int {
	p.tb.Helper()
	eventually(p.tb, "the process to end", p.hasExited)
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

func eventually(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	for start := time.Now(); !condition(); time.Sleep(2*time.Millisecond + time.Since(start)/50) {
		if time.Since(start) > patience {
			tb.Fatalf("waited %s for %s", patience, what)
		}
	}
}

// freeAddr returns a loopback host and port that nothing listens on.
func freeAddr(tb testing.TB) string {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	return listener.Addr().String()
}

// answer is what `ask --json` prints.
type answer struct {
	Content, Provider, Model, Producer, FinishReason string
	Cached                                           bool
}
