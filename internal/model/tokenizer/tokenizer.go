// Package tokenizer turns text into tokens exactly as a model's tokenizer.json does, for
// byte-level BPE, WordPiece and Unigram. Encode adds no token of its own, and never cuts or pads.
package tokenizer

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/fhsnode/fhsnode/internal/model/internal/files"
)

const maxTokens = 1 << 21

// Tokenizer is safe for concurrent use.
type Tokenizer struct {
	// Added tokens are found in the text as given, or in its normal form.
	rawAdded, normalAdded addedTokens
	normalize             func(text string) string
	appendWords           func(dst []int32, normalText string) []int32
	template
}

// Load reads the tokenizer.json in dir, and refuses one that it would not follow exactly.
func Load(dir string) (*Tokenizer, error) { return read(dir, parse) }

func read[T any](dir string, parse func(data []byte) (*T, error)) (*T, error) {
	path := filepath.Join(dir, "tokenizer.json")
	data, err := files.ReadText(path)
	if err != nil {
		return nil, err
	}
	parsed, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return parsed, nil
}

func parse(data []byte) (*Tokenizer, error) {
	if kind := modelType(data); kind == wordPieceModel || kind == unigramModel {
		definition, err := parseSubwords(data)
		if err != nil {
			return nil, err
		}
		return definition.compile()
	}
	definition, err := parseBPE(data)
	if err != nil {
		return nil, err
	}
	return definition.compile()
}

// modelType names the kind of vocabulary. An older file does not say, and is known by its settings.
func modelType(data []byte) string {
	switch named := gjson.GetBytes(data, "model.type").Str; {
	case named != "":
		return named
	case gjson.GetBytes(data, "model.unk_id").Exists():
		return unigramModel
	case gjson.GetBytes(data, "model.max_input_chars_per_word").Exists():
		return wordPieceModel
	}
	return "BPE"
}

func unsupported(what string) error {
	return fmt.Errorf("%s is not supported: choose a model with the tokenizer of Qwen2, SmolLM, GPT-2, BERT or XLM-RoBERTa, or give a GGUF file to llama.cpp", what)
}

func damaged(cause error) error { return fmt.Errorf("damaged (%w): get the file again", cause) }

// Encode returns the tokens of text.
func (t *Tokenizer) Encode(text string) []int32 {
	dst := make([]int32, 0, len(text)/3+2)
	for text != "" {
		plain, id, rest := t.rawAdded.cut(text)
		for plain = t.normalize(plain); plain != ""; {
			words, id, rest := t.normalAdded.cut(plain)
			dst, plain = appendID(t.appendWords(dst, words), id), rest
		}
		dst, text = appendID(dst, id), rest
	}
	return dst
}

func appendID(dst []int32, id int32) []int32 {
	if id < 0 {
		return dst
	}
	return append(dst, id)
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

func checkAdded(tokens []AddedToken) error {
	for _, added := range tokens {
		if added.SingleWord {
			return unsupported(fmt.Sprintf("single_word on the added token %q", added.Content))
		}
		if added.Content == "" || added.ID < 0 || added.ID >= maxTokens {
			return damaged(fmt.Errorf("the added token %q has id %d", added.Content, added.ID))
		}
	}
	return nil
}

func (t *Tokenizer) addTokens(tokens []AddedToken) {
	for _, added := range tokens {
		if !added.Normalized {
			t.rawAdded.add(added)
			continue
		}
		added.Content = t.normalize(added.Content)
		if added.Content != "" {
			t.normalAdded.add(added)
		}
	}
}

// addedTokens holds tokens by first byte, longest first.
type addedTokens [256][]AddedToken

func (a *addedTokens) add(token AddedToken) {
	list := &a[token.Content[0]]
	at, _ := slices.BinarySearchFunc(*list, len(token.Content), func(t AddedToken, n int) int { return cmp.Compare(n, len(t.Content)) })
	*list = slices.Insert(*list, at, token)
}

// cut splits text around its first added token. The id is -1 if there is none.
func (a *addedTokens) cut(text string) (before string, id int32, after string) {
	for i := range len(text) {
		for _, token := range a[text[i]] {
			if !strings.HasPrefix(text[i:], token.Content) {
				continue
			}
			before, after = text[:i], text[i+len(token.Content):]
			if token.LStrip {
				before = strings.TrimRightFunc(before, unicode.IsSpace)
			}
			if token.RStrip {
				after = strings.TrimLeftFunc(after, unicode.IsSpace)
			}
			return before, token.ID, after
		}
	}
	return text, -1, ""
}
