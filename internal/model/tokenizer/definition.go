package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/fhsnode/fhsnode/internal/model/internal/files"
)

// Pipeline is a way to cut text into words before merging, named as llama.cpp names it.
type Pipeline string

// The supported pipelines.
const (
	GPT2   Pipeline = "gpt-2"
	SmolLM Pipeline = "smollm" // single digits, then GPT2
	Qwen2  Pipeline = "qwen2"
)

const maxTokens = 1 << 21

// Definition is a tokenizer.json that we can follow exactly.
type Definition struct {
	Pipeline Pipeline
	NFC      bool
	Vocab    map[string]int32
	Merges   []string // "left right", best first
	Added    []AddedToken
	// AddsBOS reports that the model's own use puts a token in front. Encode never does.
	AddsBOS bool
}

// AddedToken is matched whole, before the text is cut into words.
type AddedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	Special    bool   `json:"special"`
	Normalized bool   `json:"normalized"`
	SingleWord bool   `json:"single_word"`
	LStrip     bool   `json:"lstrip"`
	RStrip     bool   `json:"rstrip"`
}

type definitionFile struct {
	Added         []AddedToken `json:"added_tokens"`
	Normalizer    *step        `json:"normalizer"`
	PreTokenizer  *step        `json:"pre_tokenizer"`
	PostProcessor *step        `json:"post_processor"`
	Model         struct {
		Type         string           `json:"type"`
		Vocab        map[string]int32 `json:"vocab"`
		Merges       mergeList        `json:"merges"`
		Dropout      float64          `json:"dropout"`
		Unknown      string           `json:"unk_token"`
		Prefix       string           `json:"continuing_subword_prefix"`
		Suffix       string           `json:"end_of_word_suffix"`
		ByteFallback bool             `json:"byte_fallback"`
		IgnoreMerges bool             `json:"ignore_merges"`
	} `json:"model"`
}

// mergeList reads merges in both of the forms that the tokenizers library has written.
type mergeList []string

func (m *mergeList) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(bytes.TrimSpace(data[1:]), []byte("[")) {
		return json.Unmarshal(data, (*[]string)(m))
	}
	var pairs [][2]string
	err := json.Unmarshal(data, &pairs)
	*m = make(mergeList, len(pairs))
	for i, pair := range pairs {
		(*m)[i] = pair[0] + " " + pair[1]
	}
	return err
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
	Behavior    string `json:"behavior"`
	Invert      bool   `json:"invert"`
	Individual  bool   `json:"individual_digits"`
	PrefixSpace bool   `json:"add_prefix_space"`
	UseRegex    *bool  `json:"use_regex"`
	Single      []struct {
		SpecialToken *struct{}
	} `json:"single"`
}

// String gives every setting of a step that changes the tokens.
func (s *step) String() string {
	switch {
	case s == nil:
		return ""
	case s.Type == "Sequence":
		var parts []string
		for _, inner := range append(append(s.Normalizers, s.PreTokenizers...), s.Processors...) {
			parts = append(parts, inner.String())
		}
		return strings.Join(parts, ", ")
	case s.Type == "Split":
		return fmt.Sprintf("Split(%s, %s, invert=%t)", s.Pattern.Regex, s.Behavior, s.Invert)
	case s.Type == "Digits":
		return fmt.Sprintf("Digits(individual_digits=%t)", s.Individual)
	case s.Type == "ByteLevel":
		return fmt.Sprintf("ByteLevel(add_prefix_space=%t, use_regex=%t)", s.PrefixSpace, s.UseRegex == nil || *s.UseRegex)
	case len(s.Single) > 0 && s.Single[0].SpecialToken != nil:
		return leadingToken
	}
	return s.Type
}

const (
	leadingToken = "TemplateProcessing(leading token)"
	qwen2Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// ReadDefinition reads the tokenizer.json in dir, and refuses one that we would not follow exactly.
func ReadDefinition(dir string) (*Definition, error) {
	path := filepath.Join(dir, "tokenizer.json")
	data, err := files.ReadText(path)
	if err != nil {
		return nil, err
	}
	definition, err := parseDefinition(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return definition, nil
}

func unsupported(what string) error {
	return fmt.Errorf("%s is not supported: choose a model with the byte-level BPE of Qwen2, SmolLM or GPT-2, or give a GGUF file to llama.cpp", what)
}

func damaged(cause error) error { return fmt.Errorf("damaged (%w): get the file again", cause) }

func parseDefinition(data []byte) (*Definition, error) {
	var f definitionFile
	err := json.Unmarshal(data, &f)
	m := &f.Model
	switch {
	case m.Type != "BPE" && m.Type != "": // before err, since other models have other fields
		return nil, unsupported(fmt.Sprintf("the tokenizer model %q", m.Type))
	case err != nil:
		return nil, damaged(err)
	case len(m.Vocab) == 0:
		return nil, damaged(errors.New("no vocabulary"))
	case m.ByteFallback:
		return nil, unsupported("byte_fallback (SentencePiece)")
	case m.IgnoreMerges:
		return nil, unsupported("ignore_merges")
	case m.Dropout != 0:
		return nil, unsupported("dropout")
	case m.Prefix != "" || m.Suffix != "":
		return nil, unsupported("continuing_subword_prefix or end_of_word_suffix")
	}
	d := &Definition{Vocab: m.Vocab, Merges: m.Merges, Added: f.Added, AddsBOS: strings.Contains(f.PostProcessor.String(), leadingToken)}
	switch normalizer := f.Normalizer.String(); normalizer {
	case "":
	case "NFC":
		d.NFC = true
	default:
		return nil, unsupported(fmt.Sprintf("the normalizer %q", normalizer))
	}
	const gpt2 = "ByteLevel(add_prefix_space=false, use_regex=true)"
	switch pre := f.PreTokenizer.String(); pre {
	case gpt2:
		d.Pipeline = GPT2
	case "Digits(individual_digits=true), " + gpt2:
		d.Pipeline = SmolLM
	case "Split(" + qwen2Pattern + ", Isolated, invert=false), ByteLevel(add_prefix_space=false, use_regex=false)":
		d.Pipeline = Qwen2
	default:
		return nil, unsupported(fmt.Sprintf("the pre_tokenizer %q", pre))
	}
	for b := range 256 {
		if _, ok := m.Vocab[byteSymbol(byte(b))]; !ok && m.Unknown != "" {
			return nil, unsupported("unk_token")
		}
	}
	return d, d.checkTokens()
}

func (d *Definition) checkTokens() error {
	for _, added := range d.Added {
		if added.SingleWord || added.LStrip || added.RStrip {
			return unsupported(fmt.Sprintf("single_word, lstrip or rstrip on the added token %q", added.Content))
		}
		if added.Content == "" || added.ID < 0 || added.ID >= maxTokens {
			return damaged(fmt.Errorf("the added token %q has id %d", added.Content, added.ID))
		}
	}
	for token, id := range d.Vocab {
		if id < 0 || id >= maxTokens {
			return damaged(fmt.Errorf("the token %q has id %d", token, id))
		}
	}
	return nil
}

// byteSymbol gives the printable character that stands for a byte in a vocabulary.
func byteSymbol(b byte) string {
	r := rune(b)
	switch {
	case b <= ' ':
		r += 256
	case b >= 0x7f && b <= 0xa0:
		r += 256 + 33 - 0x7f
	case b == 0xad:
		r = 256 + 67
	}
	return string(r)
}
