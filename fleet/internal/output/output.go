// Package output reads and replaces a file of vectors (.json, .jsonl, or .npy with a keys file)
// together with the records of its space and of its inputs.
// A file is only ever replaced by a whole new one.
package output

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/fhsnode/fhsnode/embedsat/space"
)

// format is the layout of one kind of file. A row is the bytes that belong to one key's vector.
type format interface {
	// scan passes each row's key, place and dimension to found.
	scan(file *os.File, found func(key string, row span, dim int) error) error
	decode(row []byte) (space.Vector, error)
	encode(dst []byte, key string, v space.Vector) []byte
	// frame returns the text before the first row, between two rows, and after the last.
	frame(rows, dim int) (head, separator, tail string)
}

type span struct {
	at   int64
	size int32
}

// File is an output as it was when it was opened. It need not exist.
type File struct {
	path    string
	format  format
	file    *os.File
	keys    []string
	spans   []span
	index   map[string]int32
	dim     int
	space   *space.Space
	source  string
	origins []origin // by row
}

// Locate checks an output's name, and returns the file that it stands for and the folder for its unfinished work.
func Locate(name string) (path, workDir string, err error) {
	path = name
	if target, err := filepath.EvalSymlinks(name); err == nil && filepath.Ext(target) == filepath.Ext(name) {
		path = target
	}
	if _, err := formatOf(path); err != nil {
		return "", "", err
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return "", "", fmt.Errorf("the output's folder cannot be used: %w", err)
	}
	return path, workDirOf(path), nil
}

func workDirOf(path string) string { return path + ".partial" }

func keysPath(path string) string { return strings.TrimSuffix(path, filepath.Ext(path)) + ".keys.txt" }

func formatOf(path string) (format, error) {
	switch strings.ToLower(filepath.Ext(path)) {
	case ".json":
		return jsonObject{}, nil
	case ".jsonl":
		return jsonLines{}, nil
	case ".npy":
		return npy{keysPath(path)}, nil
	}
	return nil, fmt.Errorf("%s must end in .json, .jsonl or .npy, which chooses its format", path)
}

// Open reads the keys and the recorded space of the file at path.
func Open(path string) (*File, error) {
	format, err := formatOf(path)
	if err != nil {
		return nil, err
	}
	f := &File{path: path, format: format, index: map[string]int32{}}
	f.file, err = os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	} else if err != nil {
		return nil, err
	}
	info, err := f.file.Stat()
	if err == nil && info.Size() > 0 {
		err = format.scan(f.file, f.add)
	}
	if err != nil {
		err = fmt.Errorf("%s cannot be read as vectors, and is left as it is: %w", path, err)
	} else if len(f.keys) > 0 {
		err = cmp.Or(f.readOrigins(), f.readRecord())
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *File) add(key string, row span, dim int) error {
	if f.dim == 0 {
		f.dim = dim
	}
	if dim != f.dim || dim < 1 || dim > space.MaxDim {
		return fmt.Errorf("key %.80q has %d values, and the first key has %d", key, dim, f.dim)
	}
	if at, repeated := f.index[key]; repeated {
		f.spans[at] = row
		return nil
	}
	f.index[key] = int32(len(f.keys))
	f.keys, f.spans = append(f.keys, key), append(f.spans, row)
	return nil
}

// Close releases the file, if there is one.
func (f *File) Close() { _ = f.file.Close() }

// Keys returns the keys in the file's order. A key's index is its row.
func (f *File) Keys() []string { return f.keys }

// Row returns a key's row.
func (f *File) Row(key string) (int, bool) {
	row, found := f.index[key]
	return int(row), found
}

// Vector reads a row.
func (f *File) Vector(row int) (space.Vector, error) {
	raw, err := f.appendRow(nil, row)
	if err != nil {
		return nil, err
	}
	v, err := f.format.decode(raw)
	if err != nil {
		return nil, fmt.Errorf("%s, key %.80q: %w", f.path, f.keys[row], err)
	}
	return v, nil
}

func (f *File) appendRow(dst []byte, row int) ([]byte, error) {
	start, s := len(dst), f.spans[row]
	dst = append(dst, make([]byte, s.size)...)
	_, err := f.file.ReadAt(dst[start:], s.at)
	return dst, err
}

// CheckKey refuses a key that the format cannot hold.
func (f *File) CheckKey(key string) error {
	if _, isNpy := f.format.(npy); isNpy && strings.ContainsAny(key, "\r\n") {
		return errors.New("the keys file of a .npy cannot hold a key with a line break: write .jsonl, or use other keys")
	}
	return nil
}

// skipMark passes over a UTF-8 byte order mark, and returns the length of what it skipped.
func skipMark(r io.Reader) (*bufio.Reader, int64, error) {
	const mark = "\ufeff"
	reader := bufio.NewReaderSize(r, 256<<10)
	start, _ := reader.Peek(len(mark))
	switch text := string(start); {
	case text == mark:
		n, err := reader.Discard(len(mark))
		return reader, int64(n), err
	case strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff"):
		return nil, 0, errors.New("it is UTF-16: save it as UTF-8")
	}
	return reader, 0, nil
}

// scanLines passes each line of a file to visit, with its place.
func scanLines(file io.Reader, visit func(text []byte, at int64) error) error {
	reader, next, err := skipMark(file)
	if err != nil {
		return err
	}
	var at int64
	scanner := bufio.NewScanner(reader)
	scanner.Buffer(make([]byte, 256<<10), maxRowBytes)
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		advance, token, err := bufio.ScanLines(data, atEOF)
		at, next = next, next+int64(advance)
		return advance, token, err
	})
	for number := 1; scanner.Scan(); number++ {
		if err := visit(scanner.Bytes(), at); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	return scanner.Err()
}
