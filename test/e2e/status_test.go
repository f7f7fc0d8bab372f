package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/node"
)

// pageScenarios are what an operator does with the status page.
var pageScenarios = map[string]func(*site){
	"overview":       (*site).showsAHousehold,
	"killed peer":    (*site).marksAKilledPeer,
	"engine down":    (*site).namesAStoppedEngine,
	"states":         (*site).showsNamesRolesAndStates,
	"own problems":   (*site).givesCauseAndFix,
	"phone":          (*site).fitsAPhone,
	"add a machine":  (*site).tellsHowToAddAMachine,
	"keyboard":       (*site).worksByKeyboard,
	"outdated":       (*site).saysWhyItIsOutdated,
	"download meter": (*site).showsADownload,
}

// holdOrAnswer never ends an answer to a question that starts with "Hold".
func holdOrAnswer(reply *enginetest.Reply, request enginetest.Request) {
	reply.Text("A private answer.")
	for word := range 32 {
		time.Sleep(20 * time.Millisecond) // A speed can be measured only on an answer that takes time.
		reply.Text(fmt.Sprint(" ", word))
	}
	if strings.HasPrefix(request.Question(), "Hold") {
		<-reply.Context().Done()
	}
	reply.Finish("stop")
}

func (s *site) showsAHousehold() {
	desktop, _ := s.star("desktop", enginetest.Config{Model: "qwen2.5-7b", Chat: holdOrAnswer}, "--cache")
	mini, _ := s.star("mac-mini", enginetest.Config{Model: "llama-3.2-3b", Chat: holdOrAnswer})
	s.star("old-laptop", enginetest.Config{Model: "llama-3.2-3b", Chat: holdOrAnswer})
	notes := writeNotes(s.t, s.t.TempDir(), map[string]string{"house.md": "# Boiler\nIf the heating stops, hold the red button for five seconds.\n"})
	modeltest.Multilingual(s.t)
	pi := s.newHost().launch("satellite", "raspberry-pi", "--bootstrap", s.hub.addr(), "--kb", notes, "--kb-open")
	s.open(desktop)
	s.awaitText(cardOf(mini), "idle")
	s.awaitText(cardOf(pi), "idle")
	s.awaitText("#models", "qwen2.5-7bdesktop", "llama-3.2-3bmac-miniold-laptop")

	for asked := range 2 {
		s.chat("qwen2.5-7b", "A private question")
		s.awaitText("#requests", fmt.Sprint("/v1/chat/completions ok", asked+1))
	}
	s.awaitText("#cache", "1 answer came from the cache, which saved", "It holds 1 answer")
	if s.evaluate(`document.querySelector("#cache").innerText.includes("monster")`) != "false" {
		s.t.Error("the tiers' names show before they are asked for")
	}
	s.chat("llama-3.2-3b", "Hold a private thought")
	s.awaitText("#missions", "Chat on ")
	if strings.Contains(s.text("main"), "private") {
		s.t.Error("the page shows a mission's content")
	}
	s.evaluate(`question.value = "How do I restart the heating?", document.querySelector("[value=search]").click()`)
	s.awaitText("#answer", "red button", "house.md:1 on raspberry-pi")
	s.awaitText("#nodes", "busy", "router")
	s.awaitText("#models", "tokens/s")
	s.resize(1120, 1080)
	s.screenshot("status")
}

func (s *site) marksAKilledPeer() {
	star, _ := s.star("desktop", enginetest.Config{})
	s.open(s.gateway("laptop"))
	s.awaitText(cardOf(s.hub), "router")
	s.awaitText(cardOf(star), "idle")
	star.kill()
	s.awaitText(cardOf(star), "desktop", "not answering", "last seen")
	s.awaitText("#totals", "Stars0")
	s.hub.kill()
	s.awaitText(cardOf(s.hub), "router", "not answering", "last seen")
}

