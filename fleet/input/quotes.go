package input

import (
	"fmt"
	"slices"
	"strings"
)

// Quoting says what a quote mark at the start of a table's cell means.
type Quoting string

// The quotings. With none given, a CSV file quotes its cells, and a TSV file is judged by its rows.
const (
	// QuotedCells is how spreadsheets write: a cell in quotes may hold delimiters, line breaks and doubled quotes.
	QuotedCells Quoting = "csv"
	// NoQuoting makes every quote mark a part of the text.
	NoQuoting Quoting = "none"
)

// evidenceLines is how far ahead a table is searched for signs of its quoting.
const evidenceLines = 1000

// AmbiguousQuoteError means that a quote mark may open a cell of several lines, or be part of the text.
type AmbiguousQuoteError struct{ FirstLine, LastLine int }

func (e *AmbiguousQuoteError) Error() string {
	return fmt.Sprintf("the quote mark on line %d may open a cell that ends on line %d, or these may be separate rows", e.FirstLine, e.LastLine)
}

// quoteEvidence is what the lines so far show of a table's quoting.
type quoteEvidence struct {
	// doubled is a quote written twice, as spreadsheets do. bare is a single one inside a cell, which they never write.
	doubled, bare bool
	lookedAhead   bool
}

func (e *quoteEvidence) observe(cells []string) {
	for _, cell := range cells {
		e.doubled = e.doubled || strings.Contains(cell, `""`)
		inner := strings.Trim(cell, `"`)
		e.bare = e.bare || strings.Contains(strings.ReplaceAll(inner, `""`, ""), `"`)
	}
}

// splitPlain splits a line at every delimiter, whatever quotes it holds.
func splitPlain(text string, delimiter rune) []string {
	cells := strings.Split(text, string(delimiter))
	for i, cell := range cells {
		cells[i] = tidy(cell)
	}
	return cells
}

// split reads the row that starts at first. Its error costs only that row, unless it is an *AmbiguousQuoteError.
func (t *table) split(first line) ([]string, error) {
	plain := splitPlain(first.text, t.delimiter)
	if t.quoting == NoQuoting || !strings.Contains(first.text, `"`) {
		return plain, nil
	}
	quoted, taken, err := splitQuoted(first.text, t.delimiter, t.lines)
	if t.quoting == QuotedCells {
		return quoted, err
	}
	var isPlain, ambiguous bool
	if t.delimiter == '\t' {
		t.gatherEvidence(plain, taken)
		isPlain, ambiguous = t.judgeTabs(plain, quoted, taken)
	} else {
		ambiguous = len(taken) > 0 && t.areNumberedRows(plain, taken)
	}
	switch {
	case ambiguous:
		return nil, &AmbiguousQuoteError{first.number, taken[len(taken)-1].number}
	case isPlain:
		t.lines.unread(taken)
		return plain, nil
	}
	return quoted, err
}

func (t *table) gatherEvidence(plain []string, taken []line) {
	t.evidence.observe(plain)
	if !t.evidence.lookedAhead {
		t.evidence.lookedAhead, taken = true, slices.Concat(taken, t.lines.peek(evidenceLines))
	}
	for _, next := range taken {
		t.evidence.observe(splitPlain(next.text, t.delimiter))
	}
}

// judgeTabs chooses between the two readings of a TSV row. Most programs write TSV without quoting, and
// spreadsheets with it. quoted is nil if the row cannot be read that way, and taken are its further lines.
func (t *table) judgeTabs(plain, quoted []string, taken []line) (isPlain, ambiguous bool) {
	neverQuotes := t.evidence.bare && !t.evidence.doubled
	switch {
	case quoted == nil:
		return true, false
	case len(taken) == 0 && len(plain) != len(quoted):
		return len(plain) == t.width, false
	case len(taken) == 0:
		return neverQuotes, false
	case t.width == 1:
		return neverQuotes, t.evidence.bare == t.evidence.doubled
	}
	// A cell of several lines hardly ever holds just the tabs that make each of them a whole row.
	rows := t.plainRows(taken)
	whole := len(slices.DeleteFunc(slices.Clone(rows), func(cells []string) bool { return len(cells) != t.width }))
	holdsTab := slices.ContainsFunc(quoted, func(cell string) bool { return strings.Contains(cell, "\t") })
	if len(plain) == t.width && whole == len(rows) {
		return true, false
	}
	return holdsTab && neverQuotes, holdsTab && whole > 0 && !neverQuotes
}

// areNumberedRows reports whether the further lines of a quoted CSV cell all look like rows that a stray
// quote has swallowed: they have the table's width, and a number in a column where the first line has one.
func (t *table) areNumberedRows(first []string, taken []line) bool {
	column := slices.IndexFunc(first, isNumber)
	return column >= 0 && column < t.width && t.width > 1 && !slices.ContainsFunc(t.plainRows(taken), func(cells []string) bool {
		return len(cells) < t.width || !isNumber(cells[column])
	})
}

func (t *table) plainRows(lines []line) (rows [][]string) {
	for _, next := range lines {
		if cells := splitPlain(next.text, t.delimiter); filled(cells) > 0 {
			rows = append(rows, cells)
		}
	}
	return rows
}

func isNumber(cell string) bool { return cell != "" && strings.Trim(cell, "0123456789.,+-") == "" }
