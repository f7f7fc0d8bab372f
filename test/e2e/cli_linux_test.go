package e2e

import (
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
