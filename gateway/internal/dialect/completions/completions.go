// Package completions speaks OpenAI's plain completions, in which a prompt goes to the model with no chat template.
package completions

import (
	"net/http"
	"unicode/utf8"

	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/chat"
	"github.com/fhsnode/fhsnode/gateway/internal/dialect/openai"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

// Routes returns the dialect's handlers by pattern.
func Routes(service *chat.Service) map[string]reply.Handler {
	return map[string]reply.Handler{"POST /v1/completions": func(w http.ResponseWriter, r *http.Request) error {
		answer := &format{id: chat.NewID("cmpl-")}
		q, err := chat.Read(w, r, answer.parse)
		if err != nil {
			return err
		}
		return service.Answer(w, r, q, answer)
	}}
}

// format writes one answer.
type format struct {
	id          string
	streamUsage bool
	// echo is the prompt, if the client wants it back, until it has been sent.
	echo string
	// offset counts the characters of the tokens whose log-probabilities have been sent.
	offset int
}

func (f *format) parse(q *chat.Request, fields *body.Object) {
	f.streamUsage = fields.Object("stream_options").Get("include_usage").Bool()
	field := fields.Get("prompt")
	prompt := field
	if !field.IsString() {
		count := 0
		for item := range field.Items(2) {
			prompt = item
			count++
			if count > 1 || !item.IsString() {
				field.Unsupported("as token ids or as several prompts; send one text in each request")
			}
		}
	}
	if !prompt.IsString() {
		field.Invalid("must be a string")
	}
	m := q.AddMessage("user")
	m.AddText(prompt.Peek())
	q.Options.Raw, q.Options.Suffix = true, fields.Get("suffix").Text()
	logprobs := fields.Get("logprobs")
	if logprobs.Given() {
		q.Options.Logprobs = new(logprobs.Int32())
	}
	if echo := fields.Get("echo"); echo.Bool() {
		f.echo = m.Content
		if logprobs.Given() {
			echo.Unsupported("with logprobs, since Stars give none for a prompt")
		}
	}
}

type completion = openai.Completion[choice]

type choice struct {
	Index        int       `json:"index"`
	Text         string    `json:"text"`
	Logprobs     *logprobs `json:"logprobs"`
	FinishReason *string   `json:"finish_reason"`
}

type logprobs struct {
	Tokens        []string             `json:"tokens"`
	TokenLogprobs []float64            `json:"token_logprobs"`
	TopLogprobs   []map[string]float64 `json:"top_logprobs"`
	TextOffset    []int                `json:"text_offset"`
}

func (f *format) logprobsOf(tokens []chat.Logprob) *logprobs {
	if len(tokens) == 0 {
		return nil
	}
	var lists logprobs
	for _, token := range tokens {
		rivals := map[string]float64{}
		for _, rival := range token.Top {
			rivals[rival.Token] = rival.Logprob
		}
		lists.Tokens, lists.TokenLogprobs = append(lists.Tokens, token.Token), append(lists.TokenLogprobs, token.Logprob)
		lists.TopLogprobs, lists.TextOffset = append(lists.TopLogprobs, rivals), append(lists.TextOffset, f.offset)
		f.offset += utf8.RuneCountInString(token.Token)
	}
	return &lists
}

func (f *format) completion(answer *chat.Answer, text string, tokens []chat.Logprob, finishReason *string) completion {
	only := choice{Text: f.echo + text, Logprobs: f.logprobsOf(tokens), FinishReason: finishReason}
	f.echo = ""
	return completion{ID: f.id, Object: "text_completion", Created: answer.Asked.Unix(), Model: answer.Model, Choices: []choice{only}}
}

func (f *format) Whole(answer *chat.Answer) any {
	whole := f.completion(answer, answer.Joined(chat.Text), chat.Logprobs(answer.Logprobs), &answer.FinishReason)
	whole.Usage = openai.UsageOf(answer.Usage)
	return whole
}

func (f *format) Write(stream *chat.Stream, event chat.Event) {
	answer := event.Answer
	switch {
	case event.Kind == chat.Delta && event.Part.Kind == chat.Text:
		stream.Event("", f.completion(answer, event.Text, chat.Logprobs(event.Logprobs), nil))
	case event.Kind == chat.Finish:
		chunk := f.completion(answer, "", chat.Logprobs(event.Logprobs), &answer.FinishReason)
		stream.Event("", chunk)
		chunk.EndStream(stream, answer.Usage, f.streamUsage)
	case event.Kind == chat.Fail:
		stream.Event("", event.Failure)
	}
}
