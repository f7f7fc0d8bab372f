package star

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

func neverAnswer(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

func TestAFrozenEngineGivesUpItsMissionsWithin15Seconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startScripted(t, enginetest.Config{}, Config{})
		synctest.Wait()
		r.engine.Reconfigure(enginetest.Config{Routes: map[string]http.HandlerFunc{"/v1/models": neverAnswer, "/v1/chat/completions": neverAnswer}})
		froze := time.Now()
		queued := make(chan error)
		go func() {
			_, err := r.Chat(t.Context(), question("Hi", nil), &turn{queued: make(chan struct{})})
			queued <- err
		}()
		_, running := r.try(question("Hi", nil))
		for _, err := range []error{running, <-queued} {
			if proto.CodeOf(err) != proto.UpstreamUnavailable || time.Since(froze) > 15*time.Second {
				t.Errorf("%v after %s", err, time.Since(froze))
			}
		}
		if down := r.await(func(s mission.Status) bool { return !s.Ready }); down.State != beacon.Down || modelNames(down) != "scripted" {
			t.Errorf("%+v", down)
		}
	})
}

func TestASlowEngineThatIsAliveKeepsItsMissions(t *testing.T) {
	for name, c := range map[string]struct {
		dialect enginetest.Dialect
		prefill time.Duration
		routes  map[string]http.HandlerFunc
	}{
		"it answers checks while it reads a prompt": {prefill: 5 * time.Minute},
		"it streams but is too busy for checks":     {routes: map[string]http.HandlerFunc{"/v1/models": neverAnswer}},
		"Ollama is busy loading the model":          {enginetest.Ollama, 5 * time.Minute, map[string]http.HandlerFunc{"/api/ps": neverAnswer}},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := startScripted(t, enginetest.Config{Dialect: c.dialect}, Config{})
			synctest.Wait()
			r.engine.Reconfigure(enginetest.Config{Dialect: c.dialect, Routes: c.routes, Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
				time.Sleep(c.prefill)
				for range 20 {
					time.Sleep(3 * time.Second)
					reply.Delta(`{"reasoning_content":"Hmm."}`)
				}
				reply.Text("Done.")
				reply.Finish("stop")
			}})
			_, err := r.try(question("Hi", nil))
			if statuses, _ := r.history(); err != nil || slices.ContainsFunc(statuses, func(s mission.Status) bool { return !s.Ready }) {
				t.Errorf("%s: %v, %+v", name, err, statuses)
			}
		})
	}
}

func TestARestartingEngineIsReportedWithItsModels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startScripted(t, enginetest.Config{CallsTools: true}, Config{})
		r.await(callsTools)
		r.engine.SetDown(true)
		r.await(func(s mission.Status) bool {
			return s.State == beacon.Down && callsTools(s) && modelNames(s) == "scripted"
		})
		r.engine.Reconfigure(enginetest.Config{Routes: map[string]http.HandlerFunc{
			"/v1/models": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		}})
		r.engine.SetDown(false)
		r.await(func(s mission.Status) bool {
			return s.State == beacon.Loading && callsTools(s) && modelNames(s) == "scripted"
		})
		r.engine.Reconfigure(enginetest.Config{CallsTools: true})
		if back := r.await(isReady); !callsTools(back) {
			t.Errorf("%+v", back)
		}
	})
}

func TestADownloadIsReportedAsLoadingAndItsFailureEndsRun(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "llama-server"), nil, 0o700); err != nil { //nolint:gosec // It must be found as a program.
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	failure := errors.New("no such repo")
	r := newRig(t, Config{ModelFile: "someone/Tiny-GGUF", Fetch: func(_ context.Context, progress func(string)) (string, string, error) {
		progress("Downloading: 10%")
		return "", "", failure
	}})
	err := r.Run(t.Context(), r.record)
	statuses, _ := r.history()
	if s := statuses[0]; !errors.Is(err, failure) || s.Ready || s.State != beacon.Loading || s.Problem != "Downloading: 10%" || modelNames(s) != "tiny" {
		t.Errorf("%v, %+v", err, statuses)
	}
}

func TestOnlyAMemberIsToldTheEnginesOwnCause(t *testing.T) {
	r := startScripted(t, enginetest.Config{Dialect: enginetest.Ollama, Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
		reply.Fail(500, `{"error":"model requires more system memory than 10.0.0.7:11434 has"}`)
	}}, Config{})
	for _, member := range []bool{false, true, true} {
		_, err := r.Chat(mission.WithRequester(t.Context(), mission.Requester{Member: member}), question("Hi", nil), new(turn))
		if _, log := r.history(); strings.Contains(err.Error(), "more system memory") != member || strings.Contains(err.Error(), "10.0.0.7") || strings.Contains(log, "system memory") {
			t.Errorf("member %t: %v\n%s", member, err, log)
		}
	}
	warning := r.await(func(s mission.Status) bool { return s.Ready && len(s.Warnings) == 1 }).Warnings[0]
	if !strings.Contains(warning, "HTTP 500") || !strings.Contains(warning, "restart the engine") || strings.Contains(warning, "more system memory") {
		t.Errorf("the warning lacks the cause or a fix, or quotes the engine: %s", warning)
	}
	r.engine.Reconfigure(enginetest.Config{Dialect: enginetest.Ollama})
	r.ask(question("Hi", nil))
	r.await(func(s mission.Status) bool { return len(s.Warnings) == 0 })
}
