package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
)

// siteHost is a machine of a site.
type siteHost struct {
	*machine
	ip string
	// serve runs an HTTP server on the machine's loopback, and returns its URL.
	serve func(http.Handler) string
}

// site is a few machines around a bootstrap, and a browser that watches one of them.
type site struct {
	*browser
	t       *testing.T
	newHost func() siteHost
	hub     *process
}

func loopbackHosts(t *testing.T) func() siteHost {
	return func() siteHost {
		return siteHost{newMachine(t), "127.0.0.1", func(handler http.Handler) string {
			server := httptest.NewServer(handler)
			t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
			return server.URL
		}}
	}
}

func newSite(t *testing.T, newHost func() siteHost) *site {
	s := &site{t: t, newHost: newHost, browser: newHost().startBrowser()}
	for _, domain := range []string{"Network", "Runtime", "Page"} {
		s.call(domain+".enable", nil, nil)
	}
	s.resize(1120, 900)
	s.hub = newHost().launch("bootstrap", "router")
	s.hub.addr()
	return s
}

// run starts a node on the machine's address.
func (h siteHost) launch(role, name string, args ...string) *process {
	return h.start(slices.Concat([]string{"--type", role, "--name", name, "--listen", "/ip4/" + h.ip + "/tcp/0/ws"}, args)...)
}

func (h siteHost) httpFlags() []string {
	return []string{"--http", h.ip + ":0", "--http-token", gatewayToken}
}

// star joins a Star, with a page, on a machine of its own.
func (s *site) star(name string, config enginetest.Config, args ...string) (*process, *enginetest.Engine) {
	return s.starOn(s.newHost(), name, config, args...)
}

func (s *site) starOn(h siteHost, name string, config enginetest.Config, args ...string) (*process, *enginetest.Engine) {
	engine := enginetest.New(config)
	return h.launch("star", name, slices.Concat([]string{"--bootstrap", s.hub.addr(), "--engine-url", h.serve(engine)}, h.httpFlags(), args)...), engine
}

func (s *site) gateway(name string) *process {
	h := s.newHost()
	return h.start(append([]string{"gateway", "--name", name, "--bootstrap", s.hub.addr()}, h.httpFlags()...)...)
}

// open shows a node's page.
func (s *site) open(p *process) {
	s.t.Helper()
	s.call("Page.navigate", devToolsParams{"url": strings.Replace(p.httpURL(), "//", "//:"+gatewayToken+"@", 1)}, nil)
	s.awaitText("#nodes", p.did())
}

func (b *browser) resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", devToolsParams{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

func (b *browser) text(selector string) string {
	return b.evaluate(fmt.Sprintf("document.querySelector(%q)?.textContent", selector))
}

// awaitText waits until the element shows all the texts at once.
func (b *browser) awaitText(selector string, texts ...string) {
	b.tb.Helper()
	var shown string
	defer func() {
		if b.tb.Failed() {
			b.tb.Logf("%s shows %q", selector, shown)
		}
	}()
	eventually(b.tb, fmt.Sprintf("%s to show %q", selector, texts), func() bool {
		shown = b.text(selector)
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(shown, text) })
	})
}

// cardOf is the selector of a node's card.
func cardOf(p *process) string { return `#nodes [data-key="` + p.did() + `"]` }

// chat sends a question to the open page's node as an app would, and does not wait for the answer.
func (b *browser) chat(model, question string) {
	body, _ := json.Marshal(fmt.Sprintf(`{"model": %q, "messages": [{"role": "user", "content": %q}]}`, model, question))
	b.evaluate(`fetch(location.origin + "/v1/chat/completions", {method: "POST", headers: {"Content-Type": "application/json"}, body: ` + string(body) + `})`)
}

// press sends Tab or Enter to the focused element.
func (b *browser) press(key string) {
	event := map[string]devToolsParams{"Tab": {"windowsVirtualKeyCode": 9}, "Enter": {"windowsVirtualKeyCode": 13, "text": "\r"}}[key]
	event["type"], event["key"] = "keyDown", key
	b.call("Input.dispatchKeyEvent", event, nil)
	b.call("Input.dispatchKeyEvent", devToolsParams{"type": "keyUp", "key": key}, nil)
}

// screenshot saves the page in both colour schemes, in the folder that FHSNODE_TEST_SCREENSHOTS names.
func (b *browser) screenshot(name string) {
	dir, backgrounds := cmp.Or(os.Getenv("FHSNODE_TEST_SCREENSHOTS"), b.tb.TempDir()), map[string]bool{}
	for _, scheme := range []string{"light", "dark"} {
		b.call("Emulation.setEmulatedMedia", devToolsParams{"features": []devToolsParams{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
		backgrounds[b.evaluate("getComputedStyle(document.body).backgroundColor")] = true
		var picture struct{ Data []byte }
		b.call("Page.captureScreenshot", nil, &picture)
		if err := os.WriteFile(filepath.Join(dir, name+"-"+scheme+".png"), picture.Data, 0o600); err != nil {
			b.tb.Fatal(err)
		}
	}
	if len(backgrounds) != 2 {
		b.tb.Error("light and dark look alike")
	}
}

// checkQuiet fails if the page has thrown an exception or asked another host for anything.
func (s *site) checkQuiet() {
	for _, event := range s.events {
		var sent struct{ Request struct{ URL string } }
		_ = json.Unmarshal(event.Params, &sent)
		ours := strings.Contains(sent.Request.URL, "127.0.0.1:") || strings.Contains(sent.Request.URL, "198.51.100.")
		if event.Method == "Runtime.exceptionThrown" || event.Method == "Network.requestWillBeSent" && !ours {
			s.t.Errorf("%s: %s", event.Method, event.Params)
		}
	}
}

// runPageScenarios runs each scenario on a site of its own.
func runPageScenarios(t *testing.T, hosts func(*testing.T) func() siteHost) {
	if testing.Short() {
		t.Skip("runs a browser")
	}
	for name, scenario := range pageScenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, hosts(t))
			scenario(s)
			s.checkQuiet()
		})
	}
}

func TestTheStatusPageOnLoopback(t *testing.T) { runPageScenarios(t, loopbackHosts) }
