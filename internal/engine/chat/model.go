package chat

import (
	"crypto/sha256"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// Kind is the software behind an engine URL.
type Kind string

// The engines that are told apart. Any other is Generic, and needs only /v1/models and /v1/chat/completions.
const (
	LlamaCPP  Kind = "llama.cpp"
	LlamaSwap Kind = "llama-swap"
	Ollama    Kind = "Ollama"
	LMStudio  Kind = "LM Studio"
	VLLM      Kind = "vLLM"
	Generic   Kind = "OpenAI-compatible"
)

// Options lists the request options that the engine honours, by their names on the FHS wire.
func (k Kind) Options() []string {
	const (
		everyEngine = "frequency_penalty max_tokens parallel_tool_calls presence_penalty raw response_format seed stop temperature tool_choice top_p "
		llamaFamily = "continue_final_message logprobs min_p mirostat mirostat_eta mirostat_tau repeat_last_n repeat_penalty top_k typical_p "
	)
	options := strings.Fields(everyEngine + map[Kind]string{
		LlamaCPP:  llamaFamily + "grammar llama_samplers logit_bias count_tokens",
		LlamaSwap: llamaFamily + "grammar llama_samplers logit_bias",
		Ollama:    llamaFamily + "suffix",
		LMStudio:  "logit_bias min_p repeat_penalty top_k",
		VLLM:      "continue_final_message count_tokens logit_bias logprobs min_p repeat_penalty top_k",
		Generic:   "logit_bias logprobs suffix",
	}[k])
	slices.Sort(options)
	return options
}

// Support is what an engine says of one of a model's abilities.
type Support int

// Unknown leaves the question to a probe.
const (
	Unknown Support = iota
	Supported
	Unsupported
)

func supportIf(supported bool) Support {
	if supported {
		return Supported
	}
	return Unsupported
}

// Config holds the operator's choices.
type Config struct {
	// ContextTokens is the context to ask Ollama for, and to assume for an engine that does not tell its own.
	ContextTokens int
	// FirstTokenTimeout limits the wait for an answer to begin, and IdleTimeout each later silence.
	FirstTokenTimeout, IdleTimeout time.Duration
}

// Info is what is known of a model. A number that the engine does not tell is 0.
type Info struct {
	Kind Kind
	// ID is the engine's own name for the model. It may be a path.
	ID string
	// Sole is true for the one model of a llama-server, which answers under any name.
	Sole          bool
	ContextTokens int
	Slots         int
	// Parameters and Bytes are the size of the weights.
	Parameters, Bytes int64
	// Loaded is false if a request might make the engine load the model first.
	Loaded bool
	// Relayed is true if the engine passes the model's requests on to another server, such as Ollama's cloud.
	Relayed                  bool
	Tools, Images, Reasoning Support
	// Identity changes when the model, its template or the engine's build does, as far as the engine lets that be seen.
	Identity [sha256.Size]byte
	// File is where llama.cpp read the weights, and Process changes each time that it reads them.
	File, Process string
}

// Model is one chat model on one engine. It is safe for concurrent use.
type Model struct {
	Info
	engine *Engine
	// These are set for a model on Ollama.
	ollamaVersion version
	chats         bool
	// events is shared with the Models that later calls of Engine.Models make of this one.
	events *atomic.Uint64
}

// Events counts what the engine has streamed for the model. While it rises, the engine is alive.
func (m *Model) Events() uint64 { return m.events.Load() }

func identity(parts ...string) [sha256.Size]byte {
	return sha256.Sum256([]byte(strings.Join(parts, "\x00")))
}
