package output

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/fleet/internal/spacefile"
	"github.com/fhsnode/fhsnode/internal/atomicfile"
)

// Content is what a new file holds.
type Content struct {
	Space space.Space
	// Source is the path or hub repo of the model, if it is known.
	Source string
	Rows   int
	Row    func(index int) (Row, error)
}

// Row is a key of a new file. A nil Vector keeps the key's row of the old file, byte for byte.
type Row struct {
	Key    string
	Vector space.Vector
	// Input is what the vector was made from. For a row that is kept, a recorded input comes first.
	Input Digest
}

// The new files wait in the work folder under these names. The vectors are staged first and moved
// first, so any other file that is staged without them belongs to the output that is in place.
const (
	stagedVectors = "vectors"
	stagedKeys    = "keys"
	stagedRecord  = "space"
	stagedOrigins = "origins"
)

// Recover finishes or undoes a Replace that a kill interrupted, and refuses to go on if the next would
// overwrite a file that is not ours. Call it before Open, with the work folder locked.
func Recover(path string) error {
	if exists(staged(path, stagedVectors)) {
		if err := unstage(path); err != nil {
			return err
		}
	}
	if err := moveCompanions(path); err != nil {
		return err
	}
	if strings.EqualFold(filepath.Ext(path), ".npy") && exists(keysPath(path)) && !exists(path) && !exists(recordPath(path)) {
		return fmt.Errorf("%s would be overwritten with the output's keys: move it, or name the output otherwise", keysPath(path))
	}
	return nil
}

