package output

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"

	"github.com/fhsnode/fhsnode/embedsat/space"
)

const (
	recordVersion = 1
	maxMarks      = 8
)

// record is the file beside an output that holds its space.
type record struct {
	Version int `json:"version"`
	space.Space
	// Marks are checksums of a few keys' vectors. They show a record that was left behind by another file.
	Marks map[string]uint32 `json:"marks"`
}

func (f *File) recordPath() string { return f.path + ".space.json" }

func markOf(v space.Vector) uint32 { return crc32.ChecksumIEEE(v.AppendBytes(nil)) }

// Space returns the recorded space. It is nil if the file has no vectors, or none that the record knows.
func (f *File) Space() *space.Space {
	if f.record == nil {
		return nil
	}
	return &f.record.Space
}

func (f *File) readRecord() error {
	text, err := os.ReadFile(f.recordPath())
	if errors.Is(err, fs.ErrNotExist) || len(f.keys) == 0 {
		return nil
	}
	var r record
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err == nil && r.Version != recordVersion {
		err = fmt.Errorf("it has version %d, and this fhsnode reads %d", r.Version, recordVersion)
	}
	if err == nil {
		err = r.Validate()
	}
	if err != nil {
		return fmt.Errorf("%s: %w; delete it to have the space checked against the output's own vectors", f.recordPath(), err)
	}
	recognised := false
	for key, mark := range r.Marks {
		row, found := f.Row(key)
		if !found {
			continue
		}
		v, err := f.Vector(row)
		if err != nil || markOf(v) != mark {
			return err
		}
		recognised = true
	}
	if recognised {
		f.record = &r
	}
	return nil
}
