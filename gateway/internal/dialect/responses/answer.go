package responses

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/proto"
)

type response struct {
	ID                 string      `json:"id"`
	Object             string      `json:"object"`
	CreatedAt          int64       `json:"created_at"`
	Status             string      `json:"status"`
	Model              string      `json:"model"`
	Output             []item      `json:"output"`
	Usage              *usage      `json:"usage"`
	Error              *failure    `json:"error"`
	IncompleteDetails  *incomplete `json:"incomplete_details"`
	PreviousResponseID *string     `json:"previous_response_id"`
	Store              bool        `json:"store"`
	// Clients that validate a response need these three. They do not echo the request.
	Tools             [0]struct{} `json:"tools"`
	ToolChoice        string      `json:"tool_choice"`
	ParallelToolCalls bool        `json:"parallel_tool_calls"`
}

type failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

type incomplete struct {
	Reason string `json:"reason"`
}

type usage struct {
	InputTokens  int `json:"input_tokens"`
	OutputTokens int `json:"output_tokens"`
	TotalTokens  int `json:"total_tokens"`
	InputDetails struct {
		CachedTokens     int `json:"cached_tokens"`
		CacheWriteTokens int `json:"cache_write_tokens"`
	} `json:"input_tokens_details"`
	// Engines do not count reasoning apart.
	OutputDetails struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"output_tokens_details"`
}

// item is reasoning, a message or a call.
type item struct {
	ID        string    `json:"id"`
	Type      string    `json:"type"`
	Status    string    `json:"status"`
	Role      string    `json:"role,omitempty"`
	Content   []content `json:"content,omitzero"`
	Summary   []content `json:"summary,omitzero"`
	CallID    string    `json:"call_id,omitempty"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name,omitempty"`
	Arguments *string   `json:"arguments,omitempty"`
}

type content struct {
	Type        string         `json:"type"`
	Text        string         `json:"text"`
	Annotations []struct{}     `json:"annotations,omitzero"`
	Logprobs    []chat.Logprob `json:"logprobs,omitzero"`
}

// format reads one request and writes its answer.
type format struct {
	memory   *chat.Memory
	response response
	history  []*proto.Message
	grouped  map[string]toolName
	sequence int
}

// keyOf returns the random part of an id, which a response shares with its items.
func keyOf(id string) string {
	_, rest, _ := strings.Cut(id, "_")
	key, _, _ := strings.Cut(rest, "_")
	return key
}

var itemPrefixes = map[chat.PartKind]string{chat.Reasoning: "rs_", chat.Text: "msg_", chat.Call: "fc_"}

func itemID(responseID string, part *chat.Part) string {
	return itemPrefixes[part.Kind] + keyOf(responseID) + "_" + strconv.Itoa(part.Index)
}

// contentOf puts reasoning in a summary, which is what clients show by default.
func contentOf(part *chat.Part, answer *chat.Answer) content {
	if part.Kind == chat.Reasoning {
		return content{Type: "summary_text", Text: part.Text()}
	}
	return content{Type: "output_text", Text: part.Text(), Annotations: []struct{}{}, Logprobs: logprobsOf(answer.Logprobs)}
}

func logprobsOf(tokens []*proto.TokenLogprob) []chat.Logprob {
	return append([]chat.Logprob{}, chat.Logprobs(tokens)...)
}

func (f *format) itemOf(part *chat.Part, answer *chat.Answer, closed bool) item {
	next, contents := item{ID: itemID(f.response.ID, part), Status: "in_progress"}, []content{}
	if closed {
		next.Status, contents = "completed", []content{contentOf(part, answer)}
		if answer.FinishReason == chat.FinishLength && part.Index == len(answer.Parts)-1 {
			next.Status = "incomplete"
		}
	}
	switch part.Kind {
	case chat.Reasoning:
		next.Type, next.Summary = "reasoning", contents
	case chat.Text:
		next.Type, next.Role, next.Content = "message", "assistant", contents
	case chat.Call:
		name := f.grouped[part.Name]
		next.Type, next.CallID, next.Arguments = "function_call", part.ID, new(part.Text())
		next.Namespace, next.Name = name.namespace, cmp.Or(name.name, part.Name)
	}
	return next
}

// head is the response without its output.
func (f *format) head(answer *chat.Answer, status string) *response {
	head := f.response
	head.CreatedAt, head.Model, head.Status, head.Output = answer.Asked.Unix(), answer.Model, status, []item{}
	head.ToolChoice, head.ParallelToolCalls = "auto", true
	return &head
}

// finish returns the whole response. It stores it first, since a client may refer to it at once.
func (f *format) finish(answer *chat.Answer) *response {
	if f.response.Store {
		f.memory.Put(keyOf(f.response.ID), f.history, answer.Parts)
	}
	whole, counts := f.head(answer, "completed"), answer.Usage
	for _, part := range answer.Parts {
		whole.Output = append(whole.Output, f.itemOf(part, answer, true))
	}
	if answer.FinishReason == chat.FinishLength {
		whole.Status, whole.IncompleteDetails = "incomplete", &incomplete{"max_output_tokens"}
	}
	whole.Usage = &usage{InputTokens: counts.Prompt, OutputTokens: counts.Completion, TotalTokens: counts.Prompt + counts.Completion}
	whole.Usage.InputDetails.CachedTokens = counts.Cached
	return whole
}

func (f *format) Whole(answer *chat.Answer) any { return f.finish(answer) }
