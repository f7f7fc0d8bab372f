package vectors

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/fleet/spacefile"
	"github.com/fhsnode/fhsnode/internal/atomicfile"
)

// pinPath hashes the name, which a peer chose.
func (p *Pool) pinPath(name string) string {
	sum := sha256.Sum256([]byte(name))
	return filepath.Join(p.config.Dir, fmt.Sprintf("%x.json", sum[:16]))
}

// readPin returns nil if there is no file. One that cannot be used is an error, never a reason to pin anew.
func readPin(path string, want space.Want) (*space.Space, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var pin spacefile.Record
	if err == nil {
		err = json.Unmarshal(text, &pin)
	}
	if err == nil {
		err = pin.Check()
	}
	if err == nil {
		err = want.Check(pin.Settings)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: the space pinned in %s cannot be used: %w. Delete that file only if you then embed everything again", ErrNoSpace, path, err)
	}
	return &pin.Space, nil
}

// writePin returns once the pin would survive a power cut: no vector may go out before that.
func writePin(path string, pinned space.Space) error {
	text, err := json.Marshal(spacefile.New(pinned))
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text)
}
