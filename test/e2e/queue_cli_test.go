package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
)

func (m *machine) awaitListed(pattern string) {
	m.tb.Helper()
	eventually(m.tb, "peers to list "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(m.output("peers")) })
}

func TestAskWaitsItsTurnOnAFullStar(t *testing.T) {
	release := make(chan struct{})
	engine := enginetest.Start(t, enginetest.Config{Slots: 1, Chat: func(reply *enginetest.Reply, request enginetest.Request) {
		select {
		case <-release:
		case <-t.Context().Done():
		}
		enginetest.Say(request.Question())(reply, request)
	}})
	m := newMachine(t)
	m.node("star", "--engine-url", engine.URL)
	m.awaitListed(`scripted +ready`)

	// These are more than the Star's one slot and its own queue hold.
	asks := make(map[string]*process)
	for letter := range strings.SplitSeq("abcdefghijklmnop", "") {
		asks[letter] = m.start("ask", "question "+letter)
	}
	m.awaitListed(`scripted +full`)
	eventually(t, "an ask to say that it waits", func() bool {
		for _, ask := range asks {
			if strings.Contains(ask.log(), "Waiting for a provider") {
				return true
			}
		}
		return false
	})
	close(release)
	for letter, ask := range asks {
		if ask.wait() != 0 || !strings.Contains(ask.log(), "question "+letter) {
			t.Errorf("the question %s got: %s", letter, ask.log())
		}
	}
}

func TestAskWaitsForAnEngineThatIsRestarting(t *testing.T) {
	m, engine := newMachine(t), enginetest.Start(t, enginetest.Config{})
	m.node("star", "--engine-url", engine.URL)
	engine.SetDown(true)
	ask := m.start("ask", "--model", "scripted", "hi")
	m.awaitListed(`scripted +(down|loading)`)
	engine.SetDown(false)
	if ask.wait() != 0 || !strings.Contains(ask.log(), "Hello, world.") {
		t.Error(ask.log())
	}
}
