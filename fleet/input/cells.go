package input

import (
	"errors"
	"strings"

	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// maxCellLines bounds the search for the end of a quoted cell.
const maxCellLines = 10_000

var errQuote = errors.New(`a cell starts with a quote and does not end with one: quote the whole cell, and write each " in it as ""`)

// splitQuoted reads the row that starts at first, and returns the further lines that a quoted cell has taken.
// Unlike encoding/csv it gives those lines back when the row is bad, so that one bad row costs no other.
func splitQuoted(first string, delimiter rune, more *lines) (cells []string, taken []line, err error) {
	separator, rest := string(delimiter), first
	for found := true; found; {
		quoted, isQuoted := strings.CutPrefix(strings.TrimLeft(rest, " \ufeff"), `"`)
		var cell string
		if isQuoted {
			cell, rest, err = unquote(quoted, more, &taken)
			if err == nil {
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
			return nil, nil, err
		}
		cells = append(cells, tidy(cell))
	}
	for _, line := range taken {
		if line.err != nil {
			more.unread(taken)
			return nil, nil, line.err
		}
	}
	return cells, taken, nil
}

// unquote reads from after an opening quote to after its closing one.
func unquote(text string, more *lines, taken *[]line) (cell, rest string, err error) {
	var built strings.Builder
	for built.Len() <= wire.MaxTextBytes && len(*taken) < maxCellLines {
		before, after, closed := strings.Cut(text, `"`)
		built.WriteString(before)
		if closed {
			if !strings.HasPrefix(after, `"`) {
				return built.String(), after, nil
			}
			text = after[1:]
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
