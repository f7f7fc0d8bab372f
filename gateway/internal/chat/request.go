// Package chat is the one request and the one stream of events behind every API that the gateway speaks.
//
// A dialect fills a [Request] from its JSON, and gives [Service.Answer] a [Format] that writes
// the answer back. Options, limits, the choice of a Star and keep-alives are all here.
package chat

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/internal/schemacheck"
	"github.com/fhsnode/fhsnode/proto"
)

// The limits of a request's lists.
const (
	MaxMessages = 10_000
	MaxParts    = 1024
	MaxTools    = 256
)

// Request is a chat in FHS's terms, whichever API it came by.
type Request struct {
	*proto.ChatRequestMessage
	Stream bool
	// MaxTokensIsCompulsory is true in an API whose clients must send a limit, even if they want none.
	MaxTokensIsCompulsory bool

	// asker tells apart conversations that start alike. It does not leave the gateway.
	asker string
	// strict holds, by tool, the schemas that a call's arguments are promised to fit.
	// Not every engine constrains its model, so the gateway checks.
	strict                    map[string]*schemacheck.Checker
	images, imageBytes, calls int
	// samplers holds the settings that travel together in the option llama_samplers.
	samplers map[string]json.RawMessage
}

// Read reads a request. parse takes the fields that are its dialect's own, and the table of options the rest.
func Read(w http.ResponseWriter, r *http.Request, parse func(*Request, *body.Object)) (*Request, error) {
	q := &Request{ChatRequestMessage: &proto.ChatRequestMessage{Options: &proto.ChatOptions{Details: true}}}
	err := body.Read(w, r, func(fields *body.Object) {
		q.Model, q.Stream = fields.Get("model").Text(), fields.Get("stream").Bool()
		parse(q, fields)
		q.ReadOptions(fields)
	})
	directives := strings.FieldsFunc(strings.ToLower(strings.Join(r.Header.Values("Cache-Control"), ",")), func(r rune) bool { return r == ',' || r == ' ' || r == '\t' })
	options := q.Options
	options.NoCache = slices.Contains(directives, "no-cache") || slices.Contains(directives, "max-age=0")
	options.NoStore = options.NoStore || slices.Contains(directives, "no-store")
	if len(q.Tools) == 0 {
		options.ParallelToolCalls = nil
		if options.ToolChoice == `"none"` {
			options.ToolChoice = ""
		}
	}
	if len(q.samplers) > 0 {
		options.LlamaSamplers = string(Marshal(q.samplers))
	}
	return q, err
}

// NeedMessages refuses a request that has none. list is the field that should have held them.
func (q *Request) NeedMessages(list body.Value) {
	if len(q.Messages) == 0 {
		list.Invalid("must have at least one message")
	}
}

// SetAsker names the user or conversation that the request belongs to.
func (q *Request) SetAsker(name body.Value) { q.asker += name.Text() }

// AddTool offers the model a function, whose JSON Schema is in the field schemaField.
func (q *Request) AddTool(function *body.Object, schemaField string) {
	q.AddToolAs(function.Get("name").Required(), function, schemaField)
}

// AddToolAs is AddTool under another name than the function's own.
func (q *Request) AddToolAs(name string, function *body.Object, schemaField string) {
	field := function.Get(schemaField)
	text := field.JSON()
	if field.IsEmpty() {
		text = (*proto.ToolInputSchema)(nil).JSON()
	}
	outline, err := proto.SchemaFromJSON(text)
	if err != nil {
		field.Invalid("cannot be used: %s", proto.AsError(err).Message)
		return
	}
	q.Tools = append(q.Tools, &proto.ToolDefinition{Name: name, Description: function.Get("description").Text(), InputSchema: outline})
	q.Options.ToolSchemas = append(q.Options.ToolSchemas, string(text))
	if !function.Get("strict").Bool() {
		return
	}
	if q.strict == nil {
		q.strict = map[string]*schemacheck.Checker{}
	}
	q.strict[name], err = schemacheck.Compile(string(text))
	if err != nil {
		field.Invalid("cannot be checked (%v): change it, or turn strict off", err)
	}
}

// AddFunctions reads a list of tools in the form that Chat Completions and Ollama share.
func (q *Request) AddFunctions(tools body.Value) {
	for tool := range tools.Objects(MaxTools) {
		if kind := cmp.Or(tool.Get("type").Text(), "function"); kind == "function" {
			q.AddTool(tool.Object("function"), "parameters")
		} else {
			tool.LeaveOut(kind)
		}
	}
}

// ChooseTool sets tool_choice to "auto", "none" or "required".
func (q *Request) ChooseTool(mode string) {
	if mode != "" && mode != "auto" {
		q.Options.ToolChoice = string(Marshal(mode))
	}
}

// RequireTool makes the model call the tool of that name.
func (q *Request) RequireTool(name string) {
	q.Options.ToolChoice = `{"type":"function","function":{"name":` + string(Marshal(name)) + `}}`
}

// RequireJSON makes the answer a JSON object, or a value of the schema if there is one.
func (q *Request) RequireJSON(schema body.Value) {
	q.Options.ResponseFormat = `{"type":"json_object"}`
	if schema.IsEmpty() {
		return
	}
	if !schema.IsObject() {
		schema.Invalid("must be a JSON Schema")
	}
	q.Options.ResponseFormat = `{"type":"json_schema","json_schema":{"name":"answer","schema":` + string(schema.JSON()) + `}}`
}

// NewID returns a random id.
func NewID(prefix string) string { return prefix + strings.ReplaceAll(uuid.NewString(), "-", "") }

// Marshal is json.Marshal for the gateway's own types, which hold nothing that JSON cannot.
func Marshal(value any) json.RawMessage {
	text, _ := json.Marshal(value)
	return text
}
