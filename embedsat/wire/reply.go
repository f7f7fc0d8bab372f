package wire

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// maxReplyBytes leaves room in a frame for the envelope, the space and the token counts.
	maxReplyBytes = proto.MaxSendFrame - 64<<10
	maxErrorBytes = 400
)

// ErrSkipped is the error of a good item in an AllOrNothing request that had a bad one.
var ErrSkipped = errors.New("not computed, because another item of the call was refused")

// resultSize is an upper bound on the bytes that one item adds to a reply, as a result or as an error.
func resultSize(dim, keyBytes int) int {
	return 96 + keyBytes + max(base64.StdEncoding.EncodedLen(4*dim), 3*maxErrorBytes)
}

// Result is what became of one item: a vector, or else an error whose text is meant for the caller.
type Result struct {
	Vector space.Vector
	// Tokens is how many tokens the model read, special ones included and the lead left out. Zero means unknown.
	Tokens int
	Err    error
}

// Reply is the outcome of one call. Results[i] belongs to the request's Items[i].
type Reply struct {
	Space   space.Label
	Results []Result
}

// Value encodes the reply to a request. If the one item of a Single request failed, it returns
// that error: as it is if it has an FHS code, and as INVALID_ARGUMENTS otherwise.
func (r Reply) Value(request Request) (*proto.DynamicValue, error) {
	counts := make([]*proto.DynamicValue, len(r.Results))
	for i, result := range r.Results {
		counts[i] = proto.Int(int64(result.Tokens))
	}
	label, usage := proto.NewField("space", labelValue(r.Space)), proto.NewField("tokenCounts", proto.List(counts...))
	if request.Single {
		result := r.Results[0]
		if result.Err == nil {
			return proto.Object(append(resultFields(request.Items[0].Key, result.Vector), label, usage)...), nil
		}
		if coded, ok := errors.AsType[*proto.Error](result.Err); ok {
			return nil, coded
		}
		return nil, invalid("%v", result.Err)
	}
	var failures []*proto.DynamicValue
	for i, result := range r.Results {
		if result.Err != nil {
			failures = append(failures, proto.Object(text("key", request.Items[i].Key), text("error", clip(result.Err.Error()))))
		}
	}
	return proto.Object(r.vectorsField(request), proto.NewField("errors", proto.List(failures...)), label, usage), nil
}

func (r Reply) vectorsField(request Request) *proto.Field {
	if request.Packed {
		packed := make([]byte, 0, 4*r.Space.Dim*len(r.Results))
		for _, result := range r.Results {
			if result.Err == nil {
				packed = result.Vector.AppendBytes(packed)
			}
		}
		return proto.NewField("packed", proto.Bytes(packed))
	}
	results := make([]*proto.DynamicValue, 0, len(r.Results))
	for i, result := range r.Results {
		if result.Err == nil {
			results = append(results, proto.Object(resultFields(request.Items[i].Key, result.Vector)...))
		}
	}
	return proto.NewField("results", proto.List(results...))
}

func clip(message string) string { return proto.CleanText(message[:min(len(message), maxErrorBytes)]) }

func resultFields(key string, v space.Vector) []*proto.Field {
	return []*proto.Field{text("key", key), number("dim", len(v)), text("embedB64", v.Base64())}
}

func labelValue(l space.Label) *proto.DynamicValue {
	return proto.Object(text("model", l.Model), number("dim", l.Dim), number("layer", l.Layer), text("lead", l.Lead),
		text("pooling", string(l.Pooling)), proto.NewField("raw", proto.Bool(l.Raw)), proto.NewField("native", proto.Bool(l.Native)), text("id", l.ID))
}

// ParseReply reads the reply to a request and puts each result at its own item, in whatever order
// they came. An item with no usable vector, or with two answers, gets an error and costs no other.
func ParseReply(value *proto.DynamicValue, request Request) (Reply, error) {
	label, err := parseLabel(value.Get("space"))
	if err != nil {
		return Reply{}, fmt.Errorf("the reply names no usable space: %w", err)
	}
	reply := Reply{Space: label, Results: make([]Result, len(request.Items))}
	positions := make(map[string]int, len(request.Items))
	for i, item := range request.Items {
		positions[item.Key] = i
	}
	answers := []*proto.DynamicValue{value}
	if !request.Single {
		answers = append(answers[:0], value.Get("results").GetListValue().GetValues()...)
		answers = append(answers, value.Get("errors").GetListValue().GetValues()...)
	}
	for _, answer := range answers {
		i, asked := positions[answer.Get("key").GetStringValue()]
		if !asked {
			return Reply{}, errors.New("the reply holds a key that was not in the request")
		}
		if earlier := reply.Results[i]; earlier.Vector != nil || earlier.Err != nil {
			reply.Results[i] = Result{Err: errors.New("the reply answers this key twice")}
			continue
		}
		reply.Results[i] = parseResult(answer, label.Dim)
	}
	counts := value.Get("tokenCounts").GetListValue().GetValues()
	var open []*Result
	for i, result := range reply.Results {
		if len(counts) == len(reply.Results) {
			reply.Results[i].Tokens, _ = asCount(counts[i])
		}
		if result.Vector == nil && result.Err == nil {
			open = append(open, &reply.Results[i])
		}
	}
	if packed := value.Get("packed"); request.Packed && present(packed) {
		return reply, unpack(packed.GetBytesValue(), label.Dim, open)
	}
	for _, result := range open {
		result.Err = errors.New("the reply leaves this key out")
	}
	return reply, nil
}

// unpack deals out vectors that have only their order to tell whose they are, so their count must be exact.
func unpack(packed []byte, dim int, results []*Result) error {
	values, err := space.FromBytes(packed)
	if err != nil || len(values) != dim*len(results) {
		return fmt.Errorf("the reply packs %d bytes for %d vectors of %d dimensions", len(packed), len(results), dim)
	}
	for i, result := range results {
		v := values[i*dim : (i+1)*dim : (i+1)*dim]
		result.Err = v.Check(dim)
		if result.Err == nil {
			result.Vector = v
		}
	}
	return nil
}

func parseResult(answer *proto.DynamicValue, dim int) Result {
	failure := answer.Get("error")
	if failure.GetStringValue() == ErrSkipped.Error() {
		return Result{Err: ErrSkipped}
	}
	if present(failure) {
		return Result{Err: errors.New(cmp.Or(clip(failure.GetStringValue()), "no reason was given"))}
	}
	v, err := space.FromBase64(answer.Get("embedB64").GetStringValue())
	if err := cmp.Or(err, v.Check(dim)); err != nil {
		return Result{Err: err}
	}
	return Result{Vector: v}
}

func parseLabel(value *proto.DynamicValue) (space.Label, error) {
	dim, _ := asCount(value.Get("dim"))
	layer, _ := asCount(value.Get("layer"))
	label := space.Label{ID: value.Get("id").GetStringValue(), Settings: space.Settings{
		Model:   value.Get("model").GetStringValue(),
		Dim:     dim,
		Layer:   layer,
		Lead:    value.Get("lead").GetStringValue(),
		Pooling: space.Pooling(value.Get("pooling").GetStringValue()),
		Raw:     value.Get("raw").GetBooleanValue(),
		Native:  value.Get("native").GetBooleanValue(),
	}}
	return label, label.Validate()
}
