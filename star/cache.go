package star

import (
	"context"
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// keyTimeout bounds what a stuck tokenizer can cost a mission before it passes the cache by.
	keyTimeout   = 2 * time.Second
	storeTimeout = 5 * time.Second
)

// Cache keeps answers. A [*cachegossip.Cache] that was opened with [QSpec] is one.
type Cache interface {
	Lookup(question cachegossip.Question) (cachegossip.Hit, bool)
	Put(question cachegossip.Question, answer cachegossip.Answer) (cid string, err error)
	// CountRefusal records why the gate kept an answer out.
	CountRefusal(reason string)
}

// cachedChat is a mission whose answer depends on nothing but its prompt.
type cachedChat struct {
	star     *Star
	backend  *backend
	request  chat.Request
	turn     mission.Turn
	question cachegossip.Question
}

func (s *Star) chatThroughCache(
	ctx context.Context, b *backend, request chat.Request, options *proto.ChatOptions, turn mission.Turn,
) (*proto.ChatCompletedMessage, error) {
	if !asksForSampling(request.Sampling) {
		request.Temperature = new(0.0)
	}
	reads, writes := !options.GetNoCache(), !options.GetNoStore()
	if !isPlainGreedy(request) || !reads && !writes || !mayFit(request.Messages, b.ContextTokens) {
		return s.chatOnEngine(ctx, b, request, turn)
	}
	question, err := newQuestion(ctx, b, request.Messages)
	if err != nil {
		return s.chatOnEngine(ctx, b, request, turn) // If the request is at fault, this says so.
	}
	c := cachedChat{s, b, request, turn, question}
	if reads && writes {
		return c.answerOnce(ctx)
	}
	if reads {
		if hit := c.lookup(); hit != nil {
			return hit, nil
		}
	}
	answer, err := s.generate(ctx, b, request, turn)
	if err != nil {
		return nil, err
	}
	if writes {
		c.store(ctx, answer)
	}
	return newCompletion(answer, b.Model)
}

func asksForSampling(s chat.Sampling) bool {
	return s.Temperature != nil || s.TopP != nil || s.TopK != nil || s.MinP != nil || s.Seed != nil
}

// isPlainGreedy reports whether nothing but the prompt shapes the text. At temperature 0 the other samplers have no say.
func isPlainGreedy(r chat.Request) bool {
	isNeutral := func(penalty *float64) bool { return penalty == nil || *penalty == 0 }
	usesTools := len(r.Tools) > 0 || slices.ContainsFunc(r.Messages, func(m chat.Message) bool { return m.Role == "tool" || len(m.ToolCalls) > 0 })
	return r.Temperature != nil && *r.Temperature == 0 && isNeutral(r.FrequencyPenalty) && isNeutral(r.PresencePenalty) &&
		!usesTools && len(r.Stop) == 0 && !r.WantJSON && r.LogitBias == nil
}

// mayFit keeps hopeless prompts from the tokenizer, whose work for a key is not limited by slots.
func mayFit(messages []chat.Message, contextTokens int) bool {
	size := 0
	for _, message := range messages {
		size += len(message.Role) + len(message.Content)
	}
	return size <= bytesPerContextToken*max(contextTokens, defaultContextTokens)
}

func newQuestion(ctx context.Context, b *backend, messages []chat.Message) (cachegossip.Question, error) {
	ctx, cancel := context.WithTimeout(ctx, keyTimeout)
	defer cancel()
	prompt, err := b.Prompt(ctx, messages)
	question := cachegossip.Question{
		Tokens: prompt.Tokens, Prompt: prompt.Text,
		Model: cachegossip.Model{Name: b.Model, Params: uint64(max(0, b.Parameters)), Tokenizer: b.tokenizer},
	}
	if prompt.Text != "" {
		for _, message := range messages {
			question.Messages = append(question.Messages, cachegossip.Message{Role: message.Role, Content: message.Content})
		}
	}
	return question, err
}

// answerOnce lets one of the missions that ask the same question at the same time do the work.
func (c cachedChat) answerOnce(ctx context.Context) (*proto.ChatCompletedMessage, error) {
	key := flightKey{c.backend.Identity, hashTokens(c.question.Tokens), c.request.MaxTokens}
	for {
		shared, leads := c.star.flights.join(key)
		if leads {
			return c.lead(ctx, key)
		}
		select {
		case <-shared.landed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if hit := c.lookup(); hit != nil {
			return hit, nil
		}
		if shared.answer != nil { // The gate refused it, but generating again would only give the same.
			c.turn.Delta(shared.answer.Text)
			return newCompletion(*shared.answer, c.backend.Model)
		}
	}
}

func (c cachedChat) lead(ctx context.Context, key flightKey) (*proto.ChatCompletedMessage, error) {
	storing := false
	defer func() {
		if !storing { // Also after a panic, or everyone with this question would wait for ever.
			c.star.flights.land(key, nil)
		}
	}()
	if hit := c.lookup(); hit != nil {
		return hit, nil
	}
	answer, err := c.star.generate(ctx, c.backend, c.request, c.turn)
	if err != nil {
		return nil, err
	}
	storing = true
	// This caller does not wait for the write. The next one with the question does, and then hits.
	c.star.stores.Go(func() {
		c.store(ctx, answer)
		c.star.flights.land(key, &answer)
	})
	return newCompletion(answer, c.backend.Model)
}

func (c cachedChat) lookup() *proto.ChatCompletedMessage {
	hit, ok := c.star.config.Cache.Lookup(c.question)
	// The token that ends an answer counts against the limit too.
	if !ok || c.request.MaxTokens > 0 && len(hit.Tokens) >= c.request.MaxTokens {
		return nil
	}
	return &proto.ChatCompletedMessage{
		Content: hit.Text,
		Report: &proto.ChatReport{
			FinishReason: chat.FinishStop, PromptTokens: int32(len(c.question.Tokens)), CompletionTokens: int32(len(hit.Tokens)),
			Model: hit.Model.Name, Cached: true, Producer: string(hit.Writer), Cid: hit.CID,
		},
	}
}

// store writes the answer if it passes the gate. The mission does not learn how that went.
func (c cachedChat) store(ctx context.Context, answer chat.Answer) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	attested, refusal := c.attest(ctx, answer)
	if refusal != "" {
		c.star.config.Cache.CountRefusal(refusal)
	} else if _, err := c.star.config.Cache.Put(c.question, attested); err != nil {
		c.star.log.Warn("an answer could not be cached", "cause", err)
	}
}

func (c cachedChat) attest(ctx context.Context, answer chat.Answer) (attested cachegossip.Answer, refusal string) {
	if refusal := judgeAnswer(answer, len(c.question.Tokens)); refusal != "" {
		return attested, refusal
	}
	paris := c.backend.paris.wait(ctx)
	if !paris.pass {
		return attested, refusedParis
	}
	tokens, err := c.backend.Tokenize(ctx, answer.Text)
	if err != nil {
		return attested, refusedEngineError
	}
	if loops(tokens) {
		return attested, refusedLoop
	}
	// Another model may have taken the engine's place since the last check; PARIS vouches only for the old one.
	now, err := chat.Discover(ctx, c.star.client, c.star.config.chatConfig())
	if err != nil || now.Identity != c.backend.Identity {
		signal(c.star.recheck)
		return attested, refusedEngineChanged
	}
	return cachegossip.Answer{
		Text: answer.Text, Tokens: tokens, FinishReason: answer.FinishReason,
		Attestation: cachegossip.Attestation{Pass: true, Token: paris.token, Logit: paris.logProbability},
	}, ""
}
