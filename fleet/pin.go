package fleet

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/fleet/internal/spacefile"
	"github.com/fhsnode/fhsnode/internal/atomicfile"
)

// PinFile is the path of the file that holds the space which a model's name stands for on a gateway.
type PinFile string

// PinFileOf returns a model's file in a folder. It hashes the name, which a peer chose.
func PinFileOf(dir, model string) PinFile {
	sum := sha256.Sum256([]byte(strings.ToLower(model)))
	return PinFile(filepath.Join(dir, fmt.Sprintf("%x.json", sum[:16])))
}

// read returns nil if there is no file. One that cannot be used is an error, never a reason to pin anew.
func (f PinFile) read(want space.Want) (*space.Space, error) {
	var record spacefile.Record
	err := spacefile.Read(string(f), &record)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err == nil {
		err = want.Check(record.Settings)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: the space pinned in %s cannot be used: %w. Delete that file only if you then embed everything again", ErrNoSpace, f, err)
	}
	return &record.Space, nil
}

// agree returns the file's space. If there is none, it pins the proposed one, which may be nil.
// It returns once the pin would survive a power cut: no vector may go out before that.
func (f PinFile) agree(proposed *space.Space, want space.Want) (*space.Space, error) {
	if f == "" {
		return proposed, nil
	}
	lock := flock.New(filepath.Dir(string(f)) + ".lock")
	if err := errors.Join(os.MkdirAll(filepath.Dir(string(f)), 0o700), lock.Lock()); err != nil {
		return nil, err
	}
	defer lock.Close()
	if pinned, err := f.read(want); pinned != nil || err != nil || proposed == nil {
		return pinned, err
	}
	text, err := json.Marshal(spacefile.New(*proposed))
	if err != nil {
		return nil, err
	}
	return proposed, atomicfile.Write(string(f), text)
}
