package space

import (
	"cmp"
	"fmt"
	"strings"
)

// Want is what a user's flags say about a space. An empty or nil field says nothing.
type Want struct {
	Model   string
	Layer   *int
	Lead    *string
	Pooling Pooling
	Raw     *bool

	defaults bool
}

// WithDefaults wants the default layer, lead, pooling and scaling wherever w says nothing. The model
// stays open. The default lead and pooling of an embedding model are those of its own recipe.
func (w Want) WithDefaults() Want {
	w.Layer, w.Raw, w.defaults = cmp.Or(w.Layer, new(0)), cmp.Or(w.Raw, new(false)), true
	return w
}

// Apply returns s with every wanted setting in place of its own.
func (w Want) Apply(s Settings) Settings {
	if w.defaults && !s.Native {
		s.Lead, s.Pooling = DefaultLead, Mean
	}
	s.Model, s.Pooling = cmp.Or(w.Model, s.Model), cmp.Or(w.Pooling, s.Pooling)
	s.Layer, s.Lead, s.Raw = *cmp.Or(w.Layer, &s.Layer), *cmp.Or(w.Lead, &s.Lead), *cmp.Or(w.Raw, &s.Raw)
	return s
}

// Check returns nil if s is what is wanted, or else how it differs.
// A fat-station counts as having no lead, so it is never chosen by default.
func (w Want) Check(s Settings) error {
	wanted := w.Apply(s)
	if !strings.EqualFold(wanted.Model, s.Model) {
		return fmt.Errorf("it has model %.80q instead of %q", s.Model, wanted.Model)
	}
	if s.Pooling == Unknown && wanted.Lead != s.Lead {
		return fmt.Errorf(`it is not known to have %s (a fat-station's vectors are accepted if the lead is set to "")`, leadName(wanted.Lead))
	}
	return wanted.Match(s)
}
