package star

import (
	"encoding/json"
	"math"
	"slices"

	"github.com/fhsnode/fhsnode/internal/engine/chat"
	"github.com/fhsnode/fhsnode/proto"
)

const maxStopSequences = 16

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
	}
	request.MaxTokens = int(options.GetMaxTokens())
	request.ParallelTools = options.ParallelToolCalls
	if bias := []byte(options.GetLogitBias()); len(bias) > 0 {
		var biases map[uint32]float64
		if json.Unmarshal(bias, &biases) != nil {
			return proto.Errorf(proto.InvalidArguments, "logit_bias must be a JSON object from token ids to numbers")
		}
		request.LogitBias = bias
	}
	if err := applyResponseFormat(request, []byte(options.GetResponseFormat())); err != nil {
		return err
	}
	return applyToolChoice(request, []byte(options.GetToolChoice()), kind)
}

func checkRanges(options *proto.ChatOptions) error {
	for _, option := range []struct {
		name             string
		value, low, high float64
	}{
		{"temperature", options.GetTemperature(), 0, 2},
		{"top_p", options.GetTopP(), 0, 1},
		{"min_p", options.GetMinP(), 0, 1},
		{"top_k", float64(options.GetTopK()), -1, math.MaxInt32},
		{"frequency_penalty", options.GetFrequencyPenalty(), -2, 2},
		{"presence_penalty", options.GetPresencePenalty(), -2, 2},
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
func applyToolChoice(request *chat.Request, choice []byte, kind chat.Kind) error {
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
	if !kind.CanRequireTool() {
		return proto.Errorf(proto.UnsupportedCapability, `this Star's engine cannot force a tool call; use tool_choice "auto" or another Star`)
	}
	request.RequireTool = true
	return nil
}
