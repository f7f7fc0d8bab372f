package input

import (
	"encoding/csv"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
)

// describe gives key=input for each record, LINE! for a bad one, and the text of a fatal error.
func describe(text string, options Options) string {
	var parts []string
	for record, err := range Read(iotest.HalfReader(strings.NewReader(text)), options) {
		switch {
		case err != nil:
			parts = append(parts, err.Error())
		case record.Err != nil:
			parts = append(parts, fmt.Sprint(record.Line, "!"))
		case record.Tokens != nil:
			parts = append(parts, fmt.Sprint(record.Key, "=", record.Tokens))
		case record.Key != record.Text:
			parts = append(parts, record.Key+"="+record.Text)
		default:
			parts = append(parts, record.Key)
		}
	}
	return strings.Join(parts, "|")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(text string) string {
			encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
			return encoded
		}
	}
	replace := func(old, with string) func(string) string {
		return func(text string) string { return strings.ReplaceAll(text, old, with) }
	}
	for _, sample := range []struct {
		text    string
		options Options
	}{
		{"café\nice cream\n", Options{}},
		{"id,word\n1,café\n2,\"ice cream\"\n", Options{Format: CSV, Column: "word"}},
		{"Title;\n\nID; Word \n1,5;café\n;\n2;ice cream;\n", Options{Format: CSV, Column: "word"}},
		{"sep=;\nid;word\n1;café\n2;ice cream\n", Options{Format: CSV, Column: "2", Header: true}},
		{"Item,,Price\nid,word,net\n1,café,3.5\n2,ice cream,\n", Options{Format: CSV, Column: "2", Header: true}},
		{"id,,price\n1,café,n/a\n2,ice cream,4\n", Options{Format: CSV, Column: "2", Header: true}},
		{",word\nx,café\n2,ice cream\n", Options{Format: CSV, Column: "2", Header: true}},
		{"1,5\tcafé\n2,5\tice cream\n", Options{Format: TSV, Column: "2"}},
		{" cafe\u0301\nice cream\u00a0\n", Options{}},
		{"word\ncafe\u0301\nice cream\n", Options{Column: "word"}},
		{"café\nice cream\n", Options{Format: CSV}},
		{`{"key":"café","text":"café"}` + "\n" + `{"text":"ice cream","key":"ice cream","more":1}` + "\n", Options{}},
	} {
		for name, save := range map[string]func(string) string{
			"clean": strings.Clone, "CRLF": replace("\n", "\r\n"), "CR": replace("\n", "\r"), "blank lines": replace("\n", "\n\n \n"),
			"no last line end": strings.TrimSpace, "UTF-16LE": utf16(unicode.LittleEndian), "UTF-16BE": utf16(unicode.BigEndian),
			"BOM": func(text string) string { return "\ufeff" + text }, "DOS end": func(text string) string { return text + "\x1a" },
		} {
			if got := describe(save(sample.text), sample.options); got != "café|ice cream" {
				t.Errorf("%s of %q: %s", name, sample.text, got)
			}
		}
	}
}

func TestBadLinesAndBadFiles(t *testing.T) {
	word := Options{Format: CSV, Column: "word"}
	for _, c := range []struct {
		text    string
		options Options
		want    string
	}{
		{"a\ncaf\xe9\nb\n", Options{}, "a|2!|b"},
		{"a\n" + strings.Repeat("x", 3*maxLineBytes) + "\nb", Options{}, "a|2!|b"},
		{"id,word\n1,\"open\n2,b\n3,\"c\"\n", word, "2!|b|c"},
		{"id,word\n1,a,b\n2,\n3\n4,5\" nail\n5,\"two\r\nlines \"\"x\"\"\"\n", word, "2!|3!|4!|5\" nail|two\nlines \"x\""},
		{"id,word\n7,a\n", Options{Column: "word", KeyColumn: "id"}, "7=a"},
		{`{"key":7,"tokens":[1,2.0]}` + "\n{\n" + `{"text":"x"}` + "\n" + `{"key":"a","tokens":[1.5]}` + "\n" + `{"key":"b","tokens":[null]}`, Options{}, "7=[1 2]|2!|3!|4!|5!"},
		{"a\x00\n\x00", Options{}, "line 1 holds zero bytes"},
		{"id,word\n1,a\n", Options{Format: CSV}, "the table has 2 columns"},
		{"id,text\n1,a\n", word, `no column is named "word"`},
		{"word,word\n1,a\n", word, "line 1 has two columns"},
		{"a;1,5\nb;2,5\n", Options{Format: CSV, Column: "1"}, "the first lines split as well"},
		{"a,b\n", Options{Format: CSV, Column: "3"}, "there is no column 3"},
		{`[{"key":"a"}]`, Options{Format: JSONL}, "line 1 starts a JSON document"},
	} {
		if got := describe(c.text, c.options); got != c.want && (strings.Contains(c.want, "|") || !strings.HasPrefix(got, c.want)) {
			t.Errorf("%.60q: got %.200q, want %q", c.text, got, c.want)
		}
	}
}

