package input

import (
	"errors"
	"strings"

	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// maxCellLines bounds the search for the end of a quoted cell.
const maxCellLines = 10_000

var errQuote = errors.New(`a cell starts with a quote and does not end with one: quote the whole cell, and write each " in it as ""`)

// splitCells reads the row that starts at first, taking more lines for a quoted cell that spans them.
// Unlike encoding/csv it gives those lines back when the quote is never closed, so that one bad row costs no other.
func splitCells(first string, delimiter rune, more *lines) (cells []string, err error) {
	var taken []line
	separator, rest := string(delimiter), first
	for found := true; found; {
		quoted, isQuoted := strings.CutPrefix(strings.TrimLeft(rest, " \ufeff"), `"`)
		var cell string
		if isQuoted {
			if cell, rest, err = unquote(quoted, more, &taken); err == nil {
				rest, found = strings.CutPrefix(strings.TrimLeft(rest, " "), separator)
			}
			if err == nil && !found && clean(rest) != "" {
				err = errQuote
			}
		} else {
			cell, rest, found = strings.Cut(rest, separator)
		}
		if err != nil {
			more.unread(taken)
			return nil, err
		}
		cells = append(cells, tidy(cell))
	}
	for _, line := range taken {
		if line.err != nil {
			return nil, line.err
		}
	}
	return cells, nil
}

// unquote reads from after an opening quote to after its closing one.
func unquote(text string, more *lines, taken *[]line) (cell, rest string, err error) {
	var built strings.Builder
	for built.Len() <= wire.MaxTextBytes && len(*taken) < maxCellLines {
		before, after, closed := strings.Cut(text, `"`)
		built.WriteString(before)
		if closed {
			if text, closed = strings.CutPrefix(after, `"`); !closed {
				return built.String(), after, nil
			}
			built.WriteByte('"')
			continue
		}
		next, ok := more.next()
		if !ok {
			break
		}
		built.WriteByte('\n')
		*taken, text = append(*taken, next), next.text
	}
	return "", "", errQuote
}
