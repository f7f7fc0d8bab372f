package tokenizer

import (
	"fmt"
	"strings"
)

// bpe is byte-level BPE. It keeps the merge table and none of the tokens' text.
type bpe struct {
	pipeline Pipeline
	byteIDs  [256]int32 // -1 for a byte that the vocabulary drops
	merges   mergeTable
}

func newBPE(d *BPE) (*bpe, error) {
	b := &bpe{pipeline: d.Pipeline, merges: newMergeTable(len(d.Merges))}
	for i := range b.byteIDs {
		id, ok := d.Vocab[byteSymbol(byte(i))]
		if !ok {
			id = -1
		}
		b.byteIDs[i] = id
	}
	for rank, merge := range d.Merges {
		left, right, _ := strings.Cut(merge, " ")
		leftID, hasLeft := d.Vocab[left]
		rightID, hasRight := d.Vocab[right]
		id, hasBoth := d.Vocab[left+right]
		if !hasLeft || !hasRight || !hasBoth {
			return nil, damaged(fmt.Errorf("the merge %q is not in the vocabulary", merge))
		}
		*b.merges.find(leftID, rightID) = mergeRule{leftID, rightID, int32(rank), id}
	}
	return b, nil
}

func (d *BPE) compile() (*Tokenizer, error) {
	words, err := newBPE(d)
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{normalize: func(text string) string { return text }, appendWords: words.appendWords}
	if d.NFC {
		t.normalize = NFC
	}
	t.addTokens(d.Added)
	return t, nil
}

func (b *bpe) appendWords(dst []int32, text string) []int32 {
	for text != "" {
		n, start := b.pipeline.wordLength(text), len(dst)
		for i := range n {
			dst = appendID(dst, b.byteIDs[text[i]])
		}
		dst, text = dst[:start+b.merges.apply(dst[start:])], text[n:]
	}
	return dst
}
