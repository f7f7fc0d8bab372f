// Package tokenizer turns text into tokens exactly as a model's tokenizer.json does, for
// byte-level BPE. It adds no token of its own at either end, and never cuts or pads.
package tokenizer

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Tokenizer is safe for concurrent use. It keeps the merge table and none of the tokens' text.
type Tokenizer struct {
	pipeline Pipeline
	nfc      bool
	// Added tokens are found in the text as given, or in its normal form.
	rawAdded, normalAdded addedTokens
	byteIDs               [256]int32 // -1 for a byte that the vocabulary drops
	merges                mergeTable
}

// Load reads the tokenizer.json in dir.
func Load(dir string) (*Tokenizer, error) {
	definition, err := ReadDefinition(dir)
	if err != nil {
		return nil, err
	}
	t, err := compile(definition)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, "tokenizer.json"), err)
	}
	return t, nil
}

func compile(d *Definition) (*Tokenizer, error) {
	t := &Tokenizer{pipeline: d.Pipeline, nfc: d.NFC, merges: newMergeTable(len(d.Merges))}
	for b := range t.byteIDs {
		id, ok := d.Vocab[byteSymbol(byte(b))]
		if !ok {
			id = -1
		}
		t.byteIDs[b] = id
	}
	for rank, merge := range d.Merges {
		left, right, _ := strings.Cut(merge, " ")
		leftID, hasLeft := d.Vocab[left]
		rightID, hasRight := d.Vocab[right]
		id, hasBoth := d.Vocab[left+right]
		if !hasLeft || !hasRight || !hasBoth {
			return nil, damaged(fmt.Errorf("the merge %q is not in the vocabulary", merge))
		}
		*t.merges.find(leftID, rightID) = mergeRule{leftID, rightID, int32(rank), id}
	}
	for _, added := range d.Added {
		if added.Normalized {
			t.normalAdded.add(t.normalize(added.Content), added.ID)
		} else {
			t.rawAdded.add(added.Content, added.ID)
		}
	}
	return t, nil
}

// Encode returns the tokens of text.
func (t *Tokenizer) Encode(text string) []int32 {
	return t.Append(make([]int32, 0, len(text)/3+2), text)
}

// Append adds the tokens of text to dst.
func (t *Tokenizer) Append(dst []int32, text string) []int32 {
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

func (t *Tokenizer) normalize(text string) string {
	if t.nfc {
		return NFC(text)
	}
	return text
}

func (t *Tokenizer) appendWords(dst []int32, text string) []int32 {
	for text != "" {
		n, start := t.pipeline.wordLength(text), len(dst)
		for i := range n {
			dst = appendID(dst, t.byteIDs[text[i]])
		}
		dst, text = dst[:start+t.merges.apply(dst[start:])], text[n:]
	}
	return dst
}

// addedTokens holds tokens by first byte, longest first.
type addedTokens [256][]AddedToken

func (a *addedTokens) add(content string, id int32) {
	list := &a[content[0]]
	at, _ := slices.BinarySearchFunc(*list, len(content), func(t AddedToken, n int) int { return cmp.Compare(n, len(t.Content)) })
	*list = slices.Insert(*list, at, AddedToken{Content: content, ID: id})
}

// cut splits text around its first added token. The id is -1 if there is none.
func (a *addedTokens) cut(text string) (before string, id int32, after string) {
	for i := range len(text) {
		for _, token := range a[text[i]] {
			if strings.HasPrefix(text[i:], token.Content) {
				return text[:i], token.ID, text[i+len(token.Content):]
			}
		}
	}
	return text, -1, ""
}
