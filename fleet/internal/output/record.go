package output

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/fleet/internal/spacefile"
)

const maxMarks = 8

// record is the file beside an output that holds its space.
type record struct {
	spacefile.Record
	// Source is the path or hub repo of the model, if the vectors were made on this machine.
	Source string `json:"source,omitempty"`
	// Marks are checksums of a few keys' vectors. They show a record that was left behind by another file.
	Marks map[string]uint32 `json:"marks"`
}

func recordPath(path string) string { return path + ".space.json" }

func markOf(v space.Vector) uint32 { return crc32.ChecksumIEEE(v.AppendBytes(nil)) }

// Space returns the recorded space. It is nil if the file has no vectors, or none that the record knows.
func (f *File) Space() *space.Space { return f.space }

// Source returns the path or hub repo of the model that made the vectors, or "" if that is not recorded.
func (f *File) Source() string { return f.source }

func (f *File) readRecord() error {
	var r record
	err := spacefile.Read(recordPath(f.path), &r)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s: %w; delete it to have the space checked against the output's own vectors", recordPath(f.path), err)
	}
	recognised := false
	for key, mark := range r.Marks {
		row, found := f.Row(key)
		if !found || f.Damaged(row) {
			continue
		}
		v, err := f.Vector(row)
		if err != nil || markOf(v) != mark {
			return err
		}
		recognised = true
	}
	if recognised {
		f.space, f.source = &r.Space, r.Source
	}
	return nil
}
