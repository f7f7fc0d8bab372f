// Package wire converts the arguments and results of runHiddenEmbed to and from FHS values.
//
//	{model?, dim?, key, tokens | text}             gives {key, dim, embedB64, space}
//	{model?, dim?, items: [{key, tokens | text}]}  gives {results: [{key, dim, embedB64}], errors: [{key, error}], space}
//
// With packed: true, a call with items gives {packed, errors, space}: the vectors of the items that
// have no error, in order, as one bytes value. A Satellite that does not know the field ignores it.
//
// A Satellite that does not know these optional fields ignores them too:
//
//   - truncate: true, on an item or on the call, cuts an input to the model's window.
//   - allOrNothing: true computes no item if any is refused.
//   - tokenCounts, in a reply, lists how many tokens the model read for each item.
//
// A caller uses [Request.Value] and [ParseReply]; a Satellite uses [ParseRequest] and [Reply.Value].
package wire

import (
	"errors"
	"fmt"
	"math"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/proto"
)

// Tool is both the tool's name and its capability id.
const Tool = "runHiddenEmbed"

// The limits of a call. An engine has a lower limit of its own on an item's tokens.
const (
	MaxItems     = 512
	MaxKeyBytes  = 1 << 10
	MaxTextBytes = 1 << 20
	MaxTokens    = 1 << 17
)

// Item is one input: text, or else token ids.
type Item struct {
	Key    string
	Text   string
	Tokens []int32
	// Truncate cuts an input that is longer than the model's window, instead of averaging its windows or refusing it.
	Truncate bool
	// Err is set by ParseRequest on an item that must not be embedded. It costs only this item.
	Err error
}

// Check reports why the item's input cannot be sent or embedded. It does not look at the key.
func (item Item) Check() error {
	switch {
	case item.Text == "" && len(item.Tokens) == 0:
		return errors.New("the input is empty: give text or tokens")
	case item.Text != "" && len(item.Tokens) > 0:
		return errors.New("give text or tokens, not both")
	case len(item.Text) > MaxTextBytes:
		return fmt.Errorf("the text has %d bytes, and the limit is %d: split it", len(item.Text), MaxTextBytes)
	case len(item.Tokens) > MaxTokens:
		return fmt.Errorf("the input has %d tokens, and the limit is %d: split it", len(item.Tokens), MaxTokens)
	}
	for _, id := range item.Tokens {
		if id < 0 {
			return fmt.Errorf("token id %d is negative", id)
		}
	}
	if err := proto.CheckText(item.Text); err != nil {
		return errors.New(proto.AsError(err).Message)
	}
	return nil
}

// Size is an upper bound on the bytes that the item adds to a request.
func (item Item) Size() int { return 80 + len(item.Key) + len(item.Text) + 8*len(item.Tokens) }

// Request is the arguments of one call. Its keys are not empty and differ from each other.
type Request struct {
	Model string // empty for the Satellite's first
	Dim   int    // zero for any
	Items []Item
	// Single is the form with one item and no list, in which a failed item fails the call.
	Single bool
	// Packed asks for all vectors as one bytes value, which is cheaper to send and to read. It does nothing with Single.
	Packed bool
	// AllOrNothing is for a caller that has no use for a part of the vectors. If the Satellite can tell
	// beforehand that an item will fail, it computes nothing, and the other items get [ErrSkipped].
	AllOrNothing bool
}

// Value encodes the request.
func (r Request) Value() *proto.DynamicValue {
	var fields []*proto.Field
	if r.Model != "" {
		fields = append(fields, text("model", r.Model))
	}
	if r.Dim != 0 {
		fields = append(fields, number("dim", r.Dim))
	}
	if r.Single {
		return proto.Object(append(fields, r.Items[0].fields()...)...)
	}
	if r.Packed {
		fields = append(fields, proto.NewField("packed", proto.Bool(true)))
	}
	if r.AllOrNothing {
		fields = append(fields, proto.NewField("allOrNothing", proto.Bool(true)))
	}
	items := make([]*proto.DynamicValue, len(r.Items))
	for i, item := range r.Items {
		items[i] = proto.Object(item.fields()...)
	}
	return proto.Object(append(fields, proto.NewField("items", proto.List(items...)))...)
}

func (item Item) fields() []*proto.Field {
	fields := []*proto.Field{text("key", item.Key)}
	if item.Truncate {
		fields = append(fields, proto.NewField("truncate", proto.Bool(true)))
	}
	if len(item.Tokens) == 0 {
		return append(fields, text("text", item.Text))
	}
	tokens := make([]*proto.DynamicValue, len(item.Tokens))
	for i, id := range item.Tokens {
		tokens[i] = proto.Int(int64(id))
	}
	return append(fields, proto.NewField("tokens", proto.List(tokens...)))
}

