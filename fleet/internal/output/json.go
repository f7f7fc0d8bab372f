package output

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/fhsnode/fhsnode/embedsat/space"
)

// maxRowBytes bounds a line: the longest key, escaped, and the longest vector.
const maxRowBytes = 8 << 20

// appendString appends a JSON string, and leaves <, > and & as they are.
func appendString(dst []byte, text string) []byte {
	buffer := bytes.NewBuffer(dst)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // A string always encodes.
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}

// jsonObject is one object from key to a list of numbers. A row is the list.
type jsonObject struct{}

// numberList measures a JSON list of numbers without converting them.
type numberList struct{ size, count int }

func (l *numberList) UnmarshalJSON(text []byte) error {
	if text[0] != '[' || len(text) > maxRowBytes || bytes.ContainsAny(text[1:], `[{"ntf`) {
		return errors.New("its value is not a list of numbers")
	}
	l.size, l.count = len(text), 0
	if bytes.ContainsAny(text, "0123456789") {
		l.count = 1 + bytes.Count(text, []byte(","))
	}
	return nil
}

func (jsonObject) scan(file *os.File, found func(string, span, int) error) error {
	reader, skipped, err := skipMark(file)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(reader)
	if token, _ := decoder.Token(); token != json.Delim('{') {
		return errors.New("it is not a JSON object from key to a list of numbers")
	}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return fmt.Errorf("at byte %d: %w", decoder.InputOffset(), err)
		}
		key, _ := token.(string)
		var list numberList
		if err := decoder.Decode(&list); err != nil {
			return fmt.Errorf("key %.80q: %w", key, err)
		}
		if err := found(key, span{skipped + decoder.InputOffset() - int64(list.size), int32(list.size)}, list.count); err != nil {
			return err
		}
	}
	if token, _ := decoder.Token(); token != json.Delim('}') {
		return fmt.Errorf("the object is cut off at byte %d", decoder.InputOffset())
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("more follows the object at byte %d", decoder.InputOffset())
	}
	return nil
}

func (jsonObject) decode(row []byte) (space.Vector, error) {
	var v []float32
	err := json.Unmarshal(row, &v)
	return v, err
}

func (jsonObject) encode(dst []byte, _ string, v space.Vector) []byte {
	separator := byte('[')
	for _, x := range v {
		dst = strconv.AppendFloat(append(dst, separator), float64(x), 'g', -1, 32)
		separator = ','
	}
	return append(dst, ']')
}

func (jsonObject) frame(int, int) (head, separator, tail string) { return "{", ",", "\n}\n" }

// jsonLines is {key, dim, embedB64} on each line. A row is the line, so fields that others added stay.
type jsonLines struct{}

type jsonLine struct {
	Key    *string      `json:"key"`
	Vector space.Vector `json:"embedB64"`
}

func (jsonLines) scan(file *os.File, found func(string, span, int) error) error {
	return scanLines(file, func(text []byte, at int64) error {
		var line jsonLine
		if len(bytes.TrimSpace(text)) == 0 {
			return nil
		} else if err := json.Unmarshal(text, &line); err != nil || line.Key == nil || line.Vector == nil {
			return cmp.Or(err, errors.New("it needs key and embedB64"))
		}
		return found(*line.Key, span{at, int32(len(text))}, len(line.Vector))
	})
}

func (jsonLines) decode(row []byte) (space.Vector, error) {
	var line jsonLine
	err := json.Unmarshal(row, &line)
	return line.Vector, err
}

func (jsonLines) encode(dst []byte, key string, v space.Vector) []byte {
	dst = appendString(append(dst, `{"key":`...), key)
	dst = strconv.AppendInt(append(dst, `,"dim":`...), int64(len(v)), 10)
	dst = base64.StdEncoding.AppendEncode(append(dst, `,"embedB64":"`...), v.AppendBytes(nil))
	return append(dst, `"}`...)
}

func (jsonLines) frame(int, int) (head, separator, tail string) { return "", "\n", "\n" }
