package job

import (
	"fmt"
	"math/rand/v2"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/internal/output"
)

// knownKeys is how many of a database's keys are embedded again to learn its space.
const knownKeys = 16

// reservoir keeps a random few of the items that it is offered.
type reservoir struct {
	items   []wire.Item
	offered int
}

func (r *reservoir) offer(item wire.Item) {
	if item.Check() != nil {
		return
	}
	r.offered++
	if len(r.items) < knownKeys {
		r.items = append(r.items, item)
	} else if i := rand.N(r.offered); i < knownKeys {
		r.items[i] = item
	}
}

// samples pairs the items with a file's vectors for them. With no items, it takes the file's keys as their own text.
func (r *reservoir) samples(file *output.File) (*fleet.Samples, error) {
	if r.offered == 0 {
		for row, key := range file.Keys() {
			if !file.Damaged(row) {
				r.offer(wire.Item{Key: key, Text: key})
			}
		}
	}
	samples := &fleet.Samples{}
	for _, item := range r.items {
		row, _ := file.Row(item.Key)
		v, err := file.Vector(row)
		if err != nil {
			return nil, err
		}
		samples.Add(item, v)
	}
	return samples, nil
}

// ChoiceOf returns a choice that only a source of the vectors in the file at path can meet: by the
// file's recorded space, or else by some of its keys, each taken as its own text.
func ChoiceOf(path string) (fleet.Choice, error) {
	file, err := output.Open(path)
	if err != nil {
		return fleet.Choice{}, err
	}
	defer file.Close()
	if len(file.Keys()) == 0 {
		return fleet.Choice{}, fmt.Errorf("%s is missing or holds no vectors", path)
	}
	if recorded := file.Space(); recorded != nil {
		return fleet.Choice{Known: &fleet.Samples{Items: fleet.Choice{}.Items(), Vectors: recorded.Probes}}, nil
	}
	known, err := new(reservoir).samples(file)
	return fleet.Choice{Known: known}, err
}