// ParseRequest reads a call's arguments. A fault in one item's input goes into its Err; any other
// is a *proto.Error with the code INVALID_ARGUMENTS.
func ParseRequest(arguments *proto.DynamicValue) (Request, error) {
	if arguments.GetObjectValue() == nil {
		return Request{}, invalid("the arguments must be an object with key and text or tokens, or with items")
	}
	model, ok := optionalText(arguments.Get("model"))
	if !ok {
		return Request{}, invalid("model must be a string")
	}
	dim, _ := asCount(arguments.Get("dim"))
	if dim == 0 && present(arguments.Get("dim")) {
		return Request{}, invalid("dim must be a positive whole number")
	}
	r := Request{Model: model, Dim: dim, AllOrNothing: arguments.Get("allOrNothing").GetBooleanValue()}
	truncateAll := arguments.Get("truncate").GetBooleanValue()
	values := []*proto.DynamicValue{arguments}
	items := arguments.Get("items")
	r.Single = !present(items)
	if !r.Single {
		values, r.Packed = items.GetListValue().GetValues(), arguments.Get("packed").GetBooleanValue()
		switch {
		case present(arguments.Get("text")) || present(arguments.Get("tokens")):
			return Request{}, invalid("give items, or one key with its text or tokens, not both")
		case len(values) == 0 || len(values) > MaxItems:
			return Request{}, invalid("items must be a list of 1 to %d objects, and has %d", MaxItems, len(values))
		}
	}
	r.Items = make([]Item, len(values))
	seen := make(map[string]bool, len(values))
	for i, value := range values {
		key := value.Get("key").GetStringValue()
		switch {
		case key == "" || len(key) > MaxKeyBytes || proto.CheckText(key) != nil:
			return Request{}, invalid("item %d needs a key: a string of 1 to %d bytes", i+1, MaxKeyBytes)
		case seen[key]:
			return Request{}, invalid("item %d repeats the key of an earlier item", i+1)
		}
		seen[key] = true
		r.Items[i] = Item{Key: key, Truncate: truncateAll || value.Get("truncate").GetBooleanValue()}
		r.Items[i].Err = r.Items[i].parseInput(value)
	}
	return r, nil
}

func (item *Item) parseInput(value *proto.DynamicValue) error {
	text, ok := optionalText(value.Get("text"))
	if !ok {
		return errors.New("text must be a string")
	}
	item.Text = text
	if tokens := value.Get("tokens"); present(tokens) {
		if tokens.GetListValue() == nil {
			return errors.New("tokens must be a list of token ids")
		}
		item.Tokens = make([]int32, len(tokens.GetListValue().GetValues()))
		for i, token := range tokens.GetListValue().GetValues() {
			id, ok := asCount(token)
			if !ok {
				return fmt.Errorf("token %d is not a whole number from 0 to %d", i+1, math.MaxInt32)
			}
			item.Tokens[i] = int32(id)
		}
	}
	return item.Check()
}

// Fit refuses, before any work is done, a request whose reply could exceed a frame.
func (r Request) Fit(dim int) error {
	size := 0
	for i, item := range r.Items {
		size += resultSize(dim, len(item.Key))
		if size > maxReplyBytes {
			return invalid("the reply would exceed 4 MiB: send at most %d of these items in one call", i)
		}
	}
	return nil
}

// BatchLimit is how many items one call can hold at a dimension, if no key has more than 16 bytes.
func BatchLimit(dim int) int { return min(MaxItems, maxReplyBytes/resultSize(dim, 16)) }

// Definition describes the tool for tool.list.
func Definition() *proto.ToolDefinition {
	return &proto.ToolDefinition{
		Name:        Tool,
		Description: "Embeds text or token ids as a model's pooled hidden state, and returns it as base64 of little-endian f32.",
		InputSchema: &proto.ToolInputSchema{Type: "object", Properties: []*proto.Property{
			property("key", "string", "A name for the input, repeated in the result."),
			property("text", "string", "The text to embed."),
			property("tokens", "array", "The model's token ids, instead of text."),
			property("items", "array", fmt.Sprintf("Up to %d objects with key and text or tokens, instead of one input.", MaxItems)),
			property("truncate", "boolean", "Cut an input that is longer than the model's window."),
			property("model", "string", "Which of the Satellite's models to use. The default is its first."),
			property("dim", "integer", fmt.Sprintf("The dimension that the caller expects, such as %d.", space.DefaultDim)),
		}},
	}
}
