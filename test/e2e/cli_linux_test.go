package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/node/nodetest"
)

func TestCallersFindAnotherUsersNodeOnItsUsualPort(t *testing.T) {
	lab := newLab(t)
	box := lab.host(lab.home(coneNAT))
	cert, key := nodetest.Certificate(t, time.Hour)
	for _, flags := range [][]string{{"--listen", "/ip4/0.0.0.0/tcp/4002/ws"}, {"--listen", "/ip4/0.0.0.0/tcp/4002"}, {"--tls-cert", cert, "--tls-key", key}} {
		star := box.star(flags...)
		box.env = append(box.env, "XDG_STATE_HOME="+t.TempDir())
		box.mustGreet()
		star.stop()
	}
}

func TestInviteAndLeaveSayOnceHowAnotherUsersServicesFollow(t *testing.T) {
	lab := newLab(t)
	box := lab.host(lab.home(coneNAT))
	box.star("--listen", "/ip4/127.0.0.1/tcp/4002").addr()
	box.start("--type", "bootstrap", "--listen", "/ip4/127.0.0.1/tcp/4001").addr()
	box.env = append(box.env, "XDG_STATE_HOME="+t.TempDir())
	for _, step := range []struct{ command, advice string }{{"invite", "join TOKEN"}, {"leave", "leave"}} {
		said := box.run(step.command).stderr
		if !strings.Contains(said, "port 4002 and on port 4001") || strings.Count(said, "sudo -u fhsnode fhsnode "+step.advice) != 1 {
			t.Errorf("%s said: %s", step.command, said)
		}
	}
}
