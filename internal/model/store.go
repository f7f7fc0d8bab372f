// Package model finds, downloads and opens model files. A Store turns the name that a user
// gives a model into a local folder or GGUF file, and Open reads a folder's config and weights.
package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/fhsnode/fhsnode/internal/atomicfile"
	"github.com/fhsnode/fhsnode/internal/model/gguf"
	"github.com/fhsnode/fhsnode/internal/model/hub"
	"github.com/fhsnode/fhsnode/internal/model/internal/files"
)

const lockSuffix, partSuffix = ".lock", ".incomplete"

// Store keeps the files that are made from models. The zero value is ready for use.
// Downloads go to the hub's own cache, as the HF_* variables say.
type Store struct {
	Dir      string    // default: fhsnode/models in the user's cache folder
	Progress io.Writer // default: silent
	watch    func(line string)
}

// Watching returns a store that also gives each line of its progress to watch. A terminal keeps its bar.
func (s Store) Watching(watch func(line string)) Store {
	s.watch = watch
	return s
}

func (s Store) sayf(format string, args ...any) {
	hub.Progress{Out: s.Progress, Watch: s.watch}.Sayf(format, args...)
}

func (s Store) dir() (string, error) {
	if s.Dir != "" {
		return s.Dir, nil
	}
	usual, err := os.UserCacheDir()
	base := cmp.Or(os.Getenv("XDG_CACHE_HOME"), usual)
	if base == "" {
		return "", fmt.Errorf("no folder for converted models (%w): set XDG_CACHE_HOME", err)
	}
	return filepath.Join(base, "fhsnode", "models"), nil
}

// ErrDamaged means that a derived file has changed since it was written.
var ErrDamaged = gguf.ErrDamaged

// Derive returns the path of the file called name, and has build write it if it is not there yet.
// If verify returns ErrDamaged, it calls remaking and builds the file once more.
// The name starts with a Folder, which changes with the format and with the input.
func (s Store) Derive(ctx context.Context, name string,
	build func(*os.File) error, verify func(path string) error, remaking func(path string),
) (string, error) {
	for retried := false; ; retried = true {
		path, err := s.buildOnce(ctx, name, build)
		if err == nil {
			err = verify(path)
		}
		if !errors.Is(err, ErrDamaged) {
			return path, err
		}
		if retried {
			return "", fmt.Errorf("%s was damaged as soon as it was written: check the disk", path)
		}
		remaking(path)
		if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return "", err
		}
	}
}

// buildOnce lets one process build while the others wait. A build that fails or is killed leaves no file.
func (s Store) buildOnce(ctx context.Context, name string, build func(*os.File) error) (string, error) {
	dir, err := s.dir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	if files.Exists(path) {
		return path, nil
	}
	unlock, err := files.Lock(ctx, path+lockSuffix, func() { s.sayf("Waiting for another process that is writing %s", path) })
	if err != nil {
		return "", err
	}
	defer unlock()
	if files.Exists(path) {
		return path, nil
	}
	part, err := os.Create(path + partSuffix)
	if err != nil {
		return "", err
	}
	err = build(part)
	if err == nil {
		err = atomicfile.Commit(part, path)
	}
	if err != nil {
		_ = part.Close() // Commit may have closed it.
		return "", errors.Join(err, os.Remove(part.Name()))
	}
	return path, nil
}
