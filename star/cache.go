package star

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/internal/wake"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// These bound what a stuck tokenizer or PARIS test can cost a mission before it passes the cache by.
	keyTimeout     = 2 * time.Second
	gateProbeLimit = 30 * time.Second
	storeTimeout   = 5 * time.Second
)

// Cache keeps answers. A [*cachegossip.Cache] that was opened with [QSpec] is one.
type Cache interface {
	Lookup(question cachegossip.Question) (cachegossip.Hit, bool)
	Put(question cachegossip.Question, answer cachegossip.Answer) (cid string, err error)
	// CountRefusal records why the gate kept an answer out.
	CountRefusal(reason string)
}

type cacheSetting struct {
	Cache
	membersOnly bool
}

// forMission returns the cache that the mission may use, or nil.
func (c *cacheSetting) forMission(ctx context.Context) Cache {
	if c.membersOnly && !mission.RequesterOf(ctx).Member {
		return nil
	}
	return c.Cache
}

// cachedChat is a mission whose answer depends on nothing but its prompt.
type cachedChat struct {
	*exchange
	cache    Cache
	gate     gateResult
	question cachegossip.Question
}

func (x *exchange) answerThroughCache(ctx context.Context, cache Cache, message *proto.ChatRequestMessage) (*proto.ChatCompletedMessage, error) {
	reads, writes := !message.GetOptions().GetNoCache(), !message.GetOptions().GetNoStore()
	// Whoever skips the cache wants another answer, which greedy decoding would not give.
	forcesGreedy := reads && !asksForSampling(x.request.Sampling)
	isGreedy := forcesGreedy || x.request.Temperature != nil && *x.request.Temperature == 0
	if !isGreedy || !reads && !writes || !isPlain(x.request) || x.backend.load == nil || !mayFit(x.request.Messages, x.backend.ContextTokens) {
		return x.answer(ctx)
	}
	c := cachedChat{exchange: x, cache: cache}
	if !c.makeQuestion(ctx, !isAnyModel(message.GetModel())) {
		return x.answer(ctx) // If the request is at fault, this says so.
	}
	if forcesGreedy {
		x.request.Temperature, x.request.EndLoops = new(0.0), true
	}
	if reads && writes {
		return c.answerOnce(ctx)
	}
	if reads {
		if hit := c.lookup(); hit != nil {
			return hit, nil
		}
	}
	answer, err := c.generate(ctx)
	if err != nil {
		return nil, err
	}
	if writes {
		c.store(ctx, answer)
	}
	return x.completion(answer)
}

func asksForSampling(s chat.Sampling) bool {
	return s.Temperature != nil || s.TopP != nil || s.TopK != nil || s.MinP != nil || s.TypicalP != nil || s.Seed != nil
}

// isPlain reports whether nothing but the prompt's tokens shapes the request's greedy answer. It clears the fields
// that are known not to, so that any field which is added later passes the cache by.
func isPlain(r chat.Request) bool {
	if slices.ContainsFunc(r.Messages, func(m chat.Message) bool { return m.Role == "tool" || len(m.ToolCalls)+len(m.Images) > 0 }) {
		return false
	}
	// These are in the prompt, or only cut the answer short.
	r.Messages, r.Continue, r.MaxTokens, r.MayBeCutEmpty, r.ParallelTools = nil, false, 0, false, nil
	// At temperature 0 these have no say.
	r.Temperature, r.TopP, r.TopK, r.MinP, r.Seed = nil, nil, nil, nil, nil
	for _, penalty := range []**float64{&r.FrequencyPenalty, &r.PresencePenalty} {
		if *penalty != nil && **penalty == 0 {
			*penalty = nil
		}
	}
	return reflect.ValueOf(r).IsZero()
}

// mayFit keeps hopeless prompts from the tokenizer, whose work for a key is not limited by slots.
func mayFit(messages []chat.Message, contextTokens int) bool {
	size := 0
	for _, message := range messages {
		size += len(message.Role) + len(message.Name) + len(message.Content) + len(message.Reasoning)
	}
	return size <= bytesPerContextToken*max(contextTokens, defaultContextTokens)
}

// makeQuestion sets the gate and the question, and reports whether the engine could tell enough for them.
func (c *cachedChat) makeQuestion(ctx context.Context, named bool) bool {
	b := c.backend
	c.gate = b.load.gate.wait(ctx, gateProbeLimit)
	if c.gate.tokenizer == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, keyTimeout)
	defer cancel()
	prompt, err := b.Prompt(ctx, c.request)
	c.question = cachegossip.Question{
		Tokens: prompt.Tokens, Prompt: prompt.Text, Named: named, Weights: &c.gate.weights,
		Model: cachegossip.Model{Name: b.name, Params: uint64(max(0, b.Parameters)), Tokenizer: c.gate.tokenizer},
	}
	for _, message := range c.request.Messages {
		c.question.Messages = append(c.question.Messages, cachegossip.Message{Role: message.Role, Content: message.Content})
	}
	return err == nil
}

