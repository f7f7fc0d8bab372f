package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

func (b *browser) awaitText(id, want string) {
	b.tb.Helper()
	eventually(b.tb, "#"+id+" to show "+want, func() bool {
		return strings.Contains(b.evaluate(`document.getElementById("`+id+`")?.textContent`), want)
	})
}

// screenshot saves the page in both colour schemes, in the folder that FHSNODE_TEST_SCREENSHOTS names.
func (b *browser) screenshot() {
	dir, backgrounds := cmp.Or(os.Getenv("FHSNODE_TEST_SCREENSHOTS"), b.tb.TempDir()), map[string]bool{}
	for _, scheme := range []string{"light", "dark"} {
		b.call("Emulation.setEmulatedMedia", devToolsParams{"features": []devToolsParams{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
		backgrounds[b.evaluate("getComputedStyle(document.body).backgroundColor")] = true
		var picture struct{ Data []byte }
		b.call("Page.captureScreenshot", nil, &picture)
		if err := os.WriteFile(filepath.Join(dir, "status-"+scheme+".png"), picture.Data, 0o600); err != nil {
			b.tb.Fatal(err)
		}
	}
	if len(backgrounds) != 2 {
		b.tb.Error("light and dark look alike")
	}
}

func TestTheStatusPageInABrowser(t *testing.T) {
	if testing.Short() {
		t.Skip("runs a browser")
	}
	const markup = `<img src=x onerror="document.title='run'"><b>`
	script := func(reply *enginetest.Reply, request enginetest.Request) {
		if reply.Text("A secret answer."); request.Question() == "A long secret" {
			<-reply.Context().Done()
		}
		reply.Finish("stop")
	}
	hub := newMachine(t).node("bootstrap")
	join := func(role, name string, args ...string) *process {
		return newMachine(t).node(role, append(args, "--bootstrap", hub.addr(), "--name", name)...)
	}
	engine := enginetest.Start(t, enginetest.Config{Model: "qwen2.5-7b", Chat: script})
	self := join("star", "desktop", "--engine-url", engine.URL, "--cache", "--http", "0", "--http-token", gatewayToken)
	join("star", "mac-mini", "--engine-url", enginetest.Start(t, enginetest.Config{Model: "llama-3.2-3b", Chat: script}).URL)
	join("star", "old-laptop", "--engine-url", enginetest.Start(t, enginetest.Config{Model: "smollm2-135m", Chat: script}).URL)
	join("satellite", "nas", "--model", modeltest.TinyQwen2(t))
	join("satellite", "raspberry-pi", "--model", modeltest.TinyQwen2(t))

	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	client := openAIClient(self.httpURL())
	for _, question := range []string{"One secret", "Two secrets", "One secret"} {
		if _, err := client.Chat.Completions.New(ctx, openAIQuestion(question), option.WithJSONSet("model", "qwen2.5-7b")); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []openai.ChatModel{"qwen2.5-7b", "llama-3.2-3b", "llama-3.2-3b"} {
		if stream := client.Chat.Completions.NewStreaming(ctx, openAIQuestion("A long secret"), option.WithJSONSet("model", name)); !stream.Next() {
			t.Fatal(stream.Err())
		}
	}

	b := startBrowser(t)
	for _, domain := range []string{"Network", "Runtime", "Log"} {
		b.call(domain+".enable", nil, nil)
	}
	b.call("Emulation.setDeviceMetricsOverride", devToolsParams{"width": 1120, "height": 880, "deviceScaleFactor": 1, "mobile": false}, nil)
	b.call("Page.navigate", devToolsParams{"url": strings.Replace(self.httpURL(), "//", "//:"+gatewayToken+"@", 1)}, nil)
	for _, shown := range [][2]string{
		{"state", "Ready"}, {"swarm", "raspberry-pi"}, {"swarm", "bootstrap"}, {"missions", "Chatonmac-mini"}, {"totals", "Missions served3"},
		{"cache", "monster1968842/4096"}, {"nodes", "mac-ministarllama-3.2-3b2/"},
	} {
		b.awaitText(shown[0], shown[1])
	}
	if b.screenshot(); strings.Contains(b.evaluate("document.documentElement.outerHTML"), "secret") {
		t.Error("the page shows a mission's content")
	}

	join("star", markup, "--engine-url", enginetest.Start(t, enginetest.Config{Model: markup}).URL)
	b.awaitText("nodes", markup+"star"+markup)
	if got := b.evaluate(`[document.title, document.querySelectorAll("main img").length]`); got != "desktop,0" {
		t.Errorf("a peer's name was taken as markup: %s", got)
	}
	b.call("Emulation.setDeviceMetricsOverride", devToolsParams{"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": false}, nil)
	if width := b.evaluate("document.documentElement.scrollWidth"); width != "390" {
		t.Errorf("on a phone the page is %s wide", width)
	}
	for _, event := range b.events {
		var sent struct{ Request struct{ URL string } }
		_ = json.Unmarshal(event.Params, &sent)
		external := event.Method == "Network.requestWillBeSent" && !strings.Contains(sent.Request.URL, strings.TrimPrefix(self.httpURL(), "http://"))
		if external || event.Method == "Runtime.exceptionThrown" || event.Method == "Log.entryAdded" {
			t.Errorf("%s: %s", event.Method, event.Params)
		}
	}

	leave()
	b.awaitText("missions", "None")
	engine.SetDown(true)
	b.awaitText("problems", "The engine is not ready")
	self.kill()
	b.awaitText("state", "No answer")
}
