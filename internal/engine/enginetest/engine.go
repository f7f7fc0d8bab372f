// Package enginetest offers engines for tests: a scripted one for faults and an instant one for benchmarks.
package enginetest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// Dialect is the engine that a scripted one imitates.
type Dialect int

// The dialects. Generic has only the routes under /v1, and LlamaRouter is llama-server with several models.
const (
	LlamaCPP Dialect = iota
	Ollama
	VLLM
	Generic
	LlamaRouter
	LlamaSwap
	LMStudio
)

// Config describes a scripted engine. The zero value is a llama-server that says "Hello, world."
type Config struct {
	Dialect Dialect
	// Model defaults to "scripted", Slots to 2, ContextTokens to 4096 and Parameters to 135 million.
	Model         string
	Slots         int
	ContextTokens int
	Parameters    int64
	// Unloaded are further models, and InCloud says which of all the models Ollama would pass on to its cloud.
	Unloaded, InCloud []string
	// Host is where [Engine.Client] takes the engine to be. The default is 127.0.0.1.
	Host string
	// Key, if set, must come with every request.
	Key string
	// Chat answers each chat request but a Star's probes.
	Chat func(reply *Reply, request Request)
	// CallsTools makes the engine pass a Star's tool probe.
	CallsTools bool
	// ToolProbe, if set, answers that probe instead.
	ToolProbe func(reply *Reply)
	// ReadsImages makes the engine say so, or pass a Star's image probe.
	ReadsImages bool
	// Capital completes "The capital of France is". The default is " Paris", with a CapitalLogprob of -0.5.
	Capital        string
	CapitalLogprob float64
	// Routes replaces or adds handlers, by path.
	Routes map[string]http.HandlerFunc
}

// Engine is a scripted engine. It is an [http.Handler].
type Engine struct {
	// URL is set by [Start].
	URL string

	config atomic.Pointer[Config]
	down   atomic.Bool
	active atomic.Int64

	mu       sync.Mutex
	chats    int
	lastChat Request
	used     map[string]bool
}

// New returns an engine that is not listening.
func New(config Config) *Engine {
	e := &Engine{used: map[string]bool{}}
	e.Reconfigure(config)
	return e
}

// Start runs an engine on loopback until the test ends.
func Start(t testing.TB, config Config) *Engine {
	e := New(config)
	server := httptest.NewServer(e)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	e.URL = server.URL
	return e
}

// Instant configures an engine that answers every chat with that many tokens, without delay.
func Instant(tokens int) Config {
	pieces := make([]string, tokens)
	for i := range pieces {
		pieces[i] = fmt.Sprintf(" word%d", i)
	}
	return Config{Slots: 1024, Chat: Say(pieces...)}
}

// Say scripts an answer that comes in these pieces and ends naturally.
func Say(pieces ...string) func(*Reply, Request) {
	return func(reply *Reply, _ Request) {
		reply.Text(pieces...)
		reply.Finish("stop")
	}
}

// Reconfigure changes the engine for later requests, as if it had been restarted.
func (e *Engine) Reconfigure(config Config) {
	config = config.withDefaults()
	e.config.Store(&config)
}

// SetDown makes the engine drop every new request's connection, or stop doing so.
func (e *Engine) SetDown(down bool) { e.down.Store(down) }

// Chats counts the chat requests so far, without tool probes.
func (e *Engine) Chats() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.chats
}

// LastChat returns the latest of them.
func (e *Engine) LastChat() Request {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.lastChat
}

// Active counts those that are being answered now.
func (e *Engine) Active() int { return int(e.active.Load()) }

// ModelsUsed lists, sorted, the models that requests have needed loaded, those of probes too.
func (e *Engine) ModelsUsed() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Sorted(maps.Keys(e.used))
}

func (e *Engine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	config := e.config.Load()
	switch {
	case e.down.Load():
		panic(http.ErrAbortHandler)
	case config.Key != "" && r.Header.Get("Authorization") != "Bearer "+config.Key:
		http.Error(w, `{"error":{"code":401,"message":"Invalid API Key"}}`, http.StatusUnauthorized)
		return
	case config.Routes[r.URL.Path] != nil:
		config.Routes[r.URL.Path](w, r)
		return
	case !slices.Contains(config.routes(), r.URL.Path):
		http.NotFound(w, r)
		return
	}
	var request Request
	request.Body, _ = io.ReadAll(r.Body) // A cut body fails to parse below.
	if r.Method == http.MethodPost && json.Unmarshal(request.Body, &request) != nil {
		http.Error(w, `{"error":{"code":400,"message":"not JSON"}}`, http.StatusBadRequest)
		return
	}
	request.Path = r.URL.Path
	if model := cmp.Or(request.Model, r.URL.Query().Get("model")); model != "" && request.Path != "/api/show" {
		e.mu.Lock()
		e.used[model] = true
		e.mu.Unlock()
	}
	ollama := request.Path == "/api/chat" || request.Path == "/api/generate"
	if ollama || request.Stream || request.Path == "/v1/chat/completions" {
		promptTokens := len(strings.Fields(request.templated())) + 1
		e.chat(config, &Reply{PromptTokens: promptTokens, writer: w, request: r, ollama: ollama}, request)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, config.describe(r.URL, request))
}

func (e *Engine) chat(config *Config, reply *Reply, request Request) {
	switch {
	case request.isImageProbe():
		if config.ReadsImages {
			reply.PromptTokens += request.Messages[0].Images
		}
		Say("Black")(reply, request)
	case request.isToolProbe() && config.ToolProbe != nil:
		config.ToolProbe(reply)
	case request.isToolProbe() && config.CallsTools:
		reply.ToolCall("call1", request.Tools[0].Function.Name, `{"city":"Paris"}`)
		reply.Finish("tool_calls")
	case request.isToolProbe():
		Say("It is sunny in Paris.")(reply, request)
	default:
		e.mu.Lock()
		e.chats, e.lastChat = e.chats+1, request
		e.mu.Unlock()
		e.active.Add(1)
		defer e.active.Add(-1)
		config.Chat(reply, request)
	}
}

var wordPattern = regexp.MustCompile(`\s*\S+|\s+`)

// tokenize makes one token of each word with the white space before it.
func tokenize(text string) []uint32 {
	tokens := []uint32{}
	for _, word := range wordPattern.FindAllString(text, -1) {
		tokens = append(tokens, crc32.ChecksumIEEE([]byte(word))>>1)
	}
	return tokens
}
