package tokenizer_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

func TestEncoderReferences(t *testing.T) {
	for _, dir := range []string{modeltest.MiniLM(t), modeltest.E5(t), modeltest.Multilingual(t)} {
		tok := load(t, dir)
		for _, ref := range modeltest.EncoderVectors(t, dir) {
			if got := tok.Wrap(tok.Encode(ref.Text)); !slices.Equal(got, ref.Tokens) {
				t.Errorf("%.60q gives %v, want %v", ref.Text, got, ref.Tokens)
			}
		}
	}
}

func expectTokens(t *testing.T, tok *tokenizer.Tokenizer, cases map[string][]int32) {
	t.Helper()
	for text, want := range cases {
		if got := tok.Encode(text); !slices.Equal(got, want) {
			t.Errorf("%+.40q gives %v, want %v", text, got, want)
		}
	}
}

func TestWordPiece(t *testing.T) {
	const unknown, cls, bang, a, b = 1, 2, 4, 4 + 2*('a'-'!'), 4 + 2*('b'-'!') // An id plus one continues a word.
	expectTokens(t, load(t, modeltest.TinyBERT(t)), map[string][]int32{
		" \n": {}, "ab\u00a0B": {a, b + 1, b}, "Á\x00\u200b\xffb!a": {a, b + 1, bang, a}, "a[CLS]b": {a, cls, b},
		"aß b": {unknown, b}, "a漢b": {a, unknown, b}, strings.Repeat("a", 101): {unknown},
	})
}

const tinyUnigram = `{"added_tokens": [{"id": 6, "content": "<mask>", "lstrip": true}],
"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
"post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 7], "sep": ["</s>", 8]},
"model": {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0], ["▁", -1], ["a", -2], ["b", -2], ["▁a", -2.5], ["\u0061b", -1]]}}`

func writeTokenizer(t *testing.T, text string) string {
	dir := t.TempDir()
	modeltest.WriteFile(t, dir, "tokenizer.json", text)
	return dir
}

func TestUnigramTakesTheBestSumAndNotTheLongestToken(t *testing.T) {
	expectTokens(t, load(t, writeTokenizer(t, tinyUnigram)), map[string][]int32{
		"a": {4}, "ab": {1, 5}, " a  b": {4, 1, 1, 3}, "a漢\xffb": {4, 0, 3}, "a  <mask>b": {4, 6, 1, 3},
	})
}

func TestAnOlderFileThatNamesNoModelIsKnownByItsSettings(t *testing.T) {
	expectTokens(t, load(t, writeTokenizer(t, strings.Replace(tinyUnigram, `"type": "Unigram", `, "", 1))), map[string][]int32{"ab": {1, 5}})
}

func TestAPairIsCutAtItsLongerText(t *testing.T) {
	tok, first, second := load(t, modeltest.TinyBERT(t)), []int32{11, 12, 13, 14, 15, 16}, []int32{21, 22, 23, 24, 25, 26}
	for _, c := range []struct{ first, second, keptFirst, keptSecond int }{{2, 3, 2, 3}, {1, 6, 1, 4}, {6, 1, 4, 1}, {6, 6, 2, 3}, {6, 4, 3, 2}, {0, 6, 0, 5}} {
		got := tok.Pair(first[:c.first], second[:c.second], 8)
		want := slices.Concat([]int32{2}, first[:c.keptFirst], []int32{3}, second[:c.keptSecond], []int32{3})
		if !slices.Equal(got.Tokens, want) || got.Second != c.keptFirst+2 {
			t.Errorf("%d and %d tokens give %v, want %v", c.first, c.second, got, want)
		}
	}
	got := load(t, writeTokenizer(t, tinyUnigram)).Pair(first[:1], second[:1], 8)
	if !slices.Equal(got.Tokens, []int32{7, 11, 8, 8, 21, 8}) || got.Second != 0 {
		t.Errorf("RoBERTa's form of a pair is %v", got)
	}
}

func TestAnEncodersTokenizerThatWeCannotFollowIsNamed(t *testing.T) {
	bert, err := os.ReadFile(filepath.Join(modeltest.TinyBERT(t), "tokenizer.json"))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ file, old, new, want string }{
		{string(bert), "BertNormalizer", "NFKC", "NFKC"},
		{string(bert), "BertPreTokenizer", "Whitespace", "Whitespace"},
		{string(bert), "BertProcessing", "TemplateProcessing", "post_processor"},
		{string(bert), `"unk_token": "[UNK]"`, `"unk_token": "?!"`, "unknown token"},
		{string(bert), `"[PAD]":0`, `"[PAD]":-1`, "id -1"},
		{string(bert), `word": 100`, `word": null`, "max_input_chars_per_word"},
		{tinyUnigram, `"always"`, `"first"`, "prepend_always=false"},
		{tinyUnigram, `"unk_id": 0`, `"unk_id": 0, "byte_fallback": true`, "byte_fallback"},
		{tinyUnigram, `"unk_id": 0`, `"unk_id": 9`, "unknown token"},
		{tinyUnigram, `-2.5`, `null`, "damaged"},
		{tinyUnigram, `]]}}`, ``, "damaged"},
		{tinyUnigram, `"pre_tok`, `"normalizer": {"type": "Precompiled", "precompiled_charsmap": "/////wAAAAA="}, "pre_tok`, "cut short"},
	} {
		_, err := tokenizer.Load(writeTokenizer(t, strings.Replace(c.file, c.old, c.new, 1)))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s: error %v, want one with %s", c.new, err, c.want)
		}
	}
}
