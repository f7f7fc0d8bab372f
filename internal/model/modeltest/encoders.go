package modeltest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/fhsnode/fhsnode/internal/model"
)

// MiniLM returns the folder of the real all-MiniLM-L6-v2. Like the three below, it is downloaded
// on first use, and skips the test under -short.
func MiniLM(t testing.TB) string { return download(t, "sentence-transformers/all-MiniLM-L6-v2") }

// E5 returns the folder of the real e5-small-v2.
func E5(t testing.TB) string { return download(t, "intfloat/e5-small-v2") }

// Multilingual returns the folder of the real paraphrase-multilingual-MiniLM-L12-v2.
func Multilingual(t testing.TB) string {
	return download(t, "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
}

// Reranker returns the folder of the real cross-encoder ms-marco-MiniLM-L6-v2.
func Reranker(t testing.TB) string { return download(t, "cross-encoder/ms-marco-MiniLM-L6-v2") }

// EncoderVectors returns what sentence-transformers made of some texts in float32, with MiniLM, E5
// or Multilingual. Tokens includes the special ones, and Mean, the only vector, has length 1.
func EncoderVectors(t testing.TB, dir string) []Reference {
	return references(t, model.ID(dir)+".jsonl")
}

// TinyBERT writes a small encoder with random weights, mean pooling, 512 positions and a window
// of 64 tokens. Its tokens are single ASCII characters.
func TinyBERT(t testing.TB) string {
	dir := writeBERT(t, "tiny-bert", false)
	WriteFile(t, dir, "modules.json", `[{"path": "", "type": "sentence_transformers.models.Transformer"},
{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]`)
	WriteFile(t, dir, "1_Pooling/config.json", `{"pooling_mode_mean_tokens": true}`)
	WriteFile(t, dir, "sentence_bert_config.json", `{"max_seq_length": 64}`)
	return dir
}

// TinyReranker writes a cross-encoder of TinyBERT's shape, with a window of 512 tokens.
func TinyReranker(t testing.TB) string { return writeBERT(t, "tiny-reranker", true) }

// WriteFile writes one file of a model folder.
func WriteFile(t testing.TB, dir, name, text string) {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o750))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func writeBERT(t testing.TB, name string, classifier bool) string {
	t.Helper()
	vocab := map[string]int{"[PAD]": 0, "[UNK]": 1, "[CLS]": 2, "[SEP]": 3}
	for c := '!'; c <= '~'; c++ {
		next := len(vocab)
		vocab[string(c)], vocab["##"+string(c)] = next, next+1
	}
	vocabJSON, err := json.Marshal(vocab)
	must(t, err)
	dir, architecture := filepath.Join(t.TempDir(), name), "BertModel"
	if classifier {
		architecture = "BertForSequenceClassification"
	}
	WriteFile(t, dir, "tokenizer.json", fmt.Sprintf(`{
"added_tokens": [{"id": 2, "content": "[CLS]", "special": true}, {"id": 3, "content": "[SEP]", "special": true}],
"normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true},
"pre_tokenizer": {"type": "BertPreTokenizer"},
"post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
"model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100, "vocab": %s}}`, vocabJSON))
	WriteFile(t, dir, "config.json", fmt.Sprintf(`{"model_type": "bert", "architectures": [%q], "id2label": {"0": "score"}, "hidden_act": "gelu",
"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": %d}`, architecture, len(vocab)))
	shape := model.Config{Family: model.BERT, Hidden: 64, Intermediate: 128, Layers: 2, Vocab: len(vocab), Context: 512, TokenTypes: 2, Classifier: classifier}
	must(t, WriteWeights(filepath.Join(dir, "model.safetensors"), shape.Weights()))
	return dir
}
