package job

import (
	"fmt"
	"math/rand/v2"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet/output"
	"github.com/fhsnode/fhsnode/fleet/schedule"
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
	if r.offered++; len(r.items) < knownKeys {
		r.items = append(r.items, item)
	} else if i := rand.N(r.offered); i < knownKeys {
		r.items[i] = item
	}
}

// samples pairs the items with a file's vectors for them. With no items, it takes the file's keys as their own text.
func (r *reservoir) samples(file *output.File) ([]schedule.Sample, error) {
	if r.offered == 0 {
		for row, key := range file.Keys() {
			if !file.Damaged(row) {
				r.offer(wire.Item{Key: key, Text: key})
			}
		}
	}
	samples := make([]schedule.Sample, len(r.items))
	for i, item := range r.items {
		row, _ := file.Row(item.Key)
		v, err := file.Vector(row)
		if err != nil {
			return nil, err
		}
		samples[i] = schedule.Sample{Item: item, Vector: v}
	}
	return samples, nil
}

// ChoiceOf returns a choice that only a source of the vectors in the file at path can meet: by the
// file's recorded space, or else by some of its keys, each taken as its own text.
func ChoiceOf(path string) (schedule.Choice, error) {
	file, err := output.Open(path)
	if err != nil {
		return schedule.Choice{}, err
	}
	defer file.Close()
	if len(file.Keys()) == 0 {
		return schedule.Choice{}, fmt.Errorf("%s is missing or holds no vectors", path)
	}
	var choice schedule.Choice
	recorded := file.Space()
	if recorded == nil {
		choice.Known, err = new(reservoir).samples(file)
		return choice, err
	}
	for i, probe := range choice.Items() {
		choice.Known = append(choice.Known, schedule.Sample{Item: probe, Vector: recorded.Probes[i]})
	}
	return choice, nil
}
