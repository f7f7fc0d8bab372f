//go:build unix

package engine

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// The test binary stands in for llama-server, and for a node that runs one.
func TestMain(m *testing.M) {
	switch {
	case slices.Contains(os.Args, "--port"):
		actAsEngine()
	case slices.Contains(os.Args, "--act-as-node"):
		actAsNode()
	default:
		m.Run()
	}
}

type engineFacts struct {
	PID, Group  int
	Host        string
	Environment []string
}

func actAsEngine() {
	flag := func(name string) string { return os.Args[slices.Index(os.Args, name)+1] }
	if flag("--model") == "corrupt.gguf" {
		fmt.Fprintln(os.Stderr, "invalid magic characters")
		os.Exit(1)
	}
	for _, newer := range []string{"--cache-ram", "--kv-unified"} {
		if flag("--model") == "old-build.gguf" && slices.Contains(os.Args, newer) {
			fmt.Fprintln(os.Stderr, "error: invalid argument:", newer)
			os.Exit(1)
		}
	}
	_ = http.ListenAndServe(net.JoinHostPort(flag("--host"), flag("--port")), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+os.Getenv("LLAMA_API_KEY") {
			w.WriteHeader(http.StatusUnauthorized)
		}
		if r.URL.Path == "/facts" {
			fmt.Fprintln(os.Stderr, "a secret prompt")
		}
		_ = json.NewEncoder(w).Encode(engineFacts{os.Getpid(), syscall.Getpgrp(), flag("--host"), os.Environ()})
	}))
}

func actAsNode() {
	server, _ := NewServer(ServerConfig{})
	go func() { _ = server.Run(context.Background()) }()
	_ = server.WaitStarted(context.Background())
	fmt.Println(*server.address.Load())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// installEngine makes the test binary the only llama-server on PATH.
func installEngine(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.Symlink(self, filepath.Join(dir, "llama-server")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
}

func runServer(t *testing.T, log io.Writer) (server *Server, stop func()) {
	installEngine(t)
	server, err := NewServer(ServerConfig{Log: slog.New(slog.NewTextHandler(log, nil))})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Run(ctx); err != nil {
			t.Error(err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	if err := server.WaitStarted(ctx); err != nil {
		t.Fatal(err)
	}
	return server, stop
}

func factsOf(t *testing.T, server *Server) (facts engineFacts) {
	if err := server.Client().Get(t.Context(), "/facts", &facts); err != nil {
		t.Fatal(err)
	}
	return facts
}

func TestTheEngineIsOnLoopbackWithAKeyAndNoInheritedSettings(t *testing.T) {
	t.Setenv("LLAMA_ARG_POOLING", "last")
	t.Setenv("LLAMA_LOG_FILE", "prompts.log")
	t.Setenv("LLAMA_API_KEY", "guessable")
	t.Setenv("CUDA_VISIBLE_DEVICES", "1")
	server, _ := runServer(t, io.Discard)
	facts := factsOf(t, server)
	settings := slices.DeleteFunc(slices.Clone(facts.Environment), func(v string) bool { return !strings.HasPrefix(v, "LLAMA_") })
	if len(settings) != 1 || len(settings[0]) < len("LLAMA_API_KEY=")+26 {
		t.Errorf("settings: %q", settings)
	}
	if facts.Host != "127.0.0.1" || !slices.Contains(facts.Environment, "CUDA_VISIBLE_DEVICES=1") {
		t.Errorf("host %s, or the GPU choice was lost", facts.Host)
	}
	if facts.Group == syscall.Getpgrp() {
		t.Error("Ctrl-C would reach the engine before missions have finished")
	}
}

func TestAKilledEngineComesBackAndStopsWithRun(t *testing.T) {
	var log bytes.Buffer
	server, stop := runServer(t, &log)
	facts := factsOf(t, server)
	first := facts.PID
	if err := syscall.Kill(first, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	for facts.PID == first {
		<-server.Changes()
		_ = server.Client().Get(t.Context(), "/facts", &facts)
	}
	stop()
	if syscall.Kill(facts.PID, 0) == nil {
		t.Error("the engine outlived Run")
	}
	if err := server.Client().Get(t.Context(), "/health", nil); KindOf(err) != Unavailable {
		t.Errorf("after Run: %v", err)
	}
	if !strings.Contains(log.String(), "signal: killed") || strings.Contains(log.String(), "secret") {
		t.Errorf("log:\n%s", &log)
	}
}

func TestAnEngineThatCannotLoadEndsRunWithItsWords(t *testing.T) {
	installEngine(t)
	server, _ := NewServer(ServerConfig{ModelFile: "corrupt.gguf"})
	for _, err := range []error{server.Run(t.Context()), server.WaitStarted(t.Context())} {
		if err == nil || !strings.Contains(err.Error(), "invalid magic") || !strings.Contains(err.Error(), "corrupt.gguf") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAnOldLlamaServerRunsOrTheErrorNamesTheBuild(t *testing.T) {
	installEngine(t)
	for says, args := range map[string][]string{"": {"--cache-ram", "256", "--jinja"}, "does not know --kv-unified": {"--cache-ram", "0", "--kv-unified"}} {
		server, _ := NewServer(ServerConfig{ModelFile: "old-build.gguf", Args: args})
		ctx, stop := context.WithCancel(t.Context())
		go func() { _ = server.WaitStarted(ctx); stop() }()
		err := server.Run(ctx)
		if says == "" && err != nil || says != "" && (err == nil || !strings.Contains(err.Error(), says) || !strings.Contains(err.Error(), "October 2025")) {
			t.Errorf("%q: %v", args, err)
		}
	}
}

func TestAMissingProgramNamesTheFix(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := NewServer(ServerConfig{}); err == nil || !strings.Contains(err.Error(), "install llama.cpp") {
		t.Errorf("got %v", err)
	}
}

func TestNoEngineOutlivesAKilledNode(t *testing.T) {
	installEngine(t)
	// The engine inherits this pipe through the node, so it closes when both are gone.
	alive, held, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer alive.Close()
	node := exec.CommandContext(t.Context(), os.Args[0], "--act-as-node")
	node.ExtraFiles = []*os.File{held}
	stdin, _ := node.StdinPipe()
	defer stdin.Close()
	stdout, _ := node.StdoutPipe()
	if err := node.Start(); err != nil {
		t.Fatal(err)
	}
	held.Close()
	if address, _ := bufio.NewReader(stdout).ReadString('\n'); !strings.HasPrefix(address, "127.0.0.1:") {
		t.Fatalf("the engine did not start: %q", address)
	}
	_ = node.Process.Kill()
	_ = node.Wait()
	_ = alive.SetReadDeadline(time.Now().Add(time.Minute))
	if _, err := io.ReadAll(alive); err != nil {
		t.Errorf("the engine is still running: %v", err)
	}
}

func TestAnEngineThatStopsAnsweringCountsAsHung(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		probe, _ := NewClientWithDialer("http://127.0.0.1", "", func(context.Context, string, string) (net.Conn, error) {
			ours, theirs := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, theirs) }()
			return ours, nil
		})
		began := time.Now()
		if err := watchForHang(t.Context(), probe); err == nil || time.Since(began) < time.Minute {
			t.Errorf("%v after %s", err, time.Since(began))
		}
	})
}
