package e2e

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"
)

// browser is one tab of headless Chromium, driven by the DevTools protocol over a pipe.
type browser struct {
	tb       testing.TB
	commands *os.File
	pipe     *os.File
	replies  *bufio.Reader
	session  string
	lastID   int
	// events are those that have come so far.
	events []devToolsMessage
}

type devToolsMessage struct {
	ID                    int
	Method                string
	Params, Result, Error json.RawMessage
}

type devToolsParams = map[string]any

// startBrowser runs Chromium on the machine. It resolves no name, and so reaches only the addresses that it is given.
func (m *machine) startBrowser() *browser {
	tb := m.tb
	tb.Helper()
	line := slices.Concat(m.prefix, []string{"chromium", "--headless", "--remote-debugging-pipe", "--user-data-dir=" + m.dir, "--disable-gpu", "--disable-quic",
		"--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--hide-scrollbars",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE 198.51.100.*"})
	chromium := exec.Command(line[0], line[1:]...)
	if os.Geteuid() == 0 {
		chromium.Args = append(chromium.Args, "--no-sandbox") // It does not start as root otherwise.
	}
	pipe := func() (read, write *os.File) {
		read, write, err := os.Pipe()
		if err != nil {
			tb.Fatal(err)
		}
		return read, write
	}
	theirIn, ourOut := pipe()
	ourIn, theirOut := pipe()
	defer theirIn.Close()
	defer theirOut.Close()
	chromium.ExtraFiles, chromium.WaitDelay = []*os.File{theirIn, theirOut}, time.Second
	running := startProcess(tb, chromium)
	tb.Cleanup(func() {
		ourOut.Close() // Chromium quits, with its children, when its pipe closes.
		running.wait()
		ourIn.Close()
	})

	b := &browser{tb: tb, commands: ourOut, pipe: ourIn, replies: bufio.NewReader(ourIn)}
	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", devToolsParams{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", devToolsParams{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	return b
}

// call decodes the result into into, unless that is nil.
func (b *browser) call(method string, params devToolsParams, into any) {
	b.tb.Helper()
	b.lastID++
	command, _ := json.Marshal(struct {
		ID      int            `json:"id"`
		Method  string         `json:"method"`
		Params  devToolsParams `json:"params,omitempty"`
		Session string         `json:"sessionId,omitempty"`
	}{b.lastID, method, params, b.session})
	_, _ = b.commands.Write(append(command, 0)) // A failure shows in the read.
	_ = b.pipe.SetReadDeadline(time.Now().Add(patience))
	for {
		var message devToolsMessage
		text, err := b.replies.ReadBytes(0)
		if err == nil {
			err = json.Unmarshal(text[:len(text)-1], &message)
		}
		if err == nil && message.ID == b.lastID && message.Error == nil && into != nil {
			err = json.Unmarshal(message.Result, into)
		}
		if err != nil || message.Error != nil {
			b.tb.Fatalf("%s: %v %s", method, err, message.Error)
		}
		if message.ID == b.lastID {
			return
		}
		b.events = append(b.events, message)
	}
}

// evaluate returns a JavaScript expression's value as text.
func (b *browser) evaluate(expression string) string {
	b.tb.Helper()
	var outcome struct{ Result struct{ Value string } }
	b.call("Runtime.evaluate", devToolsParams{"expression": "String(" + expression + ")"}, &outcome)
	return outcome.Result.Value
}
