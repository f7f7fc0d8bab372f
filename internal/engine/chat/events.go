package chat

import (
	"bufio"
	"bytes"
	"io"
)

// maxEventBytes bounds one line or event. Engines that send a whole answer as one event need the room.
const maxEventBytes = 4 * maxAnswerBytes

// event is one server-sent event. Its data is valid until the next one is read.
type event struct {
	data    []byte
	isError bool
}

// eventReader reads server-sent events. A line of bare JSON counts as an event too: that is Ollama's
// stream, and how some engines report a failure after they have sent HTTP 200.
type eventReader struct {
	lines   *bufio.Scanner
	data    []byte
	started bool
	afterCR bool
	scanned int // How much of the unfinished line is known to hold no line end.
}

func newEventReader(stream io.Reader) *eventReader {
	r := &eventReader{lines: bufio.NewScanner(stream)}
	r.lines.Buffer(nil, maxEventBytes)
	r.lines.Split(r.splitLine)
	return r
}

// next returns io.EOF at the end of the stream and [bufio.ErrTooLong] for an oversized event.
func (r *eventReader) next() (event, error) {
	r.data = r.data[:0]
	isError := false
	for r.lines.Scan() {
		line := r.lines.Bytes()
		if !r.started {
			line, r.started = bytes.TrimPrefix(line, []byte("\ufeff")), true
		}
		if len(line) == 0 && (len(r.data) > 0 || isError) {
			break
		}
		if len(line) > 0 && line[0] == '{' && len(r.data) == 0 {
			return event{data: line}, nil
		}
		field, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch string(field) {
		case "event":
			isError = string(value) == "error"
		case "error": // Older builds of llama.cpp.
			return event{data: value, isError: true}, nil
		case "data":
			if len(bytes.TrimSpace(value)) == 0 {
				continue
			}
			if len(r.data)+len(value) > maxEventBytes {
				return event{}, bufio.ErrTooLong
			}
			if len(r.data) > 0 {
				r.data = append(r.data, '\n')
			}
			r.data = append(r.data, value...)
		}
	}
	if err := r.lines.Err(); err != nil && len(r.data) == 0 {
		return event{}, err
	}
	if len(r.data) == 0 && !isError {
		return event{}, io.EOF
	}
	return event{data: r.data, isError: isError}, nil
}

// splitLine ends a line at LF, CR or CRLF, without waiting for the byte after a CR.
func (r *eventReader) splitLine(data []byte, atEOF bool) (advance int, line []byte, err error) {
	start := 0
	if r.afterCR && len(data) > 0 && data[0] == '\n' {
		start = 1
	}
	from := max(start, r.scanned)
	length := bytes.IndexByte(data[from:], '\n')
	if length < 0 {
		length = len(data) - from
	}
	if cr := bytes.IndexByte(data[from:from+length], '\r'); cr >= 0 {
		length = cr
	}
	end := from + length
	switch {
	case end < len(data):
		r.afterCR, r.scanned = data[end] == '\r', 0
		return end + 1, data[start:end], nil
	case atEOF && end > 0:
		r.afterCR, r.scanned = false, 0
		return end, data[start:end], nil
	}
	r.scanned = end
	return 0, nil, nil
}
