package e2e

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
)

func namespaceHosts(t *testing.T) func() siteHost {
	l := newSerialLab(t)
	return func() siteHost {
		h := l.host(l.internet)
		return siteHost{h.machine, h.ip, func(handler http.Handler) string { return h.serve("127.0.0.1:0", handler) }}
	}
}

func TestTheStatusPageFromAnotherMachine(t *testing.T) { runPageScenarios(t, namespaceHosts) }

// A machine that loses power closes no connection, and neither does a frozen process.
func TestTheStatusPageMarksAFrozenPeer(t *testing.T) {
	if testing.Short() {
		t.Skip("runs a browser")
	}
	t.Parallel()
	s := newSite(t, loopbackHosts(t))
	star, _ := s.star("desktop", enginetest.Config{})
	s.open(s.gateway("laptop"))
	s.awaitText(cardOf(s.hub), "router") // The peers have been asked.
	s.awaitText(cardOf(star), "idle")
	_ = star.cmd.Process.Signal(syscall.SIGSTOP)
	s.awaitText(cardOf(star), "not answering")
	_ = star.cmd.Process.Signal(syscall.SIGCONT)
	s.awaitText(cardOf(star), "idle")
}
