package wire

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/proto"
)

func label(dim int) space.Label {
	return space.Label{ID: "01", Settings: space.Settings{Model: "m", Dim: dim, Layer: 8, Lead: "\n", Pooling: space.Mean, Raw: true}}
}

func parse(t *testing.T, text string) (Request, error) {
	t.Helper()
	value, err := proto.ValueFromJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return ParseRequest(value)
}

func TestEveryFormRoundTrips(t *testing.T) {
	for want, request := range map[string]Request{
		`{"key":"a","text":"x"}`:                                     {Single: true, Items: []Item{{Key: "a", Text: "x"}}},
		`{"model":"m","dim":2,"items":[{"key":"a","tokens":[0,7]}]}`: {Model: "m", Dim: 2, Items: []Item{{Key: "a", Tokens: []int32{0, 7}}}},
		`{"packed":true,"items":[{"key":"a","text":"x"}]}`:           {Packed: true, Items: []Item{{Key: "a", Text: "x"}}},
	} {
		if got := string(request.Value().JSON()); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if got, err := parse(t, want); err != nil || !reflect.DeepEqual(got, request) {
			t.Errorf("%s: got %+v, %v", want, got, err)
		}
		reply := Reply{Space: label(2), Results: []Result{{Vector: space.Vector{1, -2}}}}
		value, _ := reply.Value(request)
		if got, err := ParseReply(value, request); err != nil || !reflect.DeepEqual(got, reply) {
			t.Errorf("%s: got %+v, %v", value.JSON(), got, err)
		}
	}
}

func TestBadRequestsNameTheirFault(t *testing.T) {
	for text, want := range map[string]string{
		`[]`:                                  "must be an object",
		`{"text":"x"}`:                        "needs a key",
		`{"key":"a","text":"x","dim":1.5}`:    "dim must be",
		`{"key":"a","text":"x","model":1}`:    "model must be",
		`{"items":[]}`:                        "1 to 512",
		`{"items":[{"key":"a"}],"text":"x"}`:  "not both",
		`{"items":[{"key":"a"},{"key":"a"}]}`: "item 2 repeats",
		`{"items":[` + strings.Repeat(`{},`, MaxItems) + `{}]}`: "has 513",
	} {
		if _, err := parse(t, text); proto.CodeOf(err) != proto.InvalidArguments || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %q", text, err, want)
		}
	}
}

func TestABadItemCostsOnlyItself(t *testing.T) {
	request, err := parse(t, `{"items":[{"key":"ok","tokens":[1.0,2],"text":null},{"key":"a"},{"key":"b","tokens":[-1]},
		{"key":"c","tokens":[4294967297]},{"key":"d","text":"x","tokens":[1]},{"key":"e","text":5},{"key":"f","tokens":"1"}]}`)
	if err != nil {
		t.Fatal(err)
	}
	for _, item := range request.Items {
		if (item.Err == nil) != (item.Key == "ok") {
			t.Errorf("%s: %v", item.Key, item.Err)
		}
	}
}

