package openai

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// completion is a whole answer, or a chunk of one.
type completion struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int64    `json:"created"`
	Model   string   `json:"model"`
	Choices []choice `json:"choices"`
	Usage   *usage   `json:"usage,omitempty"`
}

type choice struct {
	Index        int     `json:"index"`
	Message      *answer `json:"message,omitempty"`
	Delta        *delta  `json:"delta,omitempty"`
	FinishReason *string `json:"finish_reason"`
}

type answer struct {
	Role      string     `json:"role"`
	Content   *string    `json:"content"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
}

type usage struct {
	PromptTokens     int64 `json:"prompt_tokens"`
	CompletionTokens int64 `json:"completion_tokens"`
	TotalTokens      int64 `json:"total_tokens"`
}

func (a *API) chat(w http.ResponseWriter, r *http.Request) error {
	q, err := readQuestion(r)
	if err != nil {
		return err
	}
	head := completion{ID: newID("chatcmpl-"), Object: "chat.completion", Created: time.Now().Unix()}
	events := &eventStream{w: w, head: head}
	models := map[proto.DID]string{}
	want := mission.Want{Watch: func(message proto.Signed) {
		if bid, ok := message.(*proto.MissionBidMessage); ok {
			models[bid.Signer()] = bid.OfferedModel
		}
	}}
	var turn uint64
	want.Prefer, turn = a.affinity.find(q)
	// A plain request takes no deltas, so another Star can take over until the very end.
	var onDelta func(proto.DID, string) error
	if q.stream {
		onDelta = func(provider proto.DID, text string) error {
			if !events.begun {
				describeSource(w.Header(), q, provider, nil)
				events.head.Model = models[provider]
			}
			return events.text(text)
		}
	}

	result, err := a.node.Caller().Chat(r.Context(), want, q.ChatRequestMessage, onDelta)
	if len(models) > 0 {
		a.bidModels.Add(strings.ToLower(q.Model), struct{}{})
	}
	var calls []toolCall
	if err == nil {
		calls, err = q.toolCalls(result.ToolCalls)
	}
	switch {
	case err != nil && events.begun:
		events.fail(reply.Explain(err))
		return nil
	case proto.CodeOf(err) == proto.BidTimeout && a.isUnknownChatModel(q.Model):
		return reply.NoSuchModel(q.Model, servesChat, a.modelNames(servesChat))
	case err != nil:
		return err
	}

	report := result.GetReport()
	if !report.GetCached() {
		a.affinity.remember(turn, result.Provider)
	}
	if !events.begun {
		describeSource(w.Header(), q, result.Provider, report)
		head.Model, events.head.Model = result.Model, result.Model
	}
	reason, counts := finishReason(result), usageOf(report)
	if q.stream {
		if !q.streamUsage {
			counts = nil
		}
		events.finish(result.Content, calls, reason, counts)
		return nil
	}
	message := &answer{Role: "assistant", ToolCalls: calls}
	if result.Content != "" || len(calls) == 0 {
		message.Content = &result.Content
	}
	head.Choices, head.Usage = []choice{{Message: message, FinishReason: &reason}}, counts
	reply.JSON(w, http.StatusOK, head)
	return nil
}

// describeSource sets the headers that say where an answer comes from. What the Star says goes in only if it parses.
func describeSource(header http.Header, q *question, provider proto.DID, report *proto.ChatReport) {
	header.Set(headerProvider, string(provider))
	switch {
	case report.GetCached():
		header.Set(headerCache, "hit")
		if _, err := proto.DID(report.GetProducer()).PeerID(); err == nil {
			header.Set(headerProducer, report.GetProducer())
		}
		if entry, err := cid.Decode(report.GetCid()); err == nil {
			header.Set(headerEntry, entry.String())
		}
	case q.GetOptions().GetNoCache():
		header.Set(headerCache, "bypass")
	default:
		header.Set(headerCache, "miss")
	}
}

func finishReason(result *mission.ChatResult) string {
	switch {
	case result.GetReport().GetFinishReason() == "length":
		return "length"
	case len(result.ToolCalls) > 0:
		return "tool_calls"
	}
	return "stop"
}

// usageOf is nil if the Star did not count.
func usageOf(report *proto.ChatReport) *usage {
	prompt, written := int64(report.GetPromptTokens()), int64(report.GetCompletionTokens())
	if cmp.Or(prompt, written) == 0 {
		return nil
	}
	return &usage{prompt, written, prompt + written}
}
