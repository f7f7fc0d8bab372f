// Package responses speaks OpenAI's Responses API.
package responses

import (
	"net/http"
	"slices"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

// Routes returns the dialect's handlers by pattern.
func Routes(service *chat.Service) map[string]reply.Handler {
	read := func(w http.ResponseWriter, r *http.Request) (*chat.Request, *format, error) {
		answer := &format{memory: service.Memory, response: response{ID: chat.NewID("resp_"), Object: "response"}}
		q, err := chat.Read(w, r, answer.parse)
		answer.response.Store = !q.Options.NoStore
		return q, answer, err
	}
	return map[string]reply.Handler{
		"POST /v1/responses": func(w http.ResponseWriter, r *http.Request) error {
			q, answer, err := read(w, r)
			if err != nil {
				return err
			}
			return service.Answer(w, r, q, answer)
		},
		"POST /v1/responses/input_tokens": func(w http.ResponseWriter, r *http.Request) error {
			q, _, err := read(w, r)
			if err != nil {
				return err
			}
			count, err := service.CountTokens(w, r, q)
			if err == nil {
				reply.JSON(w, http.StatusOK, tokenCount{"response.input_tokens", count})
			}
			return err
		},
	}
}

type tokenCount struct {
	Object      string `json:"object"`
	InputTokens int    `json:"input_tokens"`
}

func (f *format) parse(q *chat.Request, fields *body.Object) {
	fields.Get("background").Refuse("wait for the answer, or stream it")
	fields.Get("conversation").Refuse("use previous_response_id, or send the whole conversation as input")
	fields.Get("prompt").Refuse("the gateway stores no prompts; send instructions")

	history := &conversation{Request: q, memory: f.memory}
	if previous := fields.Get("previous_response_id"); previous.Asks() {
		f.response.PreviousResponseID = new(previous.Text())
		history.resume(previous)
	}
	input := fields.Get("input")
	history.addInput(input)
	q.NeedMessages(input)
	f.history = q.Messages // Instructions are not part of it: each request has its own.
	history.prepend(fields.Get("instructions").Text())

	f.readTools(q, fields)
	reasoning := fields.Object("reasoning")
	reasoning.Skip("summary", "generate_summary")
	q.SetReasoning(reasoning.Get("effort"))
	textFormat := fields.Object("text").Object("format")
	textFormat.Skip("name", "strict", "description")
	if kind := textFormat.Get("type").OneOf("", "text", "json_object", "json_schema"); kind != "" && kind != "text" {
		q.RequireJSON(textFormat.Get("schema"))
	}
	const maxIncluded = 32
	rivals := fields.Get("top_logprobs").Int32()
	if slices.Contains(fields.Get("include").Texts(maxIncluded), "message.output_text.logprobs") {
		q.Options.Logprobs = &rivals
	}
	if truncation := fields.Get("truncation"); truncation.Peek() == "auto" {
		truncation.LeaveOut("")
	}
}

func (f *format) readTools(q *chat.Request, fields *body.Object) {
	for tool := range fields.Get("tools").Objects(chat.MaxTools) {
		switch kind := tool.Get("type").Required(); kind {
		case "function":
			q.AddTool(tool, "parameters")
		case "namespace":
			f.readNamespace(q, tool)
		default:
			tool.LeaveOut(kind)
		}
	}
	choice := fields.Get("tool_choice")
	if !choice.IsObject() {
		q.ChooseTool(choice.OneOf("", "auto", "none", "required"))
		return
	}
	named := fields.Object("tool_choice")
	if named.Get("type").Peek() != "function" {
		choice.Unsupported("it can name only a function")
	}
	q.RequireTool(named.Get("name").Required())
}

// toolName is how a client knows a function that belongs to a group, as those of Codex's MCP servers do.
type toolName struct{ namespace, name string }

// flat is the one name under which the model knows the function.
func (n toolName) flat() string {
	if n.namespace == "" {
		return n.name
	}
	return n.namespace + "__" + n.name
}

func (f *format) readNamespace(q *chat.Request, group *body.Object) {
	namespace := group.Get("name").Required()
	group.Skip("description")
	for tool := range group.Get("tools").Objects(chat.MaxTools - min(len(q.Tools), chat.MaxTools)) {
		if kind := tool.Get("type").Required(); kind != "function" {
			tool.LeaveOut(kind)
			continue
		}
		name := toolName{namespace, tool.Get("name").Required()}
		if f.grouped == nil {
			f.grouped = map[string]toolName{}
		}
		f.grouped[name.flat()] = name
		q.AddToolAs(name.flat(), tool, "parameters")
	}
}
