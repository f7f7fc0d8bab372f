// Package space decides whether two sources of vectors may write to one database.
//
// A space is a model's [Settings] together with the vectors that it gives for the fixed
// [Probes]. Names prove nothing, so [Space.Match] compares the vectors. A Satellite puts only
// a short [Label] in each reply; a caller learns the vectors by sending the probes as an
// ordinary batch, and sends them again whenever the label changes.
package space

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

// Pooling says how the hidden states of an input's tokens become one vector.
type Pooling string

// The poolings. CLS takes an encoder's first token. Unknown is for an engine whose vectors are taken as they come.
const (
	Mean    Pooling = "mean"
	Last    Pooling = "last"
	CLS     Pooling = "cls"
	Unknown Pooling = "unknown"
)

// The default space.
const (
	DefaultModel = "qwen2.5-0.5b"
	DefaultDim   = 896
	DefaultLead  = "\n"
)

// MaxDim bounds the length of a vector from any source.
const MaxDim = 1 << 14

// Settings is what a source says about its vectors.
type Settings struct {
	Model string `json:"model"`
	Dim   int    `json:"dim"`
	// Layer is how many layers run. Zero means all of them and the final norm.
	Layer int `json:"layer"`
	// Lead runs before every input and is left out of the pooling.
	Lead    string  `json:"lead"`
	Pooling Pooling `json:"pooling"`
	// Raw means that vectors are not scaled to length 1.
	Raw bool `json:"raw"`
	// Native means that the model was trained to embed, and runs by its own recipe: its special
	// tokens, its pooling and no lead. It is false for a language model's hidden states.
	Native bool `json:"native,omitempty"`
}

// Validate reports the first setting that no source can have.
func (s Settings) Validate() error {
	switch {
	case s.Dim < 1 || s.Dim > MaxDim:
		return fmt.Errorf("dimension %d is outside 1 to %d", s.Dim, MaxDim)
	case s.Layer < 0:
		return fmt.Errorf("layer %d is negative", s.Layer)
	case s.Pooling != Mean && s.Pooling != Last && s.Pooling != CLS && s.Pooling != Unknown:
		return fmt.Errorf("pooling %.40q is not mean or last, or an encoder's cls", s.Pooling)
	}
	return nil
}

// String describes the settings in one line. It quotes what a peer chose, so it is safe to print.
func (s Settings) String() string {
	if s.Native {
		return fmt.Sprintf("model %.80q, %d dimensions, its own recipe, %s", s.Model, s.Dim, scalingName(s.Raw))
	}
	return fmt.Sprintf("model %.80q, %d dimensions, %s, %s, %.20s pooling, %s",
		s.Model, s.Dim, layerName(s.Layer), leadName(s.Lead), s.Pooling, scalingName(s.Raw))
}

// Match returns nil if other's settings allow it to be in the space of s, or else the reasons why not.
// Model names are not compared: one set of weights goes by many, and the probes tell weights apart.
// Nor is anything but the dimension compared with a source of Unknown pooling.
func (s Settings) Match(other Settings) error {
	var reasons []string
	differ := func(got, want string) {
		if got != want {
			reasons = append(reasons, got+" instead of "+want)
		}
	}
	if s.Dim != other.Dim {
		differ(fmt.Sprintf("%d dimensions", other.Dim), fmt.Sprint(s.Dim))
	}
	if s.Pooling != Unknown && other.Pooling != Unknown {
		differ(layerName(other.Layer), layerName(s.Layer))
		if s.Lead != other.Lead {
			reasons = append(reasons, leadName(other.Lead)+" instead of "+leadName(s.Lead))
		}
		differ(string(other.Pooling)+" pooling", string(s.Pooling)+" pooling")
		differ(scalingName(other.Raw), scalingName(s.Raw))
	}
	if reasons == nil {
		return nil
	}
	return errors.New("it has " + strings.Join(reasons, ", and "))
}

func layerName(layer int) string {
	if layer == 0 {
		return "the last layer"
	}
	return fmt.Sprintf("layer %d", layer)
}

func leadName(lead string) string {
	if lead == "" {
		return "no lead"
	}
	return fmt.Sprintf("lead %.40q", lead)
}

func scalingName(raw bool) string {
	if raw {
		return "raw length"
	}
	return "length 1"
}

// Label stands for a space in every reply. Labels are comparable with ==.
type Label struct {
	Settings
	// ID is a digest of the probe vectors, so it changes when the weights do under one name.
	// Two engines of one space round differently, and so have different IDs.
	ID string `json:"id"`
}

// Space is the settings of a source and the vectors that it gave for [Probes], in order.
type Space struct {
	Settings
	Probes []Vector `json:"probes"`
}

// New returns the space of a source that gave these vectors for [Probes].
func New(settings Settings, probes []Vector) (Space, error) {
	s := Space{Settings: settings, Probes: probes}
	return s, s.Validate()
}

// Validate checks the settings, and that each probe has a usable vector.
func (s Space) Validate() error {
	if err := s.Settings.Validate(); err != nil {
		return err
	}
	texts := Probes()
	if len(s.Probes) != len(texts) {
		return fmt.Errorf("%d probe vectors instead of %d", len(s.Probes), len(texts))
	}
	for i, v := range s.Probes {
		if err := v.Check(s.Dim); err != nil {
			return fmt.Errorf("probe %q: %w", texts[i], err)
		}
	}
	return nil
}

// Label hashes the probes: compute it once, not for each reply.
func (s Space) Label() Label {
	digest := sha256.New()
	for _, v := range s.Probes {
		digest.Write(v.AppendBytes(nil))
	}
	return Label{Settings: s.Settings, ID: hex.EncodeToString(digest.Sum(nil)[:8])}
}

// Match returns nil if other is the same space as s, or else an error that says how other differs.
func (s Space) Match(other Space) error {
	err := s.match(other)
	if err != nil && other.Native && !s.Native && other.Dim == s.Dim {
		return fmt.Errorf("%w; if the earlier vectors are this model's, they were made without its special tokens, so embed again", err)
	}
	return err
}

func (s Space) match(other Space) error {
	if err := s.Settings.Match(other.Settings); err != nil {
		return err
	}
	if err := Compare(s.Probes, other.Probes); err != nil {
		return fmt.Errorf("its probes differ, as with other weights or coarse quantisation: %w", err)
	}
	return nil
}
