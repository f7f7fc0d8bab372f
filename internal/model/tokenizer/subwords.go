package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

const wordPieceModel, unigramModel = "WordPiece", "Unigram"

// Subwords is an encoder's tokenizer.json: WordPiece or Unigram.
type Subwords struct {
	Added   []AddedToken
	Scores  []float64 // of each token, for Unigram alone
	Unknown int32
	Prefix  string // what marks a WordPiece token as the continuation of a word
	// Charsmap is SentencePiece's table for normalising text, if the tokenizer has one.
	Charsmap []byte
	// Uncased reports BERT's usual normalisation, to lower case without accents.
	Uncased bool
	template

	vocabulary
	normalizer, preTokenizer *step
	longestWord              int // in characters, for WordPiece
}

// ReadSubwords reads the tokenizer.json in dir, which must be an encoder's.
func ReadSubwords(dir string) (*Subwords, error) { return read(dir, parseSubwords) }

// Tokens returns the text of each id.
func (d *Subwords) Tokens() []string {
	tokens := make([]string, len(d.ends))
	for id := range tokens {
		tokens[id] = string(d.token(int32(id)))
	}
	return tokens
}

func parseSubwords(data []byte) (*Subwords, error) {
	// encoding/json reads all but the vocabulary, for which it would need far more time and memory.
	vocab := gjson.GetBytes(data, "model.vocab")
	if !vocab.Exists() || !gjson.Valid(vocab.Raw) {
		return nil, damaged(errors.New("no whole vocabulary"))
	}
	var f struct {
		stages
		Model struct {
			UnknownToken string `json:"unk_token"`
			UnknownID    *int32 `json:"unk_id"`
			Prefix       string `json:"continuing_subword_prefix"`
			LongestWord  int    `json:"max_input_chars_per_word"`
			ByteFallback bool   `json:"byte_fallback"`
		} `json:"model"`
	}
	if err := json.Unmarshal(slices.Concat(data[:vocab.Index], []byte("0"), data[vocab.Index+len(vocab.Raw):]), &f); err != nil {
		return nil, damaged(err)
	}
	template, err := newTemplate(f.PostProcessor)
	if err != nil {
		return nil, err
	}
	d := &Subwords{
		Added: f.Added, Prefix: f.Model.Prefix, Unknown: -1, template: template,
		normalizer: f.Normalizer, preTokenizer: f.PreTokenizer, longestWord: f.Model.LongestWord,
	}
	for _, s := range f.Normalizer.flatten() {
		d.Uncased = d.Uncased || s.Lowercase && isSet(s.StripAccents, true)
		d.Charsmap = append(d.Charsmap, s.Charsmap...)
	}
	switch kind := modelType(data); {
	case f.Model.ByteFallback:
		return nil, unsupported("byte_fallback (SentencePiece)")
	case kind == wordPieceModel && d.longestWord < 1:
		err = errors.New("max_input_chars_per_word is missing")
	case kind == wordPieceModel:
		err = d.readWordPieces(vocab)
		d.index()
		d.Unknown = d.find([]byte(f.Model.UnknownToken))
	case kind == unigramModel && f.Model.UnknownID != nil:
		err = d.readScoredPieces(vocab)
		d.index()
		d.Unknown = *f.Model.UnknownID
	default:
		return nil, unsupported(fmt.Sprintf("an encoder's tokenizer model %q, or one with no unknown token,", kind))
	}
	if err == nil && (d.Unknown < 0 || int(d.Unknown) >= len(d.ends)) {
		err = errors.New("the unknown token is not in the vocabulary")
	}
	if err != nil {
		return nil, damaged(err)
	}
	return d, checkAdded(d.Added)
}

func (d *Subwords) readWordPieces(vocab gjson.Result) error {
	var tokens []string
	for token, value := range vocab.ForEach {
		id := value.Int()
		if value.Type != gjson.Number || id < 0 || id >= maxTokens {
			return fmt.Errorf("the token %q has id %s", token.Str, value.Raw)
		}
		tokens = append(tokens, make([]string, max(0, int(id)+1-len(tokens)))...)
		tokens[id] = token.Str
	}
	for _, token := range tokens {
		d.add(token)
	}
	return nil
}

func (d *Subwords) readScoredPieces(vocab gjson.Result) error {
	for _, entry := range vocab.ForEach {
		token, score := entry.Get("0"), entry.Get("1")
		if token.Type != gjson.String || score.Type != gjson.Number || len(d.Scores) == maxTokens {
			return fmt.Errorf("the vocabulary has the entry %.80s", entry.Raw)
		}
		d.add(token.Str)
		d.Scores = append(d.Scores, score.Num)
	}
	return nil
}

func (d *Subwords) compile() (*Tokenizer, error) {
	normalize, err := newNormalizer(d.normalizer)
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{normalize: normalize, template: d.template}
	const metaspace = "Metaspace(" + wordMark + ", prepend_always=true, split=true)"
	switch pre := d.preTokenizer.String(); {
	case d.Scores == nil && pre == "BertPreTokenizer":
		t.appendWords = wordPiece{d.vocabulary, d.Unknown, d.Prefix, d.longestWord}.appendWords
	case d.Scores != nil && (pre == metaspace || pre == "WhitespaceSplit, "+metaspace):
		t.appendWords = newUnigram(d, pre != metaspace).appendWords
	default:
		return nil, unsupported(fmt.Sprintf("the pre_tokenizer %q", pre))
	}
	t.addTokens(d.Added)
	return t, nil
}

func newNormalizer(normalizer *step) (func(string) string, error) {
	var steps []func(string) string
	for _, s := range normalizer.flatten() {
		switch s.String() {
		case "BertNormalizer":
			steps = append(steps, s.normalize)
		case "Precompiled":
			table, err := newCharsmap(s.Charsmap)
			if err != nil {
				return nil, damaged(err)
			}
			steps = append(steps, table.normalize)
		case "Strip(left=false, right=true)":
			steps = append(steps, func(text string) string { return strings.TrimRightFunc(text, unicode.IsSpace) })
		case `Replace(" {2,}", " ")`, `Replace(" {2,}", "` + wordMark + `")`:
			spaces := regexp.MustCompile(s.Pattern.Regex)
			steps = append(steps, func(text string) string { return spaces.ReplaceAllLiteralString(text, s.Content) })
		default:
			return nil, unsupported(fmt.Sprintf("the normalizer %q", &s))
		}
	}
	return func(text string) string {
		for _, step := range steps {
			text = step(text)
		}
		return text
	}, nil
}
