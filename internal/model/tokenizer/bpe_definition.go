package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Pipeline is a way to cut text into words before merging, named as llama.cpp names it.
type Pipeline string

// The supported pipelines.
const (
	gpt2Pipeline   Pipeline = "gpt-2"
	smolLMPipeline Pipeline = "smollm" // single digits, then as GPT-2
	qwen2Pipeline  Pipeline = "qwen2"
)

const qwen2Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`

// BPE is a decoder's tokenizer.json: byte-level BPE.
type BPE struct {
	Pipeline Pipeline
	NFC      bool
	Vocab    map[string]int32
	Merges   []string // "left right", best first
	Added    []AddedToken
	// AddsBOS reports that the model's own use puts a token in front. Encode never does.
	AddsBOS bool
}

type bpeFile struct {
	stages
	Model struct {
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

// ReadBPE reads the tokenizer.json in dir, which must be a decoder's.
func ReadBPE(dir string) (*BPE, error) { return read(dir, parseBPE) }

func parseBPE(data []byte) (*BPE, error) {
	var f bpeFile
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
	d := &BPE{Vocab: m.Vocab, Merges: m.Merges, Added: f.Added, AddsBOS: strings.Contains(f.PostProcessor.String(), leadingToken)}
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
		d.Pipeline = gpt2Pipeline
	case "Digits(individual_digits=true), " + gpt2:
		d.Pipeline = smolLMPipeline
	case "Split(" + qwen2Pattern + ", Isolated, invert=false), ByteLevel(add_prefix_space=false, use_regex=false)":
		d.Pipeline = qwen2Pipeline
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

func (d *BPE) checkTokens() error {
	for _, added := range d.Added {
		if added.LStrip || added.RStrip {
			return unsupported(fmt.Sprintf("lstrip or rstrip on the added token %q", added.Content))
		}
	}
	for token, id := range d.Vocab {
		if id < 0 || id >= maxTokens {
			return damaged(fmt.Errorf("the token %q has id %d", token, id))
		}
	}
	return checkAdded(d.Added)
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
