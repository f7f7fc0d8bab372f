package star

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/proto"
)

func TestEachEngineGetsAnOptionInItsOwnWords(t *testing.T) {
	const anyObject = `{"type":"json_schema","json_schema":{"name":"answer","schema":{"type":"object"}}}`
	wantJSON, noThinking := &proto.ChatOptions{ResponseFormat: `{"type":"json_object"}`}, &proto.ChatOptions{Think: new(false)}
	penalty, effort := &proto.ChatOptions{RepeatPenalty: new(1.1)}, &proto.ChatOptions{ReasoningEffort: "high"}
	for _, c := range []struct {
		dialect     enginetest.Dialect
		options     *proto.ChatOptions
		field, want string
	}{
		{enginetest.LlamaCPP, penalty, "repeat_penalty", "1.1"},
		{enginetest.VLLM, penalty, "repetition_penalty", "1.1"},
		{enginetest.Ollama, penalty, "options", `{"repeat_penalty":1.1}`},
		{enginetest.LlamaCPP, &proto.ChatOptions{LlamaSamplers: `{"dry_multiplier":0.8}`}, "dry_multiplier", "0.8"},
		{enginetest.LlamaCPP, &proto.ChatOptions{Grammar: `root ::= "{}"`}, "grammar", `"root ::= \"{}\""`},
		{enginetest.LlamaCPP, &proto.ChatOptions{Logprobs: new(int32(0))}, "top_logprobs", "1"},
		{enginetest.Ollama, &proto.ChatOptions{Logprobs: new(int32(3))}, "top_logprobs", "3"},
		{enginetest.LlamaCPP, noThinking, "chat_template_kwargs", `{"enable_thinking":false,"thinking":false}`},
		{enginetest.Ollama, noThinking, "think", "false"},
		{enginetest.Generic, noThinking, "reasoning_effort", `"none"`},
		{enginetest.Ollama, &proto.ChatOptions{ReasoningEffort: "none"}, "think", "false"},
		{enginetest.Ollama, &proto.ChatOptions{ChatTemplateKwargs: `{"enable_thinking":false}`}, "think", "false"},
		{enginetest.Ollama, effort, "think", `"high"`},
		{enginetest.VLLM, effort, "chat_template_kwargs", `{"enable_thinking":true,"reasoning_effort":"high","thinking":true}`},
		{enginetest.LlamaCPP, &proto.ChatOptions{ChatTemplateKwargs: `{"style":"terse"}`}, "chat_template_kwargs", `{"style":"terse"}`},
		{enginetest.LlamaRouter, wantJSON, "response_format", anyObject},
		{enginetest.LlamaSwap, wantJSON, "response_format", anyObject},
		{enginetest.LMStudio, wantJSON, "response_format", anyObject},
		{enginetest.LlamaCPP, &proto.ChatOptions{Raw: true}, "prompt", `"Hi"`},
		{enginetest.VLLM, &proto.ChatOptions{Raw: true}, "max_tokens", "null"},
		{enginetest.Ollama, &proto.ChatOptions{Raw: true}, "raw", "true"},
		{enginetest.Ollama, &proto.ChatOptions{Raw: true, Suffix: "end"}, "suffix", `"end"`},
	} {
		r := startScripted(t, enginetest.Config{Dialect: c.dialect, Chat: enginetest.Say("{", "}")}, Config{})
		answer := r.ask(question("Hi", c.options))
		if sent := r.engine.LastChat(); sent.Field(c.field) != c.want || answer.Content != "{}" {
			t.Errorf("dialect %d, %v: sent %s, answer %v", c.dialect, c.options, sent.Body, answer)
		}
		r.stop()
	}
}

func TestEveryDeclaredOptionIsOnTheWireAndEverySamplerIsTaken(t *testing.T) {
	fields := (&proto.ChatOptions{}).ProtoReflect().Descriptor().Fields()
	for _, kind := range []chat.Kind{chat.LlamaCPP, chat.LlamaSwap, chat.Ollama, chat.LMStudio, chat.VLLM, chat.Generic} {
		for _, option := range kind.Options() {
			if fields.ByTextName(option) == nil {
				t.Errorf("%s declares %s", kind, option)
			}
		}
	}
	for _, key := range proto.LlamaSamplers() {
		if err := applyLlamaSamplers(new(chat.Request), fmt.Sprintf(`{%q:null}`, key)); err != nil {
			t.Errorf("%s: %v", key, err)
		}
	}
}

func TestBadNewOptionsNeverReachTheEngine(t *testing.T) {
	r := startScripted(t, enginetest.Config{}, Config{})
	for _, options := range []*proto.ChatOptions{
		{LlamaSamplers: `{"lora":[]}`}, {LlamaSamplers: `{"dry_penalty_last_n":2000000000}`}, {RepeatLastN: new(int32(2e9))},
		{ChatTemplateKwargs: `[]`}, {ChatTemplateKwargs: `{"chat_template":"{{ 1 }}"}`}, {Logprobs: new(int32(999))}, {ContinueFinalMessage: true},
	} {
		if _, err := r.try(question("Hi", options)); proto.CodeOf(err) != proto.InvalidArguments || r.engine.Chats() != 0 {
			t.Errorf("%v: %v", options, err)
		}
	}
}

