package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func TestTheUnitRestartsOnlyWhatARestartCanMend(t *testing.T) {
	unit, err := os.ReadFile("../../packaging/fhsnode@.service")
	if err != nil {
		t.Fatal(err)
	}
	final := strings.Fields(regexp.MustCompile(`(?m)^RestartPreventExitStatus=(.*)`).FindStringSubmatch(string(unit))[1])
	restarts := func(status int) bool { return status != 0 && !slices.Contains(final, strconv.Itoa(status)) }

	m := newMachine(t)
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "mistyped") {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Retry-After", "86400")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer hub.Close()
	m.env = []string{"HF_ENDPOINT=" + hub.URL, "HF_HOME=" + m.dir, "XDG_CACHE_HOME=" + m.dir}
	running := newMachine(t).node("bootstrap")
	taken, _, _ := strings.Cut(running.addr(), "/p2p/")

	const satellite = "type = 'satellite'\nlisten = ['/ip4/127.0.0.1/tcp/0/ws']\n"
	for settings, want := range map[string]bool{
		satellite + "model = 'owner/mistyped'":           false,
		satellite + "model = '/models/absent.gguf'":      false,
		satellite + "modle = 'owner/name'":               false,
		satellite + "slots = -1":                         false,
		"name = 'no type'":                               false,
		satellite + "model = 'owner/busy'":               true,
		"type = 'bootstrap'\nlisten = ['" + taken + "']": true,
	} {
		if ended := m.run("--config", m.write("node.toml", settings)); ended.status == 0 || restarts(ended.status) != want {
			t.Errorf("with %q the unit must restart: %v; got %+v", settings, want, ended)
		}
	}

	// Go ends on this signal as it does on a panic.
	_ = running.cmd.Process.Signal(syscall.SIGQUIT)
	if status := running.wait(); !restarts(status) {
		t.Errorf("a crash ends with status %d, which is not restarted", status)
	}
}
