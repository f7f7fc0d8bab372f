package embedding

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/internal/engine"
)

const (
	// A station takes one input a request, so a few are kept in flight.
	stationRequests = 4
	maxStationReply = 8 << 20
)

// Station is a SkyMesh fat-station. The body of its /hidden-embed is not public: we assume that
// {"tokens": [ids]} gives {"embedding": [numbers]}, and refuse any other form.
type Station struct {
	Dim    int
	client *engine.Client
	sample []int32
}

// ConnectStation tries both of the station's routes. An error of the kind [engine.Refused] means
// that it does not speak the form that we assume.
func ConnectStation(ctx context.Context, client *engine.Client) (*Station, error) {
	s := &Station{client: client}
	sample, err := s.Tokenize(ctx, "water")
	if err != nil {
		return nil, otherForm(err, `/tokenize must take {"text": "…"} and give {"tokens": [ids]}`)
	}
	vector, err := s.embed(ctx, sample)
	if err != nil {
		return nil, otherForm(err, `/hidden-embed must take {"tokens": [ids]} and give {"embedding": [numbers]}`)
	}
	s.Dim, s.sample = len(vector), sample
	return s, nil
}

func otherForm(err error, form string) error {
	if kind := engine.KindOf(err); kind != engine.NotFound && kind != engine.Refused {
		return err
	}
	return &engine.Error{Kind: engine.Refused, Reason: fmt.Sprintf("the fat-station cannot be used: %v; POST %s", err, form)}
}

// field posts a request and decodes the list in one field of its reply.
func field[T int32 | float32, R string | []int32](ctx context.Context, s *Station, path string, request map[string]R, name string) ([]T, error) {
	ctx, cancel := within(ctx, batchTimeout)
	defer cancel()
	stream, err := s.client.Stream(ctx, path, request)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	body, err := io.ReadAll(io.LimitReader(stream, maxStationReply))
	if err != nil {
		return nil, engine.TransportError(ctx, err)
	}
	var reply map[string]json.RawMessage
	var numbers []*T // JSON has no NaN, and servers write null for it.
	if json.Unmarshal(body, &reply) != nil || json.Unmarshal(reply[name], &numbers) != nil || len(numbers) == 0 || slices.Contains(numbers, nil) {
		return nil, &engine.Error{Kind: engine.Refused, Reason: fmt.Sprintf("the reply to %s has no list of numbers called %q", path, name)}
	}
	values := make([]T, len(numbers))
	for i, number := range numbers {
		values[i] = *number
	}
	return values, nil
}

// Tokenize returns the station's tokens for a text.
func (s *Station) Tokenize(ctx context.Context, text string) ([]int32, error) {
	return field[int32](ctx, s, "/tokenize", map[string]string{"text": text}, "tokens")
}

func (s *Station) embed(ctx context.Context, tokens []int32) ([]float32, error) {
	return field[float32](ctx, s, "/hidden-embed", map[string][]int32{"tokens": tokens}, "embedding")
}

// Embed returns the station's vectors as they come.
func (s *Station) Embed(ctx context.Context, inputs [][]int32) ([][]float32, error) {
	vectors := make([][]float32, len(inputs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(stationRequests)
	for i, tokens := range inputs {
		group.Go(func() (err error) {
			vectors[i], err = s.embed(ctx, tokens)
			return err
		})
	}
	return vectors, group.Wait()
}

// Check returns an error if the station is gone. It has no health route that we know of.
func (s *Station) Check(ctx context.Context) error {
	ctx, cancel := within(ctx, askTimeout)
	defer cancel()
	_, err := s.embed(ctx, s.sample)
	return err
}