func TestQuoteMarksLoseNoRow(t *testing.T) {
	tsv, csv := Options{Format: TSV, Column: "text"}, Options{Format: CSV, Column: "text"}
	const rows = `"Come here, she said.|Go|The board measures 12"`
	const oneColumn = "text\n\"Come here, she said.\nGo\nThe board measures 12\"\n"
	for _, c := range []struct {
		text    string
		options Options
		want    string
	}{
		{"id\ttext\n2\t\"Come here, she said.\n3\tGo\n\n4\tThe board measures 12\"\n", tsv, rows},
		{"text\tid\n\"Come here, she said.\t2\nGo\t3\nThe board measures 12\"\t4\n", tsv, rows},
		{"\"a\t1\nb\t2\nc\t3\"\n", Options{Format: TSV, Column: "2"}, `1|2|3"`},
		{"id\ttext\n1\t\"Stop\"\n2\t\"Come here,\" she said.\n3\t\"open\n", tsv, `"Stop"|"Come here," she said.|"open`},
		{"text\tsize\n\"Big\t12\"\nb\t1\n", tsv, `"Big|b`},
		{"id\ttext\n1\t\"Stop\"\n2\t\"two\nlines\"\n3\t\"a\tb\"\n4\t\"\"\"Go,\"\" I said\"\n", tsv, "Stop|two\nlines|a\tb|\"Go,\" I said"},
		{"id\ttext\tn\n1\t\"two\nlines\"\t5\n", tsv, "two\nlines"},
		{oneColumn + "\"Go,\" I said\n", tsv, rows + `|"Go," I said`},
		{"text\n\"two\nlines\"\n\"12\"\"\"\n", tsv, "two\nlines|12\""},
		{oneColumn, tsv, "the quote mark on line 2 may open a cell that ends on line 4, or these may be separate rows"},
		{oneColumn, Options{Format: TSV, Column: "text", Quoting: NoQuoting}, rows},
		{oneColumn, Options{Format: TSV, Column: "text", Quoting: QuotedCells}, "Come here, she said.\nGo\nThe board measures 12"},
		{"id,text\n2,\"Come here\n3,Go\n4,12\"\n", csv, "the quote mark on line 2 may open a cell that ends on line 4, or these may be separate rows"},
		{"\"My list\nid\ttext\n1\tGo\n2\tA board of 12\"\n3\tStop\n", tsv, `Go|A board of 12"|Stop`},
		{"id,text,\"net\nprice\"\n1,Go,5\n", csv, "Go"},
		{"id,text\n1,\"Dear Ann\nwell, hello\"\n", csv, "Dear Ann\nwell, hello"},
	} {
		if got := describe(c.text, c.options); got != c.want {
			t.Errorf("%q: got %q, want %q", c.text, got, c.want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add("id,word\n1,\"a\"\"\nb\"\n", "word")
	f.Add(`{"key":1,"tokens":[1]}`, "")
	f.Add("\xff\xfea\x00\r\x00", "1")
	f.Fuzz(func(t *testing.T, text, column string) {
		last := 0
		for record, err := range Read(strings.NewReader(text), Options{Column: column}) {
			if err == nil && (record.Line <= last || record.Err == nil && record.Key == "") {
				t.Fatalf("after line %d: %+v", last, record)
			}
			last = record.Line
		}
	})
}

func FuzzCellsAgreeWithEncodingCSV(f *testing.F) {
	f.Add("a", `"b", c`, "d\ne")
	f.Fuzz(func(t *testing.T, a, b, c string) {
		want := []string{"x", a, b, c}
		for i := range want {
			want[i] = tidy(strings.ReplaceAll(strings.ToValidUTF8(want[i], ""), "\r", ""))
		}
		var text strings.Builder
		_ = csv.NewWriter(&text).WriteAll([][]string{want})
		lines := newLines(strings.NewReader(text.String()))
		first, _ := lines.next()
		if got, _, err := splitQuoted(first.text, ',', lines); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	})
}