func TestEachVectorLandsOnItsOwnKey(t *testing.T) {
	request := Request{Items: []Item{{Key: "a"}, {Key: "b"}, {Key: "bad"}, {Key: "nan"}, {Key: "twice"}, {Key: "lost"}}}
	value, _ := Reply{Space: label(1), Results: []Result{
		{Vector: space.Vector{1}}, {Vector: space.Vector{2}}, {Err: errors.New("too long")},
		{Vector: space.Vector{float32(math.NaN())}}, {Vector: space.Vector{3}}, {Vector: space.Vector{4}},
	}}.Value(request)
	results := value.Get("results").GetListValue()
	results.Values[4] = results.Values[3]
	slices.Reverse(results.Values)

	reply, err := ParseReply(value, request)
	want := "[{[1] <nil>} {[2] <nil>} {[] too long} {[] the vector holds NaN or infinity} {[] the reply answers this key twice} {[] the reply leaves this key out}]"
	var got []string
	for _, result := range reply.Results {
		got = append(got, fmt.Sprintf("{%v %v}", []float32(result.Vector), result.Err))
	}
	if err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAPackedReplyGivesWhatAPlainOneDoes(t *testing.T) {
	plain := Request{Items: []Item{{Key: "a"}, {Key: "bad"}, {Key: "nan"}, {Key: "b"}}}
	packed := Request{Items: plain.Items, Packed: true}
	failed := Result{Err: errors.New("too long")}
	for _, results := range [][]Result{
		{{Vector: space.Vector{1, -2}}, failed, {Vector: space.Vector{float32(math.NaN()), 1}}, {Vector: space.Vector{1e-40, 4}}},
		{failed, failed, failed, failed},
	} {
		plainValue, _ := Reply{Space: label(2), Results: results}.Value(plain)
		packedValue, _ := Reply{Space: label(2), Results: results}.Value(packed)
		if present(plainValue.Get("packed")) || present(packedValue.Get("results")) {
			t.Errorf("the forms are mixed: %s and %s", plainValue.JSON(), packedValue.JSON())
		}
		want, _ := ParseReply(plainValue, plain)
		// The plain value is the answer of a Satellite that does not pack.
		for _, value := range []*proto.DynamicValue{packedValue, plainValue} {
			if got, err := ParseReply(value, packed); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("got %v, %v, want %v", got, err, want)
			}
		}
	}
}

func TestPackedVectorsNeverShiftToOtherKeys(t *testing.T) {
	request := Request{Items: []Item{{Key: "a"}, {Key: "b"}}, Packed: true}
	for _, first := range []space.Vector{{}, {1}, {1, 2, 3, 4}} {
		value, _ := Reply{Space: label(2), Results: []Result{{Vector: first}, {Vector: space.Vector{5, 6}}}}.Value(request)
		if reply, err := ParseReply(value, request); err == nil {
			t.Errorf("%v gave %v", first, reply.Results)
		}
	}
}

func TestAFullBatchFitsAFrame(t *testing.T) {
	for _, dim := range []int{896, 1536, 4096, space.MaxDim} {
		var request Request
		reply := Reply{Space: label(dim)}
		for i := range BatchLimit(dim) {
			request.Items = append(request.Items, Item{Key: fmt.Sprintf("%016d", i)})
			reply.Results = append(reply.Results, Result{Vector: make(space.Vector, dim)})
		}
		value, _ := reply.Value(request)
		if err := request.Fit(dim); err != nil || pb.Size(value) > maxReplyBytes {
			t.Errorf("dim %d: %d bytes, %v", dim, pb.Size(value), err)
		}
		request.Items = append(request.Items, request.Items[0])
		if dim > space.DefaultDim && request.Fit(dim) == nil {
			t.Errorf("dim %d: one item more than the limit fits", dim)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`{"key":"a","text":"x"}`, "")
	f.Add(`{"items":[{"key":"a","tokens":[1]}]}`, "")
	f.Add(`{"results":[{"key":"a","embedB64":"AACAPw=="}],"space":{"dim":1,"pooling":"mean"}}`, "")
	f.Add(`{"errors":[],"space":{"dim":1,"pooling":"mean"}}`, "\x00\x00\x80\x3f")
	f.Fuzz(func(t *testing.T, text, packed string) {
		value, err := proto.ValueFromJSON([]byte(text))
		if err != nil {
			return
		}
		if request, err := ParseRequest(value); err == nil && proto.Check(request.Value()) != nil {
			t.Errorf("%s was accepted and cannot be sent on", text)
		}
		if object := value.GetObjectValue(); object != nil && packed != "" {
			object.Fields = append(object.Fields, proto.NewField("packed", proto.Bytes([]byte(packed))))
		}
		reply, err := ParseReply(value, Request{Items: []Item{{Key: "a"}}, Packed: true})
		if err == nil && reply.Results[0].Err == nil && reply.Results[0].Vector.Check(reply.Space.Dim) != nil {
			t.Errorf("%s gave an unusable vector", text)
		}
	})
}