func (s *site) namesAStoppedEngine() {
	star, engine := s.star("desktop", enginetest.Config{})
	s.open(s.gateway("laptop"))
	s.awaitText(cardOf(star), "idle")
	engine.SetDown(true)
	s.awaitText("#problems", "No Star can answer", "desktop", "cannot reach its engine")
	s.awaitText("#state", "Needs attention")
	s.chat("auto", "Hello")
	s.awaitText("#totals", "Waiting in the queue1")
	s.evaluate(`fetch(location.origin + "/v1/chat/completions", {method: "POST", body: "{"})`)
	s.awaitText("#totals", "Requests failed2")
	s.evaluate(`fetch(location.origin + "/metrics").then((reply) => reply.text()).then((text) => (answer.textContent = text))`)
	s.awaitText("#answer", `fhsnode_http_requests_total{outcome="upstream_unavailable",route="/v1/chat/completions"} 1`, `fhsnode_providers{role="star"} 0`)
}

func (s *site) showsNamesRolesAndStates() {
	star, _ := s.star("desktop", enginetest.Config{Slots: 1, Chat: holdOrAnswer})
	s.open(s.gateway("laptop"))
	s.awaitText(cardOf(s.hub), "router", "bootstrap", "online")
	s.awaitText(cardOf(star), "desktop", "star", "idle")
	for range 3 {
		s.chat("auto", "Hold on")
	}
	s.awaitText(cardOf(star), "busy", "1 running")
	s.awaitText("#totals", "Stars1")
	_ = star.cmd.Process.Signal(syscall.SIGTERM)
	s.awaitText(cardOf(star), "stopping")

	h := s.newHost()
	s.hub = h.launch("bootstrap", "second router", h.httpFlags()...)
	s.open(s.hub)
	s.awaitText(cardOf(s.gateway("tablet")), "tablet", "gateway")
}

func (s *site) givesCauseAndFix() {
	damaged := s.newHost()
	first, _ := s.starOn(damaged, "damaged", enginetest.Config{}, "--cache")
	first.await("ready for missions")
	first.stop()
	stores, _ := filepath.Glob(filepath.Join(damaged.dir, "fhsnode", "star", "cache", "*.db"))
	if len(stores) != 1 || os.WriteFile(stores[0], bytes.Repeat([]byte("junk"), 8192), 0o600) != nil {
		s.t.Fatalf("cannot damage the stores %q", stores)
	}
	again, _ := s.starOn(damaged, "damaged", enginetest.Config{}, "--cache")
	s.open(again)
	s.awaitText("#problems", "store is unusable", "Fix: move the file away")

	ollama, _ := s.star("ollama", enginetest.Config{Dialect: enginetest.Ollama}, "--cache")
	s.open(ollama)
	s.awaitText("#problems", "cannot tokenize", "llama.cpp and vLLM can")

	failing, _ := s.star("failing", enginetest.Config{Model: "broken", Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
		reply.Fail(http.StatusInternalServerError, `{"error": {"message": "out of memory"}}`)
	}})
	s.open(failing)
	s.awaitText("#models", "broken")
	for range 4 {
		s.chat("broken", "Hello")
	}
	s.awaitText("#problems", "failed its", "Fix: ")
	s.awaitText("#state", "Needs attention")

	token, _ := node.NewToken() // Only an address could be wrong.
	closed := s.newHost().launch("bootstrap", "closed", "--swarm-token", token.Reveal())
	guest := s.newHost()
	s.open(guest.start(append([]string{"gateway", "--bootstrap", closed.addr()}, guest.httpFlags()...)...))
	s.awaitText("#problems", "deals only with the members", "Fix: join that swarm")
	s.awaitText("#state", "Not ready")
}

func (s *site) fitsAPhone() {
	names := []string{`<img src=x onerror="document.title='run'"><b>`, "客厅里那台又旧又吵的游戏电脑和它的两块显卡", "حاسوب غرفة المعيشة القديم ذو البطاقتين", "מחשב הסלון הישן"}
	for len(names) < 11 {
		names = append(names, fmt.Sprint(strings.Repeat("averylongname", 7), len(names)))
	}
	for _, name := range names {
		s.star(name, enginetest.Config{Model: name})
	}
	s.resize(390, 1600)
	s.open(s.gateway("laptop"))
	s.awaitText("#nodes", names...)
	got := s.evaluate(`(() => {
		const all = [...document.querySelectorAll("body *")];
		const smallest = Math.min(...all.map((part) => parseFloat(getComputedStyle(part).fontSize)));
		const cut = all.filter((part) => part.clientWidth > 0 && part.scrollWidth > part.clientWidth).length;
		return [document.documentElement.scrollWidth, smallest, cut, document.title, document.querySelectorAll("main img").length];
	})()`)
	if got != "390,12,0,laptop,0" {
		s.t.Errorf("width, smallest font, parts that are cut, title and injected images are %s", got)
	}
	s.screenshot("phone")
}

