package input

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// table is how a table is laid out under one delimiter.
type table struct {
	lines     *lines
	delimiter rune
	quoting   Quoting
	evidence  quoteEvidence
	header    []string
	// Data starts after line skip.
	skip      int
	width     int
	text, key int
	// support is how many of the first rows have that width, if it is more than one.
	support int
}

type row struct {
	line, lastLine int
	cells          []string
}

func newTable(lines *lines, head []line, o Options) (parser, error) {
	delimiters, skip := []rune{',', ';', '\t', '|'}, 0
	if o.Format == TSV {
		delimiters = []rune{'\t', ',', ';'}
	}
	if len(head) == 0 {
		return parseWord, nil
	}
	// Excel reads and writes a first line such as "sep=;".
	if named, ok := strings.CutPrefix(strings.Trim(head[0].text, `"`), "sep="); ok && utf8.RuneCountInString(named) == 1 {
		delimiters, skip, head = []rune(named), 1, head[1:]
	}
	if o.Delimiter != 0 {
		delimiters = []rune{o.Delimiter}
	}
	var best, rival *table
	var firstErr error
	for _, delimiter := range delimiters {
		t := &table{lines: lines, delimiter: delimiter, quoting: o.Quoting, skip: skip}
		if err := t.layOut(t.headRows(head), o); err != nil {
			firstErr = cmp.Or(firstErr, err)
		} else if best == nil || t.support > best.support {
			best, rival = t, nil
		} else if t.support == best.support && t.support > 0 {
			rival = t
		}
		if o.Format == TSV && best == t && (t.support > 0 || delimiter == '\t' && o.Column == "") {
			break
		}
	}
	switch {
	case best == nil:
		return nil, firstErr
	case rival != nil:
		return nil, fmt.Errorf("the first lines split as well at %q as at %q: choose with Options.Delimiter", best.delimiter, rival.delimiter)
	case o.Column == "" && best.width > 1:
		first := best.headRows(head)[0]
		return nil, fmt.Errorf("the table has %d columns (line %d: %.200q): choose one by name or number with Options.Column", best.width, first.line, first.cells)
	}
	return best.parse, nil
}

// headRows splits the first lines, leaving out rows that are empty or cannot be split.
func (t *table) headRows(head []line) (rows []row) {
	ahead := newLines(strings.NewReader(""))
	ahead.unread(head)
	for next, ok := ahead.next(); ok; next, ok = ahead.next() {
		cells, taken, err := splitQuoted(next.text, t.delimiter, ahead)
		swallowsRows := len(taken) > 0 && slices.ContainsFunc(cells, func(cell string) bool { return strings.Contains(cell, "\t") })
		if t.quoting == NoQuoting || t.quoting == "" && t.delimiter == '\t' && (err != nil || swallowsRows) {
			ahead.unread(taken)
			cells, taken = splitPlain(next.text, t.delimiter), nil
		}
		if filled(cells) > 0 {
			rows = append(rows, row{next.number, next.number + len(taken), cells})
		}
	}
	return rows
}

// filled is the number of cells up to the last that is not empty.
func filled(cells []string) int {
	n := len(cells)
	for n > 0 && cells[n-1] == "" {
		n--
	}
	return n
}

func (t *table) layOut(rows []row, o Options) error {
	if len(rows) == 0 {
		t.width = 1
		return nil
	}
	textColumn := cmp.Or(o.Column, "1")
	columns := []string{textColumn, cmp.Or(o.KeyColumn, textColumn)}
	counts := map[int]int{}
	for _, r := range rows {
		counts[len(r.cells)]++
		if counts[len(r.cells)] >= counts[t.width] {
			t.width = len(r.cells)
		}
	}
	isName := func(column string) bool { _, err := strconv.Atoi(column); return err != nil }
	if named := slices.IndexFunc(columns, isName); named >= 0 || o.Header {
		// A title may stand above the header, padded to the table's width or not.
		at := slices.IndexFunc(rows, func(r row) bool {
			if named >= 0 {
				return findName(r.cells, columns[named]) >= 0
			}
			return filled(r.cells) >= min(t.width, 2)
		})
		if at < 0 && named >= 0 {
			return fmt.Errorf("no column is named %q; line %d holds %.200q", columns[named], rows[0].line, rows[0].cells)
		}
		at = max(at, 0)
		if named < 0 && namesGroups(rows[at:]) {
			at++
		}
		t.header, t.width, t.skip = rows[at].cells, len(rows[at].cells), rows[at].lastLine
	}
	if t.width > 1 {
		t.support = counts[t.width]
	}
	var textErr, keyErr error
	t.text, textErr = t.find(columns[0])
	t.key, keyErr = t.find(columns[1])
	return cmp.Or(textErr, keyErr)
}

// namesGroups reports whether the first row names groups of columns, and the second the columns: the first has
// a gap that the second fills, as a merged cell leaves, and the second has words above every column of numbers.
func namesGroups(rows []row) bool {
	if len(rows) < 3 || len(rows[0].cells) != len(rows[1].cells) {
		return false
	}
	var begun, gap, numbers bool
	for i, group := range rows[0].cells {
		name := rows[1].cells[i]
		begun, gap = begun || group != "", gap || begun && group == "" && name != ""
		if holdsNumbers(rows[2:], i) {
			if !strings.ContainsFunc(name, unicode.IsLetter) {
				return false
			}
			numbers = true
		}
	}
	return gap && numbers
}

func holdsNumbers(rows []row, column int) (found bool) {
	for _, r := range rows {
		if column < len(r.cells) && r.cells[column] != "" {
			if !isNumber(r.cells[column]) {
				return false
			}
			found = true
		}
	}
	return found
}

// findName prefers a cell that is spelt exactly as the name to one in another case.
func findName(cells []string, name string) int {
	name = tidy(name)
	if exact := slices.Index(cells, name); exact >= 0 {
		return exact
	}
	return slices.IndexFunc(cells, func(cell string) bool { return strings.EqualFold(cell, name) })
}

func (t *table) find(column string) (int, error) {
	if number, err := strconv.Atoi(column); err == nil {
		if number < 1 || number > t.width {
			return 0, fmt.Errorf("there is no column %d: they are numbered from 1 to %d", number, t.width)
		}
		return number - 1, nil
	}
	at := findName(t.header, column)
	switch {
	case at < 0:
		return 0, fmt.Errorf("no column is named %q; line %d holds %.200q", column, t.skip, t.header)
	case slices.Contains(t.header[at+1:], t.header[at]):
		return 0, fmt.Errorf("line %d has two columns named %q: choose by number, with Options.Header", t.skip, column)
	}
	return at, nil
}

func (t *table) parse(first line) (wire.Item, bool) {
	if first.number <= t.skip {
		// These lines are not split, or a stray quote in a title could swallow rows.
		t.evidence.observe(splitPlain(first.text, t.delimiter))
		return wire.Item{}, false
	}
	cells, err := t.split(first)
	used := filled(cells)
	switch {
	case err != nil:
		return wire.Item{Err: err}, true
	case used == 0 || t.width > 1 && slices.Equal(cells, t.header):
		return wire.Item{}, false
	case used > t.width:
		return wire.Item{Err: fmt.Errorf("the row has %d cells and the table %d: quote any cell that holds %q", used, t.width, t.delimiter)}, true
	case used <= max(t.text, t.key) || cells[t.text] == "" || cells[t.key] == "":
		return wire.Item{Err: errors.New("the row has nothing in the chosen column")}, true
	}
	return wire.Item{Key: cells[t.key], Text: cells[t.text]}, true
}
