package star

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	maxStopSequences = 256
	maxTopLogprobs   = 20
	// llama.cpp allocates memory for as many tokens as a penalty is told to look back.
	maxPenaltyWindow = 1 << 20
)

// applyOptions sets the caller's options on the request. One that the engine would drop or bend is refused.
func applyOptions(request *chat.Request, options *proto.ChatOptions, kind chat.Kind) error {
	honoured := kind.Options()
	for _, name := range options.Names() {
		if !slices.Contains(honoured, name) {
			return proto.Errorf(proto.UnsupportedCapability, "this Star's engine cannot honour the option %s; leave it out or use another Star", name)
		}
	}
	if err := checkRanges(options); err != nil {
		return err
	}
	request.Sampling = chat.Sampling{
		Temperature: options.Temperature, TopP: options.TopP, TopK: options.TopK, MinP: options.MinP, Seed: options.Seed,
		FrequencyPenalty: options.FrequencyPenalty, PresencePenalty: options.PresencePenalty, Stop: options.GetStop(),
		TypicalP: options.TypicalP, RepeatPenalty: options.RepeatPenalty, RepeatLastN: options.RepeatLastN,
		Mirostat: options.Mirostat, MirostatTau: options.MirostatTau, MirostatEta: options.MirostatEta,
	}
	request.MaxTokens, request.MayBeCutEmpty = int(options.GetMaxTokens()), options.MaxTokens != nil
	request.ParallelTools, request.Grammar = options.ParallelToolCalls, options.GetGrammar()
	if options.Logprobs != nil {
		request.Logprobs = new(int(options.GetLogprobs()))
	}
	if bias := []byte(options.GetLogitBias()); len(bias) > 0 {
		var biases map[uint32]float64
		if json.Unmarshal(bias, &biases) != nil {
			return proto.Errorf(proto.InvalidArguments, "logit_bias must be a JSON object from token ids to numbers")
		}
		request.LogitBias = bias
	}
	return cmp.Or(
		applyLlamaSamplers(request, options.GetLlamaSamplers()), applyThinking(&request.Thinking, options), applyPromptForm(request, options),
		applyResponseFormat(request, []byte(options.GetResponseFormat())), applyToolChoice(request, []byte(options.GetToolChoice())),
	)
}

func applyLlamaSamplers(request *chat.Request, settings string) error {
	if settings == "" {
		return nil
	}
	decoder := json.NewDecoder(strings.NewReader(settings))
	decoder.DisallowUnknownFields()
	samplers := new(chat.LlamaSamplers)
	if !isJSONObject([]byte(settings)) || decoder.Decode(samplers) != nil || *cmp.Or(samplers.DryPenaltyLastN, new(int32)) > maxPenaltyWindow {
		return proto.Errorf(proto.InvalidArguments, "llama.cpp's samplers need values that it takes, for only these: %s", strings.Join(proto.LlamaSamplers(), ", "))
	}
	request.LlamaSamplers = samplers
	return nil
}

// reservedTemplateVariables would replace the template or its input, or make vLLM do other work than was asked.
var reservedTemplateVariables = []string{"chat_template", "conversation", "messages", "tools", "tokenize", "bos_token", "eos_token"}

// applyThinking reads the three ways in which callers steer reasoning, so that each of them works on every engine.
func applyThinking(thinking *chat.Thinking, options *proto.ChatOptions) error {
	if variables := []byte(options.GetChatTemplateKwargs()); len(variables) > 0 {
		if !isJSONObject(variables) || json.Unmarshal(variables, &thinking.TemplateVariables) != nil {
			return proto.Errorf(proto.InvalidArguments, "chat_template_kwargs must be a JSON object")
		}
	}
	for _, name := range reservedTemplateVariables {
		if thinking.TemplateVariables[name] != nil {
			return proto.Errorf(proto.InvalidArguments, "chat_template_kwargs may not set %s", name)
		}
	}
	effort := options.GetReasoningEffort()
	if effort != "" {
		thinking.Enabled = new(effort != "none")
	}
	if enabled, err := strconv.ParseBool(string(thinking.TemplateVariables["enable_thinking"])); err == nil {
		thinking.Enabled = &enabled
	}
	thinking.Enabled = cmp.Or(options.Think, thinking.Enabled)
	if effort != "" && effort != "none" && *thinking.Enabled {
		thinking.Effort = effort
	}
	return nil
}