// generate fills in the prompt's length where a loop was ended before the engine had told it.
func (c *cachedChat) generate(ctx context.Context) (chat.Answer, error) {
	answer, err := c.exchange.generate(ctx)
	if answer.Looped {
		answer.PromptTokens = len(c.question.Tokens)
	}
	return answer, err
}

// answerOnce lets one of the missions that ask the same question at the same time do the work.
func (c *cachedChat) answerOnce(ctx context.Context) (*proto.ChatCompletedMessage, error) {
	key := flightKey{
		model: c.backend.Identity, prompt: hashTokens(c.question.Tokens), maxTokens: c.request.MaxTokens,
		endsLoops: c.request.EndLoops, detailed: c.details != nil,
	}
	for {
		shared, leads := c.star.flights.join(key)
		if leads {
			return c.lead(ctx, key)
		}
		select {
		case <-shared.done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if hit := c.lookup(); hit != nil {
			return hit, nil
		}
		if shared.answer != nil { // The gate refused it, but generating again would only give the same.
			c.replayReasoning(shared.answer.Reasoning)
			c.turn.Delta(shared.answer.Text)
			return c.completion(*shared.answer)
		}
	}
}

func (c *cachedChat) lead(ctx context.Context, key flightKey) (*proto.ChatCompletedMessage, error) {
	storing := false
	defer func() {
		if !storing { // Also after a panic, or everyone with this question would wait for ever.
			c.star.flights.finish(key, nil)
		}
	}()
	if hit := c.lookup(); hit != nil {
		return hit, nil
	}
	answer, err := c.generate(ctx)
	if err != nil {
		return nil, err
	}
	storing = true
	// This caller does not wait for the write. The next one with the question does, and then hits.
	c.star.stores.Go(func() {
		c.store(ctx, answer)
		c.star.flights.finish(key, &answer)
	})
	return c.completion(answer)
}

func (c *cachedChat) lookup() *proto.ChatCompletedMessage {
	hit, ok := c.cache.Lookup(c.question)
	// The token that ends an answer counts against the limit too, as does its reasoning.
	if !ok || c.request.MaxTokens > 0 && max(hit.Generated, len(hit.Tokens)+1) > c.request.MaxTokens {
		return nil
	}
	if c.details == nil {
		hit.Reasoning = ""
	}
	return &proto.ChatCompletedMessage{
		Content: hit.Text,
		Report: &proto.ChatReport{
			FinishReason: chat.FinishStop, PromptTokens: int32(len(c.question.Tokens)), CompletionTokens: int32(max(hit.Generated, len(hit.Tokens))),
			Model: hit.Model.Name, Cached: true, Producer: string(hit.Writer), Cid: hit.CID, Reasoning: hit.Reasoning,
		},
	}
}

func (c *cachedChat) replayReasoning(reasoning string) {
	if c.details != nil && reasoning != "" {
		c.details.Details(&proto.DeltaDetails{Reasoning: reasoning})
	}
}

// store writes the answer if it passes the gate. The mission does not learn how that went.
func (c *cachedChat) store(ctx context.Context, answer chat.Answer) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	attested, refusal := c.attest(ctx, answer)
	if refusal != "" {
		c.cache.CountRefusal(refusal)
	} else if _, err := c.cache.Put(c.question, attested); err != nil {
		c.star.log.Warn("an answer could not be cached", "cause", err)
	}
}

func (c *cachedChat) attest(ctx context.Context, answer chat.Answer) (attested cachegossip.Answer, refusal string) {
	if refusal := judgeAnswer(answer, len(c.question.Tokens)); refusal != "" {
		return attested, refusal
	}
	if !c.gate.pass {
		return attested, refusedParis
	}
	// Another model may have taken the engine's place since the last check; PARIS vouches only for the old one.
	now, err := c.backend.Rediscover(ctx)
	if err != nil || now.Identity != c.backend.Identity || now.Process != c.backend.Process || !now.Loaded {
		wake.Signal(c.star.recheck)
		return attested, refusedEngineChanged
	}
	tokens, err := c.backend.Tokenize(ctx, answer.Text)
	if err != nil {
		return attested, refusedEngineError
	}
	if loops(tokens) {
		return attested, refusedLoop
	}
	return cachegossip.Answer{
		Text: answer.Text, Reasoning: answer.Reasoning, Tokens: tokens, FinishReason: answer.FinishReason,
		Generated: answer.CompletionTokens, Took: answer.Took,
		Attestation: cachegossip.Attestation{Pass: true, Token: c.gate.token, Logit: c.gate.weights.Logit},
	}, ""
}