func TestNamesAndPastReasoningReachTheEngineAndAMessageIsContinued(t *testing.T) {
	r := startScripted(t, enginetest.Config{Dialect: enginetest.VLLM}, Config{})
	r.ask(&proto.ChatRequestMessage{Options: &proto.ChatOptions{ContinueFinalMessage: true}, Messages: []*proto.Message{
		{Role: "user", Content: "Hi", Details: &proto.MessageDetails{Name: "ann"}},
		{Role: "assistant", Content: "Well", Details: &proto.MessageDetails{Reasoning: "Hmm"}},
	}})
	const want = `[{"role":"user","content":"Hi","name":"ann"},{"role":"assistant","content":"Well","reasoning_content":"Hmm","reasoning":"Hmm"}]`
	if sent := r.engine.LastChat(); sent.Field("messages") != want || sent.Field("continue_final_message") != "true" || sent.Field("add_generation_prompt") != "false" {
		t.Errorf("sent %s", sent.Body)
	}
}

func TestCountingTokensTakesNoSlot(t *testing.T) {
	for _, dialect := range []enginetest.Dialect{enginetest.LlamaCPP, enginetest.VLLM} {
		r := startScripted(t, enginetest.Config{Dialect: dialect}, Config{})
		var mission turn
		counted, err := r.Chat(t.Context(), question("one two three", &proto.ChatOptions{CountTokens: true}), &mission)
		if err != nil || mission.tookSlot || r.engine.Chats() != 0 || counted.Report.PromptTokens != r.ask(question("one two three", nil)).Report.PromptTokens {
			t.Errorf("%v, %v", counted, err)
		}
	}
}

func TestALimitThatVLLMHasNoRoomForDoesNotFailTheRequest(t *testing.T) {
	r := startScripted(t, enginetest.Config{Dialect: enginetest.VLLM, Chat: func(reply *enginetest.Reply, request enginetest.Request) {
		if request.Field("max_tokens") == "" {
			enginetest.Say("Hello")(reply, request)
			return
		}
		reply.Fail(400, `{"error":{"message":"'max_tokens' is too large: 4096. This model's maximum context length is 4096 tokens and your request has 9 input tokens"}}`)
	}}, Config{MaxOutputTokens: 4096})
	if answer := r.ask(question("hi", nil)); answer.Content != "Hello" {
		t.Errorf("%v", answer)
	}
}

func thinking(text, finish string) enginetest.Config {
	return enginetest.Config{Chat: func(reply *enginetest.Reply, _ enginetest.Request) {
		reply.Delta(`{"reasoning_content":"Let me "}`)
		reply.Delta(`{"reasoning_content":"see."}`)
		reply.Text(text)
		reply.Finish(finish)
	}}
}

func TestReasoningReachesOnlyCallersThatAskForItAlsoFromTheCache(t *testing.T) {
	r := startScripted(t, thinking("Four.", "stop"), Config{Cache: openCache(t)})
	for i, options := range []*proto.ChatOptions{nil, {Details: true}, {Details: true, NoCache: true}} {
		var mission turn
		answer, err := r.Chat(t.Context(), question("Hi", options), &mission)
		r.stores.Wait()
		if err != nil || answer.Content != "Four." || answer.Report.Cached != (i == 1) || answer.Report.CompletionTokens != 3 ||
			(mission.details.Take().GetReasoning()+answer.Report.Reasoning == "Let me see.") != (options != nil) {
			t.Errorf("%v: %v, %v", options, answer, err)
		}
	}
}

func TestABudgetThatRunsOutWhileThinkingEndsInLengthButANavigatorIsToldWhy(t *testing.T) {
	r := startScripted(t, thinking("", "length"), Config{})
	for _, options := range []*proto.ChatOptions{{MaxTokens: new(int32(2))}, {Details: true}} {
		if answer := r.ask(question("Hi", options)); answer.Report.FinishReason != "length" || answer.Content != "" {
			t.Errorf("%v", answer)
		}
	}
	if _, err := r.try(question("Hi", nil)); err == nil || !strings.Contains(err.Error(), "still reasoning") {
		t.Errorf("got %v", err)
	}
}

func TestRealOptions(t *testing.T) {
	r := startReal(t, Config{ContextTokens: 512})
	with := func(change func(*proto.ChatOptions)) *proto.ChatOptions {
		options := greedy(2)
		options.Details = true
		change(options)
		return options
	}
	var mission turn
	raw, err := r.Chat(t.Context(), question(parisPrompt, with(func(o *proto.ChatOptions) { o.Raw, o.Logprobs = true, new(int32(2)) })), &mission)
	if logprobs := mission.details.Take().GetLogprobs(); err != nil || !strings.HasPrefix(raw.Content, parisAnswer) || len(logprobs) != 2 ||
		string(logprobs[0].Token) != parisAnswer || logprobs[0].Logprob >= 0 || len(logprobs[0].Top) != 2 {
		t.Errorf("%v, %v, %v", raw, logprobs, err)
	}
	begun := question("Capital of France?", with(func(o *proto.ChatOptions) { o.ContinueFinalMessage = true }))
	begun.Messages = append(begun.Messages, &proto.Message{Role: "assistant", Content: "The capital is"})
	if rest := r.ask(begun); !strings.HasPrefix(rest.Content, parisAnswer) {
		t.Errorf("%v", rest)
	}
	samplers, _ := json.Marshal(chat.LlamaSamplers{DryMultiplier: new(0.8)})
	forced := r.ask(question("Hi", with(func(o *proto.ChatOptions) {
		o.Grammar, o.LlamaSamplers, o.Think = `root ::= "7"`, string(samplers), new(false)
	})))
	counted, err := r.try(question("Hi", &proto.ChatOptions{CountTokens: true}))
	if err != nil || forced.Content != "7" || counted.Report.PromptTokens != forced.Report.PromptTokens {
		t.Errorf("%v, counted %v, %v", forced, counted, err)
	}
}
