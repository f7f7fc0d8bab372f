// Package enginetest offers engines for tests: a scripted one for faults and an instant one for benchmarks.
package enginetest

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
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

// The dialects. Generic has only /v1/models and /v1/chat/completions.
const (
	LlamaCPP Dialect = iota
	Ollama
	VLLM
	Generic
)

// Config describes a scripted engine. The zero value is a llama-server that says "Hello, world."
type Config struct {
	Dialect Dialect
	// Model defaults to "scripted", Slots to 2, ContextTokens to 4096 and Parameters to 135 million.
	Model         string
	Slots         int
	ContextTokens int
	Parameters    int64
	// Key, if set, must come with every request.
	Key string
	// Chat answers each chat request but a Star's tool probe.
	Chat func(reply *Reply, request Request)
	// CallsTools makes the engine pass a Star's tool probe.
	CallsTools bool
	// Capital completes "The capital of France is". The default is " Paris".
	Capital string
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
}

// New returns an engine that is not listening.
func New(config Config) *Engine {
	e := new(Engine)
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

// Request is a chat request as the engine received it.
type Request struct {
	Body     []byte `json:"-"`
	Model    string
	Messages []struct{ Role, Content string }
	Tools    []struct{ Function struct{ Name string } }
}

// Field returns the JSON of one of the request's fields, or "" if it is absent.
func (r Request) Field(name string) string {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(r.Body, &fields) // It was parsed once already.
	return string(fields[name])
}

// Question returns the last message's content.
func (r Request) Question() string {
	if len(r.Messages) == 0 {
		return ""
	}
	return r.Messages[len(r.Messages)-1].Content
}

func (r Request) isToolProbe() bool {
	return len(r.Tools) == 1 && strings.Contains(string(r.Body), `"example01"`)
}

func (r Request) templated() string {
	var prompt strings.Builder
	for _, message := range r.Messages {
		fmt.Fprintf(&prompt, "<|%s|>\n%s<|end|>\n", message.Role, message.Content)
	}
	return prompt.String() + "<|assistant|>\n"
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
	case !slices.Contains(config.Dialect.routes(), r.URL.Path):
		http.NotFound(w, r)
		return
	}
	var request Request
	request.Body, _ = io.ReadAll(r.Body) // A cut body fails to parse below.
	if r.Method == http.MethodPost && json.Unmarshal(request.Body, &request) != nil {
		http.Error(w, `{"error":{"code":400,"message":"not JSON"}}`, http.StatusBadRequest)
		return
	}
	if r.URL.Path == "/v1/chat/completions" || r.URL.Path == "/api/chat" {
		promptTokens := len(strings.Fields(request.templated())) + 1
		e.chat(config, &Reply{PromptTokens: promptTokens, writer: w, request: r, ollama: r.URL.Path == "/api/chat"}, request)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, config.describe(r.URL.Path, request))
}

func (e *Engine) chat(config *Config, reply *Reply, request Request) {
	switch {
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
