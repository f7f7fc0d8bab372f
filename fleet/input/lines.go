package input

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxLineBytes = 4 << 20
	// headLines is how far ahead a format, a delimiter and a header are looked for.
	headLines = 50
)

var (
	errEncoding = errors.New("the line is not UTF-8: save the file as UTF-8")
	errLongLine = fmt.Errorf("the line is longer than %d MiB", maxLineBytes>>20)
)

type line struct {
	number int
	text   string
	err    error
}

// lines reads lines that end in LF, CRLF or CR, and can take some back.
type lines struct {
	scanner *bufio.Scanner
	ahead   []line
	count   int
	tooLong bool
	err     error
}

func newLines(r io.Reader) *lines {
	l := &lines{scanner: bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))}
	l.scanner.Buffer(make([]byte, 64<<10), 2*maxLineBytes)
	l.scanner.Split(l.splitter())
	return l
}

// splitter remembers how far it has searched, so that a long line which comes in small reads takes linear time.
func (l *lines) splitter() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (int, []byte, error) {
		end := len(data)
		if i := bytes.IndexAny(data[searched:], "\r\n"); i >= 0 {
			end = searched + i
		}
		l.tooLong, searched = l.tooLong || end > maxLineBytes, 0
		switch rest := data[end:]; {
		case bytes.HasPrefix(rest, []byte("\r\n")):
			return end + 2, data[:end], nil
		case len(rest) > 1 || len(rest) == 1 && (atEOF || rest[0] == '\n'):
			return end + 1, data[:end], nil
		case atEOF && end > 0:
			return end, data, nil
		case end > maxLineBytes:
			return end - 1, nil, nil
		}
		searched = end
		return 0, nil, nil
	}
}

func (l *lines) next() (line, bool) {
	if len(l.ahead) > 0 {
		first := l.ahead[0]
		l.ahead = l.ahead[1:]
		return first, true
	}
	if !l.scanner.Scan() {
		l.err = l.scanner.Err()
		return line{}, false
	}
	l.count++
	next := line{number: l.count, text: l.scanner.Text()}
	if l.tooLong {
		next.text, next.err, l.tooLong = "", errLongLine, false
	} else if !utf8.ValidString(next.text) {
		next.err = errEncoding
	}
	return next, true
}

func (l *lines) unread(taken []line) { l.ahead = slices.Concat(taken, l.ahead) }

func (l *lines) peek(count int) (head []line) {
	for len(head) < count {
		next, ok := l.next()
		if !ok {
			break
		}
		head = append(head, next)
	}
	l.unread(head)
	return head
}
