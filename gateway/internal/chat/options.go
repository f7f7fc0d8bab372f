package chat

import (
	"encoding/json"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/proto"
)

const maxStops = 256

// treatment is what the gateway does with a field that is given.
type treatment func(*Request, body.Value)

// treatments is the table of options, for every dialect. A field that is neither here nor taken by the
// dialect is left out, and never reaches an engine.
var treatments = tabulate([]row{
	// These go to the engine.
	{passOn, []string{
		"temperature", "top_p", "top_k", "min_p", "typical_p", "frequency_penalty", "presence_penalty", "repeat_penalty", "repeat_last_n",
		"mirostat_tau", "mirostat_eta", "grammar", "continue_final_message",
	}},
	{passOnAs("repeat_penalty"), []string{"repetition_penalty"}},
	{passOnIfAsked, []string{"mirostat", "logit_bias", "chat_template_kwargs"}},
	{passOnSampler, proto.LlamaSamplers()},
	{readMaxTokens, []string{"max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict", "num_predict"}},
	{readSeed, []string{"seed"}},
	{readStop, []string{"stop", "stop_sequences"}},
	{readParallelToolCalls, []string{"parallel_tool_calls"}},
	{(*Request).SetReasoning, []string{"think", "reasoning_effort"}},
	{readJSONSchema, []string{"json_schema"}},

	// These stay in the gateway.
	{(*Request).SetAsker, []string{"user", "safety_identifier", "prompt_cache_key"}},
	{readStore, []string{"store"}},

	// These cannot change the answer.
	{func(*Request, body.Value) {}, []string{
		"metadata", "client_metadata", "service_tier", "prompt_cache_retention", "cache_control", "stream_options", "prediction",
		"keep_alive", "cache_prompt", "id_slot", "timings_per_token", "return_progress",
		"num_batch", "num_gpu", "main_gpu", "num_thread", "numa", "low_vram", "use_mmap", "use_mlock",
	}},

	// These would change what the answer means, and cannot be honoured.
	{refuseSeveral, []string{"n", "best_of"}},
	{refuse("use tools and tool_choice"), []string{"functions", "function_call"}},
	{refuse("Stars write only text"), []string{"audio"}},
	{refuse("a Star serves its models as its operator loaded them"), []string{"lora", "chat_template", "template"}},
})

// tuningOptions only tune the sampling, in ways that some engines lack. Such an engine ignores them,
// so a request is served without them if no Star of its model has them.
var tuningOptions = []string{
	"top_k", "min_p", "typical_p", "repeat_penalty", "repeat_last_n", "mirostat", "mirostat_tau", "mirostat_eta", "llama_samplers",
}

type row struct {
	treatment treatment
	fields    []string
}

func tabulate(rows []row) map[string]treatment {
	table := map[string]treatment{}
	for _, row := range rows {
		for _, field := range row.fields {
			table[field] = row.treatment
		}
	}
	return table
}

// ReadOptions takes those of the object's remaining fields that the table has. The Star checks their ranges.
func (q *Request) ReadOptions(fields *body.Object) {
	for name := range fields.Rest() {
		treat := treatments[name]
		if treat == nil {
			continue
		}
		if value := fields.Get(name); value.Given() {
			treat(q, value)
		}
	}
}

func (q *Request) optionField(name string) protoreflect.FieldDescriptor {
	return q.Options.ProtoReflect().Descriptor().Fields().ByTextName(name)
}

// passOn sets the option that has the field's own name.
func passOn(q *Request, value body.Value) { passOnAs(value.Key())(q, value) }

func passOnAs(option string) treatment {
	return func(q *Request, value body.Value) {
		field, options := q.optionField(option), q.Options.ProtoReflect()
		switch field.Kind() {
		case protoreflect.DoubleKind:
			options.Set(field, protoreflect.ValueOfFloat64(value.Float()))
		case protoreflect.Int32Kind:
			options.Set(field, protoreflect.ValueOfInt32(value.Int32()))
		case protoreflect.BoolKind:
			options.Set(field, protoreflect.ValueOfBool(value.Bool()))
		default:
			text := string(value.JSON())
			if option == "grammar" {
				text = value.Text()
			}
			options.Set(field, protoreflect.ValueOfString(text))
		}
	}
}

// passOnIfAsked leaves out a value that turns nothing on, since each option narrows the choice of Stars.
func passOnIfAsked(q *Request, value body.Value) {
	if value.Asks() {
		passOn(q, value)
	}
}

func passOnSampler(q *Request, value body.Value) {
	if q.samplers == nil {
		q.samplers = map[string]json.RawMessage{}
	}
	q.samplers[value.Key()] = value.JSON()
}

// readMaxTokens takes a count below one for no limit, as Ollama does.
func readMaxTokens(q *Request, value body.Value) {
	count := value.Int32()
	if count > 0 && (q.Options.MaxTokens == nil || count < *q.Options.MaxTokens) {
		q.Options.MaxTokens = &count
	}
}

// readSeed takes -1 for a random seed, as llama.cpp and Ollama do.
func readSeed(q *Request, value body.Value) {
	if seed := value.Int64(); seed != -1 {
		q.Options.Seed = &seed
	}
}

func readStop(q *Request, value body.Value) {
	q.Options.Stop = slices.DeleteFunc(value.Texts(maxStops), func(stop string) bool { return stop == "" })
}

func readParallelToolCalls(q *Request, value body.Value) {
	if !value.Bool() {
		q.Options.ParallelToolCalls = new(false)
	}
}

func readJSONSchema(q *Request, value body.Value) { q.RequireJSON(value) }

func readStore(q *Request, value body.Value) { q.Options.NoStore = !value.Bool() }

// SetReasoning steers a model that reasons. The value is true, false, "none" or an effort such as "low".
func (q *Request) SetReasoning(value body.Value) {
	switch {
	case !value.Given():
	case !value.IsString():
		q.Options.Think = new(value.Bool())
	case value.Peek() == "none":
		q.Options.Think = new(false)
	default:
		q.Options.ReasoningEffort = value.Text()
	}
}

// ReadLogprobs takes the two fields that ask for log-probabilities in Chat Completions and in Ollama's API.
func (q *Request) ReadLogprobs(fields *body.Object) {
	wanted, rivals := fields.Get("logprobs").Bool(), fields.Get("top_logprobs").Int32()
	if wanted || rivals != 0 {
		q.Options.Logprobs = &rivals
	}
}

func refuse(advice string) treatment {
	return func(_ *Request, value body.Value) { value.Refuse(advice) }
}

func refuseSeveral(_ *Request, value body.Value) {
	if value.Int32() != 1 {
		value.Unsupported("send one request for each answer")
	}
}

// leaveOutTuning drops the tuning options that none of the model's Stars has. A compulsory max_tokens
// counts as one, since otherwise such Stars could serve no request of that API.
func (q *Request) leaveOutTuning(stars func() []beacon.Peer, record *reply.Record) {
	options, names := q.Options.ProtoReflect(), tuningOptions
	if q.MaxTokensIsCompulsory {
		names = slices.Concat(names, []string{"max_tokens"})
	}
	for _, name := range names {
		field := q.optionField(name)
		if options.Has(field) && len(stars()) > 0 && !anyOffers(stars(), proto.OptionCapability(name)) {
			options.Clear(field)
			record.LeaveOut(name)
		}
	}
}

func anyOffers(stars []beacon.Peer, capability string) bool {
	return slices.ContainsFunc(stars, func(star beacon.Peer) bool { return star.Beacon.Offers(capability) })
}
