package node

import (
	"cmp"
	"slices"

	"github.com/fhsnode/fhsnode/beacon"
)

// SetTags replaces Config.Tags in the Beacon. It may be called while the node runs.
func (n *Node) SetTags(tags ...string) {
	n.tags.Store(new(slices.Clone(tags)))
	n.beaconChanged()
}

func (n *Node) beaconChanged() {
	n.advertiser.Changed()
	n.recorder.Changed()
}

// beaconSource is the Node as package beacon needs it.
type beaconSource struct{ *Node }

func (s beaconSource) Profile() *beacon.Profile {
	if s.provider == nil {
		return nil
	}
	profile := s.provider.Profile()
	if profile != nil {
		profile.Tags = append(profile.Tags, *cmp.Or(s.tags.Load(), &s.config.Tags)...)
	}
	return profile
}

func (s beaconSource) Load() int {
	if s.provider == nil {
		return 0
	}
	return s.provider.Load()
}
