package tokenizer_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
)

func load(t testing.TB, dir string) *tokenizer.Tokenizer {
	t.Helper()
	tok, err := tokenizer.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func checkReferences(t *testing.T, dir string, references []modeltest.Reference) {
	t.Helper()
	tok := load(t, dir)
	for _, ref := range references {
		if got := tok.Encode(ref.Text); !slices.Equal(got, ref.Tokens) {
			t.Errorf("%.60q gives %v, want %v", ref.Text, got, ref.Tokens)
		}
	}
}

func TestQwen2References(t *testing.T) {
	checkReferences(t, modeltest.TinyQwen2(t), modeltest.TinyQwen2Vectors(t))
}

func TestSmolLM2References(t *testing.T) {
	checkReferences(t, modeltest.SmolLM2(t), modeltest.SmolLM2Vectors(t))
}

// edited returns a folder with the tiny model's tokenizer.json, in compact form and changed by edit.
func edited(t *testing.T, edit func(string) string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(modeltest.TinyQwen2(t), "tokenizer.json"))
	if err != nil {
		t.Fatal(err)
	}
	if data, err = json.Marshal(json.RawMessage(data)); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "tokenizer.json"), []byte(edit(string(data))), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestByteOrderMarkAndTruncationChangeNothing(t *testing.T) {
	dir := edited(t, func(s string) string {
		return "\ufeff" + strings.Replace(s, `"truncation":null`, `"truncation":{"max_length":2}`, 1) + "\r\n"
	})
	checkReferences(t, dir, modeltest.TinyQwen2Vectors(t))
}

func TestWhatWeCannotFollowIsNamed(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{`"type":"BPE"`, `"type":"WordLevel"`, "WordLevel"},
		{`"byte_fallback":false`, `"byte_fallback":true`, "SentencePiece"},
		{`"ignore_merges":false`, `"ignore_merges":true`, "ignore_merges"},
		{`"dropout":null`, `"dropout":0.1`, "dropout"},
		{`"NFC"`, `"NFKC"`, "NFKC"},
		{`|\\p{N}|`, `|\\p{N}{1,3}|`, "pre_tokenizer"},
		{`"add_prefix_space":false`, `"add_prefix_space":true`, "add_prefix_space=true"},
		{`"lstrip":false`, `"lstrip":true`, "lstrip"},
		{`"e n"`, `"e nope"`, `merge "e nope"`},
		{`"merges":[`, `"merges":`, "damaged"},
	} {
		_, err := tokenizer.Load(edited(t, func(s string) string { return strings.Replace(s, c.old, c.new, 1) }))
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "tokenizer.json") {
			t.Errorf("with %s: error %v, want one that names the file and %s", c.new, err, c.want)
		}
	}
}

func BenchmarkLoad(b *testing.B) {
	dir := modeltest.SmolLM2(b)
	for b.Loop() {
		load(b, dir)
	}
}

// BenchmarkEncode's rates for a text and for one 16 times as long show how its time grows.
func BenchmarkEncode(b *testing.B) {
	tok := load(b, modeltest.SmolLM2(b))
	var prose strings.Builder
	for _, ref := range modeltest.SmolLM2Vectors(b) {
		prose.WriteString(ref.Text + "\n")
	}
	for _, c := range []struct{ name, text string }{
		{"word", "unbelievably"},
		{"prose", prose.String()},
		{"one-word-64KB", strings.Repeat("ab", 32<<10)},
		{"one-word-1MB", strings.Repeat("ab", 512<<10)},
		{"spaces-64KB", strings.Repeat(" ", 64<<10)},
		{"spaces-1MB", strings.Repeat(" ", 1<<20)},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.SetBytes(int64(len(c.text)))
			for b.Loop() {
				tok.Encode(c.text)
			}
		})
	}
}
