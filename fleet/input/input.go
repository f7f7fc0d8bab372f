// Package input reads the keys to embed from a word list, a CSV or TSV table, or JSON Lines.
// A bad line costs only itself: it becomes a Record with an error.
package input

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"path/filepath"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// Format is a kind of input.
type Format string

// The formats. With none, a column means a table, a first line that is an object means JSON Lines,
// and anything else is a word list.
const (
	Words Format = "words"
	CSV   Format = "csv"
	TSV   Format = "tsv"
	JSONL Format = "jsonl"
)

// FormatOf returns the format that a file's extension names, or "".
func FormatOf(path string) Format {
	formats := map[string]Format{".csv": CSV, ".tsv": TSV, ".tab": TSV, ".jsonl": JSONL, ".ndjson": JSONL, ".json": JSONL}
	return formats[strings.ToLower(filepath.Ext(path))]
}

// Options say how to read an input.
type Options struct {
	Format Format
	// Column holds a table's text, and KeyColumn its keys if they are not the text.
	// Each is a name in the header, or a number from 1.
	Column, KeyColumn string
	// Header says that a table whose columns are given by number starts with a header.
	Header bool
	// Delimiter separates a table's cells. Zero finds it from the first rows.
	Delimiter rune
	Quoting   Quoting
}

// Record is one input with the line that it starts on. If its Err is set, the rest may be missing.
type Record struct {
	Line int
	wire.Item
}

// Read yields the records of r in order. An error means that the input as a whole cannot be read, and ends them.
func Read(r io.Reader, options Options) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		lines := newLines(r)
		parse, err := options.parser(lines)
		for err == nil {
			line, ok := lines.next()
			if !ok {
				break
			}
			record := Record{Line: line.number, Item: wire.Item{Err: line.err}}
			if line.err == nil {
				record.Item, ok = parse(line)
			}
			if _, ambiguous := errors.AsType[*AmbiguousQuoteError](record.Err); ambiguous {
				err = record.Err
			} else if ok && !yield(record, nil) {
				return
			}
		}
		if err := cmp.Or(lines.err, err); err != nil {
			yield(Record{}, err)
		}
	}
}

// parser turns a line into an item, or reports that it holds none.
type parser func(line) (wire.Item, bool)

func (o Options) parser(lines *lines) (parser, error) {
	head := lines.peek(headLines)
	var first line
	for _, line := range head {
		if strings.ContainsRune(line.text, 0) {
			return nil, fmt.Errorf("line %d holds zero bytes, so this is not text or is UTF-16 with no byte order mark: save it as UTF-8", line.number)
		}
		if first.text == "" {
			first, first.text = line, clean(line.text)
		}
	}
	tabular := o.Column != "" || o.KeyColumn != "" || o.Header || o.Delimiter != 0 || o.Quoting != ""
	switch {
	case o.Quoting != "" && o.Quoting != QuotedCells && o.Quoting != NoQuoting:
		return nil, fmt.Errorf("quoting %q is not csv or none", o.Quoting)
	case o.Format == CSV || o.Format == TSV || o.Format == "" && tabular:
		return newTable(lines, head, o)
	case tabular:
		return nil, fmt.Errorf("columns belong to a table, and this input is read as %s: set Options.Format to csv", o.Format)
	case o.Format == JSONL && (strings.HasPrefix(first.text, "[") || first.text == "{"):
		return nil, fmt.Errorf("line %d starts a JSON document, but JSON Lines has one object on each line: convert it, as with jq -c", first.number)
	case o.Format == JSONL || o.Format == "" && strings.HasPrefix(first.text, `{"`):
		return parseObject, nil
	case o.Format == Words || o.Format == "":
		return parseWord, nil
	}
	return nil, fmt.Errorf("format %q is not words, csv, tsv or jsonl", o.Format)
}

// clean trims what editors leave unseen: white space, the byte order mark of a joined file, and DOS's end mark.
func clean(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' || r == 0x1a })
}

// tidy gives typed text one spelling, whichever way its accents were saved. JSON Lines are taken exactly.
func tidy(text string) string { return norm.NFC.String(clean(text)) }

func parseWord(line line) (wire.Item, bool) {
	word := tidy(line.text)
	return wire.Item{Key: word, Text: word}, word != ""
}

func parseObject(line line) (wire.Item, bool) {
	text := clean(line.text)
	if text == "" {
		return wire.Item{}, false
	}
	var object struct {
		Key    json.RawMessage `json:"key"`
		Text   string          `json:"text"`
		Tokens []*float64      `json:"tokens"`
	}
	err := json.Unmarshal([]byte(text), &object)
	item := wire.Item{Text: object.Text}
	if json.Unmarshal(object.Key, &item.Key) != nil && json.Unmarshal(object.Key, new(float64)) == nil {
		item.Key = string(object.Key)
	}
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		item.Err = fmt.Errorf(`a JSON %s does not fit {"key": string, "text": string} or {"key": string, "tokens": [ids]}`, mistyped.Value)
	} else if err != nil {
		item.Err = fmt.Errorf("not valid JSON: %w", err)
	} else if item.Key == "" {
		item.Err = errors.New(`the object needs a "key": a string or a number`)
	}
	for _, id := range object.Tokens {
		if id == nil || *id < 0 || *id > math.MaxInt32 || *id != math.Trunc(*id) {
			item.Err = cmp.Or(item.Err, errors.New("each token id must be a whole number from 0"))
			break
		}
		item.Tokens = append(item.Tokens, int32(*id))
	}
	return item, true
}
