package e2e

import "testing"

func TestCallersFindAnotherUsersNodeOnItsUsualPort(t *testing.T) {
	lab := newLab(t)
	box := lab.host(lab.home(coneNAT))
	box.star("--listen", "/ip4/0.0.0.0/tcp/4002/ws")
	box.env = append(box.env, "XDG_STATE_HOME="+t.TempDir())
	box.mustGreet()
	box.output("doctor")
}
