package tokenizer

import (
	"fmt"
	"slices"
	"strings"
)

// stages is the part of tokenizer.json that does not depend on the kind of vocabulary.
type stages struct {
	Added         []AddedToken `json:"added_tokens"`
	Normalizer    *step        `json:"normalizer"`
	PreTokenizer  *step        `json:"pre_tokenizer"`
	PostProcessor *step        `json:"post_processor"`
}

// step is a normalizer, pre-tokenizer or post-processor, or a sequence of them.
type step struct {
	Type          string `json:"type"`
	Normalizers   []step `json:"normalizers"`
	PreTokenizers []step `json:"pretokenizers"`
	Processors    []step `json:"processors"`
	Pattern       struct {
		Regex string
	} `json:"pattern"`
	Content       string `json:"content"`
	Behavior      string `json:"behavior"`
	Invert        bool   `json:"invert"`
	Individual    bool   `json:"individual_digits"`
	PrefixSpace   *bool  `json:"add_prefix_space"`
	UseRegex      *bool  `json:"use_regex"`
	Replacement   string `json:"replacement"`
	PrependScheme string `json:"prepend_scheme"`
	Split         *bool  `json:"split"`
	StripLeft     bool   `json:"strip_left"`
	StripRight    bool   `json:"strip_right"`
	Charsmap      []byte `json:"precompiled_charsmap"`
	bertNormalizer
	templateFile
}

func isSet(flag *bool, byDefault bool) bool {
	if flag == nil {
		return byDefault
	}
	return *flag
}

// flatten returns the steps of a sequence, or else the step itself.
func (s *step) flatten() []step {
	switch {
	case s == nil:
		return nil
	case s.Type == "Sequence":
		return slices.Concat(s.Normalizers, s.PreTokenizers, s.Processors)
	}
	return []step{*s}
}

const leadingToken = "TemplateProcessing(leading token)"

// String gives the settings of a step that have to be as we expect them.
func (s *step) String() string {
	switch {
	case s == nil:
		return ""
	case s.Type == "Sequence":
		var parts []string
		for _, inner := range s.flatten() {
			parts = append(parts, inner.String())
		}
		return strings.Join(parts, ", ")
	case s.Type == "Split":
		return fmt.Sprintf("Split(%s, %s, invert=%t)", s.Pattern.Regex, s.Behavior, s.Invert)
	case s.Type == "Replace":
		return fmt.Sprintf("Replace(%q, %q)", s.Pattern.Regex, s.Content)
	case s.Type == "Strip":
		return fmt.Sprintf("Strip(left=%t, right=%t)", s.StripLeft, s.StripRight)
	case s.Type == "Digits":
		return fmt.Sprintf("Digits(individual_digits=%t)", s.Individual)
	case s.Type == "ByteLevel":
		return fmt.Sprintf("ByteLevel(add_prefix_space=%t, use_regex=%t)", isSet(s.PrefixSpace, false), isSet(s.UseRegex, true))
	case s.Type == "Metaspace":
		always := isSet(s.PrefixSpace, true) && (s.PrependScheme == "" || s.PrependScheme == "always")
		return fmt.Sprintf("Metaspace(%s, prepend_always=%t, split=%t)", s.Replacement, always, isSet(s.Split, true))
	case len(s.Single) > 0 && s.Single[0].SpecialToken != nil:
		return leadingToken
	}
	return s.Type
}
