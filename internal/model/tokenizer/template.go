package tokenizer

import (
	"encoding/json"
	"fmt"
	"slices"
)

// template holds the special tokens that an encoder expects around its inputs. A decoder's is empty.
type template struct {
	prefix, suffix []int32
	// A pair is pairPrefix, the first text, pairMiddle, the second text and pairSuffix.
	pairPrefix, pairMiddle, pairSuffix []int32
	// typedPair says that the second text and pairSuffix have the token type 1.
	typedPair bool
}

// Pair is two texts as one input of a cross-encoder, with their special tokens.
type Pair struct {
	Tokens []int32
	// Second is where the tokens of type 1 start, or zero if all have type 0.
	Second int
}

// Specials returns the tokens that an encoder expects before and after a text. Do not change them.
func (t *template) Specials() (prefix, suffix []int32) { return t.prefix, t.suffix }

// Wrap returns a text's tokens with the special ones around them.
func (t *template) Wrap(tokens []int32) []int32 { return slices.Concat(t.prefix, tokens, t.suffix) }

// Pair joins two texts' tokens. If the result would be longer than window, it cuts the end
// off the longer text first, as the tokenizers library does.
func (t *template) Pair(first, second []int32, window int) Pair {
	room := max(0, window-len(t.pairPrefix)-len(t.pairMiddle)-len(t.pairSuffix))
	shorter, longer := &first, &second
	if len(first) > len(second) {
		shorter, longer = longer, shorter
	}
	if len(first)+len(second) > room {
		*shorter = (*shorter)[:min(len(*shorter), room/2)]
		*longer = (*longer)[:room-len(*shorter)]
	}
	pair := Pair{Tokens: slices.Concat(t.pairPrefix, first, t.pairMiddle, second, t.pairSuffix)}
	if t.typedPair {
		pair.Second = len(pair.Tokens) - len(second) - len(t.pairSuffix)
	}
	return pair
}

// templateFile is the settings of the post-processors that add special tokens.
type templateFile struct {
	Single   []templateItem `json:"single"`
	Pair     []templateItem `json:"pair"`
	Specials map[string]struct {
		IDs []int32 `json:"ids"`
	} `json:"special_tokens"`
	// The older post-processors give a token as its text and its id.
	CLS [2]json.RawMessage `json:"cls"`
	SEP [2]json.RawMessage `json:"sep"`
}

// templateItem is a special token or a text.
type templateItem struct {
	SpecialToken, Sequence *struct {
		ID   string `json:"id"`
		Type int    `json:"type_id"`
	}
}

func newTemplate(s *step) (template, error) {
	switch {
	case s == nil:
		return template{}, nil
	case s.Type == "BertProcessing" || s.Type == "RobertaProcessing":
		cls, sep := make([]int32, 1), make([]int32, 1)
		if json.Unmarshal(s.CLS[1], &cls[0]) != nil || json.Unmarshal(s.SEP[1], &sep[0]) != nil {
			return template{}, damaged(fmt.Errorf("%s lacks the id of cls or sep", s.Type))
		}
		if s.Type == "BertProcessing" {
			return template{cls, sep, cls, sep, sep, true}, nil
		}
		return template{cls, sep, cls, slices.Concat(sep, sep), sep, false}, nil
	case s.Type == "TemplateProcessing":
		single, singleForm := s.expand(s.Single)
		pair, pairForm := s.expand(s.Pair)
		if singleForm == "0A00" && (pairForm == "0A00B00" || pairForm == "0A00B11") {
			return template{single[0], single[1], pair[0], pair[1], pair[2], pairForm == "0A00B11"}, nil
		}
	}
	return template{}, unsupported(fmt.Sprintf("this form of the post_processor %q", s.Type))
}

// expand returns the runs of special tokens before, between and after a template's texts. Its
// form spells the template: each text's name and token type, and between them each run's token type.
func (f *templateFile) expand(items []templateItem) (runs [][]int32, form string) {
	var run []int32
	runType, textType := -1, 0
	endRun := func() {
		if runType < 0 {
			runType = textType
		}
		runs, form = append(runs, run), form+fmt.Sprint(runType)
		run, runType = nil, -1
	}
	for _, item := range items {
		switch token := item.SpecialToken; {
		case item.Sequence != nil:
			endRun()
			textType = item.Sequence.Type
			form += item.Sequence.ID + fmt.Sprint(textType)
		case token == nil || len(f.Specials[token.ID].IDs) == 0 || runType >= 0 && runType != token.Type:
			return nil, ""
		default:
			run, runType = append(run, f.Specials[token.ID].IDs...), token.Type
		}
	}
	endRun()
	return runs, form
}