func applyPromptForm(request *chat.Request, options *proto.ChatOptions) error {
	request.Raw, request.Suffix, request.Continue = options.GetRaw(), options.GetSuffix(), options.GetContinueFinalMessage()
	last := request.Messages[len(request.Messages)-1]
	switch {
	case request.Raw && (len(request.Messages) > 1 || len(last.Images)+len(request.Tools) > 0 || request.Continue):
		return proto.Errorf(proto.InvalidArguments, "a plain completion takes one prompt, and no tools or images")
	case request.Suffix != "" && !request.Raw:
		return proto.Errorf(proto.InvalidArguments, "only a plain completion takes a suffix")
	case request.Continue && last.Role != "assistant":
		return proto.Errorf(proto.InvalidArguments, "continue_final_message needs the last message to be the assistant's")
	}
	return nil
}

func checkRanges(options *proto.ChatOptions) error {
	for _, option := range []struct {
		name             string
		value, low, high float64
	}{
		{"temperature", options.GetTemperature(), 0, 100},
		{"top_p", options.GetTopP(), 0, 1},
		{"min_p", options.GetMinP(), 0, 1},
		{"typical_p", options.GetTypicalP(), 0, 1},
		{"repeat_penalty", options.GetRepeatPenalty(), 0, 100},
		{"repeat_last_n", float64(options.GetRepeatLastN()), -1, maxPenaltyWindow},
		{"mirostat", float64(options.GetMirostat()), 0, 2},
		{"mirostat_tau", options.GetMirostatTau(), 0, 100},
		{"mirostat_eta", options.GetMirostatEta(), 0, 100},
		{"logprobs", float64(options.GetLogprobs()), 0, maxTopLogprobs},
		{"top_k", float64(options.GetTopK()), -1, math.MaxInt32},
		{"frequency_penalty", options.GetFrequencyPenalty(), -100, 100},
		{"presence_penalty", options.GetPresencePenalty(), -100, 100},
	} {
		if math.IsNaN(option.value) || option.value < option.low || option.value > option.high {
			return proto.Errorf(proto.InvalidArguments, "%s must be between %.0f and %.0f", option.name, option.low, option.high)
		}
	}
	if options.MaxTokens != nil && options.GetMaxTokens() < 1 {
		return proto.Errorf(proto.InvalidArguments, "max_tokens must be at least 1")
	}
	if stop := options.GetStop(); len(stop) > maxStopSequences || slices.Contains(stop, "") {
		return proto.Errorf(proto.InvalidArguments, "stop takes at most %d sequences, none of them empty", maxStopSequences)
	}
	return nil
}

func applyResponseFormat(request *chat.Request, format []byte) error {
	if len(format) == 0 {
		return nil
	}
	value, _ := proto.ValueFromJSON(format) // What does not parse has no type.
	schema := value.Get("json_schema").Get("schema")
	switch kind := value.Get("type").GetStringValue(); {
	case kind == "text":
	case kind == "json_object":
		request.WantJSON = true
	case kind == "json_schema" && schema.GetObjectValue() != nil:
		request.WantJSON = true
		if len(schema.GetObjectValue().GetFields()) > 0 {
			request.Schema = schema.JSON()
		}
	default:
		return proto.Errorf(proto.InvalidArguments, "response_format must have the type text, json_object, or json_schema with a schema")
	}
	return nil
}

// applyToolChoice narrows the tools instead of passing the choice on: llama.cpp silently ignores one that names a tool.
func applyToolChoice(request *chat.Request, choice []byte) error {
	if len(choice) == 0 {
		return nil
	}
	value, _ := proto.ValueFromJSON(choice) // What does not parse is none of the choices.
	switch name := value.Get("function").Get("name").GetStringValue(); {
	case value.GetStringValue() == "auto":
		return nil
	case value.GetStringValue() == "none":
		request.Tools = nil
		return nil
	case name != "":
		request.Tools = slices.DeleteFunc(request.Tools, func(tool chat.Tool) bool { return tool.Name != name })
	case value.GetStringValue() != "required":
		return proto.Errorf(proto.InvalidArguments, `tool_choice must be "auto", "none", "required" or name a function`)
	}
	if len(request.Tools) == 0 {
		return proto.Errorf(proto.InvalidArguments, "tool_choice asks for a tool that the request does not offer")
	}
	request.RequireTool = true
	return nil
}
