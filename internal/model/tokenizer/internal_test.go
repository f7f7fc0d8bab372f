package tokenizer

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
	"golang.org/x/text/unicode/norm"
)

const tinyDir = "../../../test/testdata/tiny-qwen2"

func randomText(random *rand.Rand, pieces []string, n int) string {
	var text strings.Builder
	for range n {
		text.WriteString(pieces[random.IntN(len(pieces))])
	}
	return text.String()
}

// isolate cuts each piece at the edges of the expression's matches.
func isolate(t *testing.T, re *regexp2.Regexp, pieces []string) (cut []string) {
	for _, piece := range pieces {
		match, err := re.FindStringMatch(piece)
		for ; match != nil && err == nil; match, err = re.FindNextMatch(match) {
			before, after, _ := strings.Cut(piece, match.String())
			cut, piece = append(cut, before, match.String()), after
		}
		if err != nil {
			t.Fatal(err)
		}
		cut = append(cut, piece)
	}
	return slices.DeleteFunc(cut, func(s string) bool { return s == "" })
}

func TestWordsAreThoseOfTheRegularExpressions(t *testing.T) {
	gpt2 := regexp2.MustCompile(`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`)
	pieces := strings.Split("a|Z|s|S|ll|LL|Re|ve|'|'| | | |\n|\r|\t|\u00a0|\u2028|\u0085|\x1c|1|٣|½|Ⅷ|!|@|[|é|\u0301|漢|😀|\u200b", "|")
	for pipeline, expressions := range map[Pipeline][]*regexp2.Regexp{
		gpt2Pipeline: {gpt2}, smolLMPipeline: {regexp2.MustCompile(`\p{N}`), gpt2}, qwen2Pipeline: {regexp2.MustCompile(qwen2Pattern)},
	} {
		random := rand.New(rand.NewPCG(1, 1))
		for range 20000 {
			text := randomText(random, pieces, 1+random.IntN(10))
			want := []string{text}
			for _, re := range expressions {
				want = isolate(t, re, want)
			}
			var got []string
			for rest := text; rest != ""; {
				n := pipeline.wordLength(rest)
				got, rest = append(got, rest[:n]), rest[n:]
			}
			if !slices.Equal(got, want) {
				t.Fatalf("%s cuts %q into %q, want %q", pipeline, text, got, want)
			}
		}
	}
}

func TestShortAndLongWordsMergeAlike(t *testing.T) {
	definition, err := ReadBPE(tinyDir)
	if err != nil {
		t.Fatal(err)
	}
	tok, err := newBPE(definition)
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(2, 2))
	for range 5000 {
		var word []int32
		for _, b := range []byte(randomText(random, strings.Split("e|n|h|t|the|in|g| |a", "|"), 1+random.IntN(20))) {
			word = append(word, tok.byteIDs[b])
		}
		short, long := slices.Clone(word), slices.Clone(word)
		if short, long = short[:tok.merges.apply(short)], long[:tok.merges.applyLong(long)]; !slices.Equal(short, long) {
			t.Fatalf("%v merges to %v and to %v", word, short, long)
		}
	}
}

func TestLongRunsOfMarksGetNoJoiner(t *testing.T) {
	text := "a" + strings.Repeat("\u0301\u0323", 40)
	if got, want := NFC(text), "\u1ea1"+strings.Repeat("\u0323", 39)+strings.Repeat("\u0301", 40); got != want {
		t.Errorf("NFC = %+q, want %+q", got, want)
	}
	random := rand.New(rand.NewPCG(3, 3))
	for range 5000 {
		text := randomText(random, strings.Split("a|e|\u0301|\u0323|\u0302|é|\u212b|\u1100|\u1161|\u11a8| |\u0958", "|"), 8)
		if got, want := composeLongRuns(text), norm.NFC.String(text); got != want {
			t.Fatalf("%+q composes to %+q, want %+q", text, got, want)
		}
	}
}

func FuzzDefinition(f *testing.F) {
	tiny, err := os.ReadFile(tinyDir + "/tokenizer.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(tiny, "It's 42<|im_end|>\xff  \n")
	f.Add([]byte(`{"pre_tokenizer":{"type":"ByteLevel"},"model":{"vocab":{"a":0,"aa":1},"merges":[["a","a"]]}}`), strings.Repeat("a", 99)+"b")
	f.Add([]byte(`{"normalizer":{"type":"Precompiled","precompiled_charsmap":"BAAAAAAAAAA="},"pre_tokenizer":{"type":"Metaspace","replacement":"▁"},"model":{"unk_id":0,"vocab":[["a",-1]]}}`), "a é\xff")
	f.Add([]byte(`{"normalizer":{"type":"BertNormalizer"},"pre_tokenizer":{"type":"BertPreTokenizer"},"model":{"unk_token":"a","max_input_chars_per_word":9,"vocab":{"a":0}}}`), "aa, é\xff")
	f.Fuzz(func(t *testing.T, data []byte, text string) {
		tok, err := parse(data)
		if err != nil {
			return
		}
		if tokens := tok.Encode(text); len(tokens) > 3*utf8.UTFMax*len(text) || slices.ContainsFunc(tokens, func(id int32) bool { return id < 0 }) {
			t.Fatalf("%q gave %v", text, tokens)
		}
	})
}
