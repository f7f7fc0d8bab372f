package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/fhsnode/fhsnode/embedsat/search"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

type askCmd struct {
	Question  []string    `arg:"" help:"The question, or - to read it from standard input."`
	Model     string      `help:"Ask only a Star with this model, as fhsnode peers names it." env:"FHSNODE_ASK_MODEL"`
	System    string      `help:"A system prompt." placeholder:"TEXT"`
	MaxTokens int32       `help:"Cut the answer off after this many tokens." placeholder:"N"`
	KB        bool        `name:"kb" help:"Answer from the passages that fhsnode search finds." env:"FHSNODE_ASK_KB"`
	NoCache   bool        `help:"Get a fresh answer, and keep it out of the cache."`
	JSON      bool        `help:"Print content, provider, model and cached as JSON."`
	Caller    callerFlags `embed:""`
}

type answerJSON struct {
	Content  string    `json:"content"`
	Provider proto.DID `json:"provider"`
	Model    string    `json:"model"`
	Cached   bool      `json:"cached"`
	// Producer wrote the text: the provider, unless the answer is cached.
	Producer     string `json:"producer"`
	FinishReason string `json:"finishReason,omitempty"`
	// CID names a cached answer's entry, as `cache forget` takes it.
	CID string `json:"cid,omitempty"`
	// Passages are what --kb gave the model.
	Passages []search.Passage `json:"passages,omitempty"`
}

func (c *askCmd) Run(ctx context.Context, console *console) error {
	request, err := c.request(ctx)
	if err != nil {
		return err
	}
	n, leave, err := c.Caller.join(ctx, console)
	if err != nil {
		return err
	}
	defer leave()
	var passages []search.Passage
	if c.KB {
		question := request.Messages[len(request.Messages)-1]
		passages, err = findPassages(ctx, console, n, question.Content, passagesInPrompt)
		if err != nil {
			return err
		}
		question.Content = withPassages(question.Content, passages)
	}
	return withChoices(c.answer(ctx, console, n.Caller(), request, passages), n, c.Model, proto.ProviderType_PROVIDER_TYPE_STAR)
}

func (c *askCmd) answer(ctx context.Context, console *console, caller *mission.Caller, request *proto.ChatRequestMessage, passages []search.Passage) error {
	want := mission.Want{Model: c.Model}
	if c.JSON {
		result, err := caller.Chat(ctx, want, request, nil)
		if err != nil {
			return err
		}
		report := result.GetReport()
		return console.printJSON(answerJSON{
			result.Content, result.Provider, result.Model, report.GetCached(), cmp.Or(report.GetProducer(), string(result.Provider)), report.GetFinishReason(), report.GetCid(), passages,
		})
	}
	result, err := streamAnswer(ctx, console, caller, want, request)
	if err != nil {
		return err
	}
	if result.GetReport().GetFinishReason() == "length" {
		console.say("(The answer was cut off at the token limit.)")
	}
	for _, passage := range passages {
		console.say("Source: %s", cite(passage))
	}
	return nil
}

func (c *askCmd) request(ctx context.Context) (*proto.ChatRequestMessage, error) {
	question, err := readQuestion(ctx, c.Question)
	if err != nil {
		return nil, err
	}
	request := &proto.ChatRequestMessage{}
	if c.System != "" {
		request.Messages = append(request.Messages, &proto.Message{Role: "system", Content: c.System})
	}
	request.Messages = append(request.Messages, &proto.Message{Role: "user", Content: question})
	if c.NoCache || c.MaxTokens != 0 {
		request.Options = &proto.ChatOptions{NoCache: c.NoCache, NoStore: c.NoCache}
	}
	if c.MaxTokens != 0 {
		request.Options.MaxTokens = &c.MaxTokens
	}
	return request, proto.Check(request)
}

// streamAnswer prints an answer as it comes.
func streamAnswer(ctx context.Context, console *console, caller *mission.Caller, want mission.Want, request *proto.ChatRequestMessage) (*mission.ChatResult, error) {
	streamed := false
	result, err := caller.Chat(ctx, want, request, func(_ proto.DID, text string) error {
		streamed = true
		return console.print("%s", text)
	})
	switch {
	case streamed:
		return result, errors.Join(err, console.print("\n"))
	case err != nil:
		return nil, err
	}
	return result, console.print("%s\n", result.Content)
}