func moveCompanions(path string) error {
	for name, target := range map[string]string{stagedKeys: keysPath(path), stagedRecord: recordPath(path), stagedOrigins: originsPath(path)} {
		if err := os.Rename(staged(path, name), target); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func staged(path, name string) string { return filepath.Join(workDirOf(path), name) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func unstage(path string) error {
	for _, name := range []string{stagedKeys, stagedRecord, stagedOrigins, stagedVectors} {
		if err := os.Remove(staged(path, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Replace writes content in the work folder, and moves it into place once it is all on disk. It closes f.
func (f *File) Replace(ctx context.Context, content Content) error {
	err := f.stageAll(ctx, content)
	f.Close()
	if err != nil {
		return errors.Join(err, unstage(f.path))
	}
	err = os.Rename(staged(f.path, stagedVectors), f.path)
	if err == nil {
		err = moveCompanions(f.path)
	}
	atomicfile.SyncFolder(filepath.Dir(f.path)) // The moves must be on disk before the journal goes.
	return err
}

func (f *File) stageAll(ctx context.Context, content Content) error {
	origins := bytes.NewBufferString(originsMagic)
	err := f.stage(stagedVectors, func(vectors io.Writer) error {
		if _, isNpy := f.format.(npy); !isNpy {
			return f.writeRows(ctx, content, vectors, io.Discard, origins)
		}
		return f.stage(stagedKeys, func(keys io.Writer) error { return f.writeRows(ctx, content, vectors, keys, origins) })
	})
	if err != nil {
		return err
	}
	err = f.stage(stagedOrigins, func(w io.Writer) error {
		_, err := w.Write(binary.LittleEndian.AppendUint32(origins.Bytes(), crc32.ChecksumIEEE(origins.Bytes())))
		return err
	})
	if err != nil {
		return err
	}
	return f.stage(stagedRecord, func(w io.Writer) error { return f.writeRecord(content, w) })
}

func (f *File) stage(name string, write func(io.Writer) error) error {
	file, err := os.Create(staged(f.path, name))
	if err != nil {
		return err
	}
	if old, statErr := os.Stat(f.path); statErr == nil {
		_ = file.Chmod(old.Mode().Perm()) // Some file systems have no modes.
	}
	buffered := bufio.NewWriter(file)
	return cmp.Or(write(buffered), buffered.Flush(), file.Sync(), file.Close())
}

// writeRows encodes a few chunks side by side, since spelling out floats takes longer than writing them.
func (f *File) writeRows(ctx context.Context, content Content, vectors, keys io.Writer, origins *bytes.Buffer) error {
	var chunks [8]chunk
	head, separator, tail := f.format.frame(content.Rows, content.Space.Dim)
	_, err := io.WriteString(vectors, head)
	for first := 0; first < content.Rows && err == nil; first += len(chunks) * chunkRows {
		var encoding errgroup.Group
		for i := range chunks {
			err = cmp.Or(err, chunks[i].fetch(content, first+i*chunkRows))
			encoding.Go(func() error { return chunks[i].encode(f, separator) })
		}
		err = cmp.Or(err, encoding.Wait(), ctx.Err())
		for _, c := range chunks {
			_, vectorsErr := vectors.Write(c.vectors)
			_, keysErr := keys.Write(c.keys)
			origins.Write(c.origins)
			err = cmp.Or(err, vectorsErr, keysErr)
		}
	}
	_, tailErr := io.WriteString(vectors, tail)
	return cmp.Or(err, tailErr)
}

const chunkRows = 128

// chunk is a run of rows, and their part of each file.
type chunk struct {
	first                  int
	rows                   []Row
	vectors, keys, origins []byte
}

func (c *chunk) fetch(content Content, from int) error {
	c.first, c.rows = from, c.rows[:0]
	for index := from; index < min(from+chunkRows, content.Rows); index++ {
		row, err := content.Row(index)
		if err != nil {
			return err
		}
		c.rows = append(c.rows, row)
	}
	return nil
}

func (c *chunk) encode(f *File, separator string) error {
	c.vectors, c.keys, c.origins = c.vectors[:0], c.keys[:0], c.origins[:0]
	for i, r := range c.rows {
		c.keys = append(append(c.keys, r.Key...), '\n')
		if c.first+i > 0 {
			c.vectors = append(c.vectors, separator...)
		}
		if _, isObject := f.format.(jsonObject); isObject { // Its keys stand outside its rows.
			c.vectors = append(appendString(append(c.vectors, '\n'), r.Key), ':')
		}
		o, err := c.appendVector(f, r)
		if err != nil {
			return err
		}
		c.origins = o.appendEntry(c.origins, r.Key)
	}
	return nil
}

// appendVector adds a new row or copies an old one, and returns what is to be recorded of it.
func (c *chunk) appendVector(f *File, r Row) (o origin, err error) {
	start := len(c.vectors)
	if r.Vector != nil {
		c.vectors = f.format.encode(c.vectors, r.Key, r.Vector)
		o = origin{input: r.Input, rowSum: crc32.ChecksumIEEE(c.vectors[start:])}
		o.vectorSum = o.rowSum // A row of a .npy is its vector's bytes.
		if _, isNpy := f.format.(npy); !isNpy {
			o.vectorSum = markOf(r.Vector)
		}
		return o, nil
	}
	old, found := f.Row(r.Key)
	if !found {
		return o, fmt.Errorf("key %.80q has no vector", r.Key)
	}
	c.vectors, err = f.appendRow(c.vectors, old)
	o = f.origins[old]
	if err == nil && o == (origin{}) {
		var v space.Vector
		v, err = f.Vector(old)
		o = origin{rowSum: crc32.ChecksumIEEE(c.vectors[start:]), vectorSum: markOf(v)}
	}
	o.input = cmp.Or(o.input, r.Input)
	return o, err
}

func (f *File) writeRecord(content Content, w io.Writer) error {
	r := record{Record: spacefile.New(content.Space), Source: content.Source, Marks: map[string]uint32{}}
	for i := range maxMarks {
		row, err := content.Row(content.Rows * i / maxMarks)
		if old, _ := f.Row(row.Key); err == nil && row.Vector == nil {
			row.Vector, err = f.Vector(old)
		}
		if err != nil {
			return err
		}
		r.Marks[row.Key] = markOf(row.Vector)
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", " ")
	return encoder.Encode(r)
}
