package output

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/embedsat/space"
)

// Content is what a new file holds.
type Content struct {
	Space space.Space
	Rows  int
	// Row returns a row's key and vector. A nil vector keeps the key's row of the old file, byte for byte.
	Row func(index int) (string, space.Vector, error)
}

// The new files wait in the work folder under these names.
const (
	stagedVectors = "vectors"
	stagedKeys    = "keys"
	stagedRecord  = "space"
)

// Recover finishes or undoes a Replace that a kill interrupted, and refuses to go on if the next would
// overwrite a file that is not ours. Call it before Open, with the work folder locked.
func Recover(path string) error {
	format, err := formatOf(path)
	if err != nil {
		return err
	}
	if n, isNpy := format.(npy); isNpy {
		// The vectors are staged before the keys and moved before them, so keys alone belong to the file in place.
		if exists(staged(path, stagedKeys)) && !exists(staged(path, stagedVectors)) {
			return os.Rename(staged(path, stagedKeys), n.keysPath)
		}
		if exists(n.keysPath) && !exists(path) && !exists((&File{path: path}).recordPath()) {
			return fmt.Errorf("%s would be overwritten with the output's keys: move it, or name the output otherwise", n.keysPath)
		}
	}
	return unstage(path)
}

func staged(path, name string) string { return filepath.Join(workDirOf(path), name) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func unstage(path string) error {
	for _, name := range []string{stagedKeys, stagedVectors, stagedRecord} {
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
	err = os.Rename(staged(f.path, stagedRecord), f.recordPath())
	if err == nil {
		err = os.Rename(staged(f.path, stagedVectors), f.path)
	}
	if n, isNpy := f.format.(npy); isNpy && err == nil {
		err = os.Rename(staged(f.path, stagedKeys), n.keysPath)
	}
	// The moves must be on disk before the journal goes. Not every system can sync a folder.
	if dir, openErr := os.Open(filepath.Dir(f.path)); openErr == nil {
		_ = dir.Sync()
		dir.Close()
	}
	return err
}

func (f *File) stageAll(ctx context.Context, content Content) error {
	err := f.stage(stagedVectors, func(vectors io.Writer) error {
		if _, isNpy := f.format.(npy); !isNpy {
			return f.writeRows(ctx, content, vectors, io.Discard)
		}
		return f.stage(stagedKeys, func(keys io.Writer) error { return f.writeRows(ctx, content, vectors, keys) })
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
	if err = write(buffered); err == nil {
		err = errors.Join(buffered.Flush(), file.Sync())
	}
	return errors.Join(err, file.Close())
}

// writeRows encodes a few chunks side by side, since spelling out floats takes longer than writing them.
func (f *File) writeRows(ctx context.Context, content Content, vectors, keys io.Writer) error {
	const chunkRows = 128
	var chunks [8]chunk
	_, err := vectors.Write(f.format.head(content.Rows, content.Space.Dim))
	for next := 0; next < content.Rows && err == nil; {
		var encoding errgroup.Group
		for i := 0; i < len(chunks) && err == nil; i++ {
			to := min(next+chunkRows, content.Rows)
			if err = chunks[i].fetch(content, next, to); err == nil {
				encoding.Go(func() error { return chunks[i].encode(f) })
			}
			next = to
		}
		err = cmp.Or(encoding.Wait(), err, ctx.Err())
		for i := 0; i < len(chunks) && err == nil; i++ {
			if _, err = vectors.Write(chunks[i].vectors); err == nil {
				_, err = keys.Write(chunks[i].keys)
			}
		}
	}
	if err == nil {
		_, err = io.WriteString(vectors, f.format.tail())
	}
	return err
}

type row struct {
	index  int
	key    string
	vector space.Vector
}

// chunk is a run of rows, and their part of each file.
type chunk struct {
	rows          []row
	vectors, keys []byte
}

func (c *chunk) fetch(content Content, from, to int) error {
	c.rows = c.rows[:0]
	for index := from; index < to; index++ {
		key, v, err := content.Row(index)
		if err != nil {
			return err
		}
		c.rows = append(c.rows, row{index, key, v})
	}
	return nil
}

func (c *chunk) encode(f *File) (err error) {
	c.vectors, c.keys = c.vectors[:0], c.keys[:0]
	for _, r := range c.rows {
		c.keys = append(append(c.keys, r.key...), '\n')
		c.vectors = f.format.lead(c.vectors, r.index, r.key)
		if r.vector != nil {
			c.vectors = f.format.encode(c.vectors, r.key, r.vector)
		} else if old, found := f.Row(r.key); !found {
			return fmt.Errorf("key %.80q has no vector", r.key)
		} else if c.vectors, err = f.appendRow(c.vectors, old); err != nil {
			return err
		}
	}
	return nil
}

func (f *File) writeRecord(content Content, w io.Writer) error {
	r := record{Version: recordVersion, Space: content.Space, Marks: map[string]uint32{}}
	if f.record != nil {
		// The record moves first, so it must know the old file too.
		for key, mark := range f.record.Marks {
			if _, kept := f.Row(key); kept { // One that the user took out may come back rounded otherwise.
				r.Marks[key] = mark
			}
		}
	}
	for i := 0; i < maxMarks && len(r.Marks) < maxMarks; i++ {
		key, v, err := content.Row(content.Rows * i / maxMarks)
		if row, _ := f.Row(key); err == nil && v == nil {
			v, err = f.Vector(row)
		}
		if err != nil {
			return err
		}
		r.Marks[key] = markOf(v)
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", " ")
	return encoder.Encode(r)
}
