package wire

import (
	"errors"
	"math"
	"reflect"
	"testing"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/proto"
)

func TestRerankCallsSurviveTheWire(t *testing.T) {
	request := RerankRequest{Model: "m", Query: "q", Documents: []string{"a", ""}}
	if got, err := ParseRerankRequest(request.Value()); err != nil || !reflect.DeepEqual(got, request) {
		t.Errorf("request %+v, %v", got, err)
	}
	reply := RerankReply{Model: "m", Scores: []float64{-1.5, 2}, Tokens: 9}
	if got, err := ParseRerankReply(reply.Value(), request); err != nil || !reflect.DeepEqual(got, reply) {
		t.Errorf("reply %+v, %v", got, err)
	}
	for _, scores := range [][]float64{nil, {1}, {1, math.NaN()}, {1, 2, 3}} {
		if _, err := ParseRerankReply(RerankReply{Scores: scores}.Value(), request); err == nil {
			t.Errorf("the scores %v were taken for two documents", scores)
		}
	}
	for _, arguments := range []string{`{}`, `{"query": "q"}`, `{"query": "", "documents": ["a"]}`, `{"query": "q", "documents": [1]}`} {
		value, _ := proto.ValueFromJSON([]byte(arguments))
		if _, err := ParseRerankRequest(value); proto.CodeOf(err) != proto.InvalidArguments {
			t.Errorf("%s: error %v", arguments, err)
		}
	}
}

func TestOptionalFieldsSurviveTheWire(t *testing.T) {
	for _, packed := range []bool{false, true} {
		request := Request{Packed: packed, AllOrNothing: true, Items: []Item{{Key: "a", Text: "x", Truncate: true}, {Key: "b", Text: "y"}}}
		if got, err := ParseRequest(request.Value()); err != nil || !reflect.DeepEqual(got, request) {
			t.Errorf("request %+v, %v", got, err)
		}
		label := space.Label{Settings: space.Settings{Dim: 1, Pooling: space.CLS, Native: true}}
		value, _ := Reply{Space: label, Results: []Result{{Vector: space.Vector{1}, Tokens: 7}, {Err: ErrSkipped}}}.Value(request)
		got, err := ParseReply(value, request)
		if err != nil || got.Space != label || got.Results[0].Tokens != 7 || !errors.Is(got.Results[1].Err, ErrSkipped) {
			t.Errorf("reply %+v, %v", got, err)
		}
	}
}
