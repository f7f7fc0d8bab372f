package model

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/fhsnode/fhsnode/internal/atomicfile"
	"github.com/fhsnode/fhsnode/internal/model/internal/files"
)

// A folder of converted files has a note of its origin, and a lock that its users share.
// One without a note of this format is never removed, since nothing shows that it is unused.
const (
	originName   = "origin.json"
	originFormat = 1
	inUseName    = "in-use"
)

type origin struct {
	Format int    `json:"format"`
	Kind   string `json:"kind"`
	Source string `json:"source"`
}

// replaces reports whether o is a later conversion of old's model: of its folder, of another
// revision of its repo, or of the same name now that its folder has gone.
func (o origin) replaces(old origin) bool {
	if old.Format != originFormat || old.Kind != o.Kind {
		return false
	}
	revisions := filepath.Dir(o.Source)
	if old.Source == o.Source || filepath.Base(revisions) == "snapshots" && filepath.Dir(old.Source) == revisions {
		return true
	}
	_, err := os.Stat(old.Source)
	return os.IsNotExist(err) && filepath.Base(old.Source) == filepath.Base(o.Source)
}

// Folder names the folder for one kind of file that is made from c, and keeps it until release.
// A new folder first makes room: it removes the unused ones that it replaces.
func (s Store) Folder(ctx context.Context, c *Checkpoint, kind string, version int) (name string, release func()) {
	name = fmt.Sprintf("%s-v%d-%s", kind, version, c.fingerprint)
	source, _ := filepath.Abs(c.dir) // The files have been opened by that path.
	return name, s.hold(ctx, name, func(dir string) {
		if files.Exists(filepath.Join(dir, originName)) {
			return
		}
		made := origin{originFormat, kind, source}
		s.prune(filepath.Dir(dir), made)
		note, _ := json.Marshal(made)
		_ = atomicfile.Write(filepath.Join(dir, originName), note) // Without it the folder only stays for good.
	})
}

// hold keeps a folder from being pruned, and calls held while no other process prunes or holds.
// In a store that cannot be written it does nothing; nor is anything removed there.
func (s Store) hold(ctx context.Context, name string, held func(dir string)) (release func()) {
	root, err := s.dir()
	if err != nil {
		return func() {}
	}
	unlock, err := files.Lock(ctx, filepath.Join(root, "prune.lock"), func() {})
	if err != nil {
		return func() {}
	}
	defer unlock()
	dir := filepath.Join(root, name)
	inUse := flock.New(filepath.Join(dir, inUseName))
	if os.MkdirAll(dir, 0o750) == nil && inUse.RLock() == nil {
		held(dir)
	}
	return func() { _ = inUse.Close() }
}

func (s Store) prune(root string, by origin) {
	folders, _ := os.ReadDir(root) // What cannot be listed or removed stays.
	for _, folder := range folders {
		dir := filepath.Join(root, folder.Name())
		var old origin
		if files.ReadJSON(filepath.Join(dir, originName), &old) != nil || !by.replaces(old) {
			continue
		}
		inUse := flock.New(filepath.Join(dir, inUseName))
		if free, _ := inUse.TryLock(); !free {
			continue
		}
		_ = inUse.Close()
		s.sayf("Removing an earlier conversion of this model, %s", dir)
		// Derive leaves a lock file beside each file that it made. Any other is the user's.
		entries, _ := os.ReadDir(dir)
		var ours []string
		for _, entry := range entries {
			if name, ok := strings.CutSuffix(entry.Name(), lockSuffix); ok {
				ours = append(ours, name, name+partSuffix, name+lockSuffix)
			}
		}
		for _, name := range append(ours, inUseName, originName, ".") {
			_ = os.Remove(filepath.Join(dir, name))
		}
	}
}
