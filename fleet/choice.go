package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// ProbePrefix starts the key of every probe.
const ProbePrefix = "fhsnode/probe/"

// Samples are inputs, each with the vector that it should give.
type Samples struct {
	Items   []wire.Item
	Vectors []space.Vector
}

// Add appends a sample.
func (s *Samples) Add(item wire.Item, v space.Vector) {
	s.Items, s.Vectors = append(s.Items, item), append(s.Vectors, v)
}

// Choice says which space to pin.
type Choice struct {
	Want space.Want
	// Known are vectors of a database with no recorded space. They decide, rather than Want's defaults.
	Known *Samples
	// SpaceOf is the ID of the worker whose space is taken, rather than Want's defaults.
	SpaceOf string
}

// Items returns what a source must embed for Judge: the probes, then the Known inputs.
func (c Choice) Items() []wire.Item {
	var items []wire.Item
	for i, text := range space.Probes() {
		items = append(items, wire.Item{Key: ProbePrefix + strconv.Itoa(i), Text: text})
	}
	return append(items, cmp.Or(c.Known, &Samples{}).Items...)
}

// Judge returns the space of a source that gave this reply for Items, or why it may not be used.
// pinned is nil while the choice is open.
func (c Choice) Judge(pinned *space.Space, reply wire.Reply) (space.Space, error) {
	vectors, probes := vectorsOf(reply.Results), len(space.Probes())
	for _, result := range reply.Results[:probes] {
		if result.Err != nil {
			return space.Space{}, fmt.Errorf("it refuses a probe: %w", result.Err)
		}
	}
	found, err := space.New(reply.Space.Settings, vectors[:probes])
	switch {
	case err != nil:
	case pinned != nil:
		err = pinned.Match(found)
	case c.Known == nil && c.SpaceOf == "":
		err = c.Want.WithDefaults().Check(found.Settings)
	default:
		err = c.Want.Check(found.Settings)
	}
	if err == nil && c.Known != nil {
		if err := space.Compare(c.Known.Vectors, vectors[probes:]); err != nil {
			return found, fmt.Errorf("it does not reproduce the vectors that are already there (%v): %w", found.Settings, err)
		}
	}
	return found, err
}

func vectorsOf(results []wire.Result) []space.Vector {
	vectors := make([]space.Vector, len(results))
	for i, result := range results {
		vectors[i] = result.Vector
	}
	return vectors
}

// CheckVector refuses a vector that cannot be of the pinned space.
func CheckVector(pinned *space.Space, v space.Vector) error {
	if pinned.Raw || pinned.Pooling == space.Unknown {
		return v.Check(pinned.Dim)
	}
	if len(v) == pinned.Dim && math.Abs(v.Length()-1) <= space.MaxLengthError {
		return nil
	}
	return cmp.Or(v.Check(pinned.Dim), errors.New("the vector is not scaled to length 1"))
}
