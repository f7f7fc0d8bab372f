// Package spacefile is the form in which a vector space is stored: beside an output, or as a gateway's pin.
package spacefile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"

	"github.com/fhsnode/fhsnode/embedsat/space"
)

const version = 1

// Record is a space with its format's version and a checksum. It is stored as JSON.
type Record struct {
	Version int `json:"version"`
	space.Space
	// Checksum is missing from the records of the first release.
	Checksum string `json:"checksum,omitempty"`
}

// New returns the record of a space.
func New(s space.Space) Record { return Record{version, s, checksum(s)} }

// Read reads and checks a file's record, into a *Record or a pointer to a struct that embeds one.
func Read(path string, record interface{ check() error }) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return cmp.Or(json.Unmarshal(text, record), record.check())
}

func (r *Record) check() error {
	switch {
	case r.Version != version:
		return fmt.Errorf("it has version %d, and this fhsnode reads %d", r.Version, version)
	case r.Checksum != "" && r.Checksum != checksum(r.Space):
		return errors.New("it is damaged: its checksum is wrong")
	}
	return r.Validate()
}

func checksum(s space.Space) string {
	content := fmt.Appendf(nil, "%s\x00%d %d %s %t\x00%s\x00", s.Model, s.Dim, s.Layer, s.Pooling, s.Raw, s.Lead)
	if s.Native {
		content = append(content, "native"...)
	}
	for _, probe := range s.Probes {
		content = probe.AppendBytes(content)
	}
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(content))
}
