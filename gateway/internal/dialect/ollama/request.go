// Package ollama speaks Ollama's own API.
package ollama

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/proto"
)

// Embedder gives a vector for each text, and counts their tokens. dimensions may be zero.
type Embedder interface {
	Embed(ctx context.Context, model string, dimensions int, texts []string, truncate bool) (fleet.Result, error)
}

type api struct {
	service  *chat.Service
	embedder Embedder
	started  time.Time
}

// Routes returns the dialect's handlers by pattern.
func Routes(service *chat.Service, embedder Embedder) map[string]reply.Handler {
	a := api{service, embedder, time.Now().UTC()}
	return map[string]reply.Handler{
		"POST /api/chat": a.answer(false), "POST /api/generate": a.answer(true),
		"POST /api/embed": a.embed, "POST /api/embeddings": a.embedOne,
		"GET /api/tags": a.tags, "GET /api/ps": a.running, "POST /api/show": a.show, "GET /api/version": version,
		"/api/": func(http.ResponseWriter, *http.Request) error {
			return &reply.Error{
				Status: http.StatusNotFound, Code: "unknown_url",
				Message: "of Ollama's API, this gateway serves chat, generate, embed, tags, show, ps and version; pull or remove models on a Star's own engine",
			}
		},
	}
}

// ErrorShape writes an error as Ollama does.
func ErrorShape(failure *reply.Error) json.RawMessage {
	return chat.Marshal(map[string]string{"error": failure.Message})
}

func (a api) answer(generates bool) reply.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		answer := &format{generates: generates, memory: a.service.Memory}
		q, err := chat.Read(w, r, answer.parse)
		if err != nil {
			return err
		}
		if q.Options.NoStore {
			answer.history = nil
		}
		if len(q.Messages) > 0 {
			return a.service.Answer(w, r, q, answer)
		}
		// An empty request asks Ollama to load or unload a model. Here each Star's engine sees to that.
		if _, err := a.find(q.Model); err != nil {
			return err
		}
		done := answer.line("", "", nil)
		done.Done, done.DoneReason = true, "load"
		if answer.unloads {
			done.DoneReason = "unload"
		}
		reply.JSON(w, http.StatusOK, done)
		return nil
	}
}

func (f *format) parse(q *chat.Request, fields *body.Object) {
	if f.generates {
		f.parseGenerate(q, fields)
	} else {
		parseChat(q, fields)
	}
	f.model, f.unloads = q.Model, slices.Contains([]string{`0`, `"0"`, `"0s"`}, string(fields.Get("keep_alive").JSON()))
	q.Stream = q.Stream || !fields.Get("stream").Given()
	q.ReadLogprobs(fields)
	q.ReadOptions(fields.Object("options"))
	switch format := fields.Get("format"); {
	case format.IsObject():
		q.RequireJSON(format)
	case format.OneOf("", "json") == "json":
		q.RequireJSON(body.Value{})
	}
}

func (f *format) parseGenerate(q *chat.Request, fields *body.Object) {
	prompt, system, images := fields.Get("prompt").Peek(), fields.Get("system").Peek(), fields.Get("images")
	q.Options.Suffix = fields.Get("suffix").Text()
	q.Options.Raw = fields.Get("raw").Bool() || q.Options.Suffix != ""
	if prompt == "" && images.IsEmpty() {
		return
	}
	if q.Options.Raw {
		images.Refuse("with raw or suffix")
		q.AddMessage("user").AddText(prompt)
		return
	}
	if system != "" {
		q.AddMessage("system").AddText(system)
	}
	start := len(q.Messages)
	if earlier := fields.Get("context"); !earlier.IsEmpty() {
		f.resume(q, earlier)
	}
	addContent(q.AddMessage("user"), prompt, images)
	f.history = q.Messages[start:]
}

// addContent puts the images first, as Ollama does.
func addContent(m *chat.Message, text string, images body.Value) {
	for image := range images.Items(chat.MaxParts) {
		m.AddImage(image)
	}
	m.AddText(text)
}

func parseChat(q *chat.Request, fields *body.Object) {
	// Ollama's calls need no ids, but other engines' do. A result then answers the earliest open call of its tool.
	var openCalls []*proto.ToolCall
	calls := 0
	for message := range fields.Get("messages").Objects(chat.MaxMessages) {
		m := q.AddMessage(strings.ToLower(message.Get("role").Text()))
		if !slices.Contains([]string{"system", "user", "assistant", "tool"}, m.Role) {
			message.Get("role").Invalid("must be system, user, assistant or tool")
		}
		addContent(m, message.Get("content").Peek(), message.Get("images"))
		m.AddReasoning(message.Get("thinking").Peek())
		for call := range message.Get("tool_calls").Objects(chat.MaxTools) {
			function := call.Object("function")
			calls++
			m.AddCall(cmp.Or(call.Get("id").Text(), "call_"+strconv.Itoa(calls)), function.Get("name").Text(), function.Get("arguments"))
			call.Skip("type")
			function.Skip("index")
		}
		if m.Role == "assistant" {
			openCalls = slices.Clone(m.ToolCalls)
		}
		if m.Role != "tool" {
			continue
		}
		m.ToolCallId = message.Get("tool_call_id").Text()
		tool := cmp.Or(message.Get("tool_name").Peek(), message.Get("name").Peek())
		index := slices.IndexFunc(openCalls, func(call *proto.ToolCall) bool { return call.Id == m.ToolCallId })
		if index < 0 {
			index = max(0, slices.IndexFunc(openCalls, func(call *proto.ToolCall) bool { return call.Function.Name == tool }))
		}
		if len(openCalls) > 0 {
			m.ToolCallId = openCalls[index].Id
			openCalls = slices.Delete(openCalls, index, index+1)
		}
	}
	q.AddFunctions(fields.Get("tools"))
}