func (s *site) tellsHowToAddAMachine() {
	h := s.newHost()
	lonely := h.start(append([]string{"--type", "star", "--listen", "/ip4/127.0.0.1/tcp/0/ws", "--engine-url", h.serve(enginetest.New(enginetest.Config{}))}, h.httpFlags()...)...)
	s.open(lonely)
	s.awaitText("#join", "without --listen", "make a swarm", "fhsnode invite", "fhsnode join TOKEN")
	token := h.output("invite", "--address", "127.0.0.1:1")
	s.awaitText("#join", "any machine that has joined")
	if page := s.text("html"); strings.Contains(page, token[5:40]) || strings.Contains(s.text("#join"), "--bootstrap") {
		s.t.Errorf("the page shows the secret, or a line that cannot work: %s", page)
	}
	s.evaluate(`document.querySelector("#join button").focus(), document.addEventListener("copy", () => (answer.textContent = getSelection()))`)
	s.press("Enter")
	s.awaitText("#answer", "fhsnode invite")
}

func (s *site) worksByKeyboard() {
	star, _ := s.star("desktop", enginetest.Config{Chat: holdOrAnswer})
	s.open(s.gateway("laptop"))
	s.awaitText(cardOf(star), "idle")
	s.press("Tab")
	s.call("Input.insertText", devToolsParams{"text": "Who is there?"}, nil)
	s.press("Enter")
	s.awaitText("#answer", "A private answer.", "scripted on desktop")

	s.evaluate(fmt.Sprintf("getSelection().selectAllChildren(document.querySelector(%q))", cardOf(star)+" code"))
	s.chat("auto", "Hold on")
	earlier, _ := s.star("attic", enginetest.Config{})
	s.awaitText(cardOf(earlier), "attic")
	s.awaitText(cardOf(star), "busy")
	if selected := s.evaluate("getSelection()"); selected != star.did() {
		s.t.Errorf("the selection has become %q", selected)
	}
}

func (s *site) saysWhyItIsOutdated() {
	h := s.newHost()
	gateway := func(addr, token string) *process {
		return h.start("gateway", "--bootstrap", s.hub.addr(), "--http", addr, "--http-token", token)
	}
	first := gateway(h.ip+":0", gatewayToken)
	s.open(first)
	// A busy browser may never show a given second, so any later one will do.
	const twoSecondsOrMore = `([2-9]|\d\d+) (s|min)`
	awaitMatch := func(selector, pattern string) {
		eventually(s.t, selector+" to match "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(s.text(selector)) })
	}
	awaitMatch("#about", "up "+twoSecondsOrMore)
	page, _ := url.Parse(first.httpURL())
	first.stop()
	s.awaitText("header", "Stopped")
	awaitMatch("#outdated", "was told to stop.* "+twoSecondsOrMore+" old")

	second := gateway(page.Host, gatewayToken)
	s.awaitText("#state", "Ready")
	second.kill()
	s.awaitText("#outdated", "may have crashed", "s old")

	gateway(page.Host, "another-"+gatewayToken)
	s.awaitText("#state", "Token changed")
}

func (s *site) showsADownload() {
	h := s.newHost()
	// The hub sends a third of the file, and then stalls.
	hub := h.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/api/") {
			_, _ = w.Write([]byte(`{"siblings": [{"rfilename": "big-Q8_0.gguf"}]}`))
			return
		}
		w.Header().Set("Content-Length", "30000000")
		if r.Method == http.MethodGet {
			_, _ = w.Write(make([]byte, 10_000_000))
			<-r.Context().Done()
		}
	}))
	h.env = []string{"HF_ENDPOINT=" + hub, "XDG_CACHE_HOME=" + h.dir, "HF_HOME=" + h.dir, "HF_HUB_DOWNLOAD_TIMEOUT=300"}
	star := h.launch("star", "desktop", append(h.httpFlags(), "--model", "owner/big:Q8_0")...)
	s.open(star)
	s.awaitText(cardOf(star), "loading")
	s.awaitText("#problems", "big-Q8_0.gguf", "30%")
}
