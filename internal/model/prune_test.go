package model_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

// pruneLab has a store, and a place for models.
type pruneLab struct {
	t      *testing.T
	store  model.Store
	models string
}

func (l pruneLab) model(path string) string {
	dir := filepath.Join(l.models, path)
	if err := os.CopyFS(dir, os.DirFS(modeltest.TinyQwen2(l.t))); err != nil {
		l.t.Fatal(err)
	}
	return dir
}

func (l pruneLab) use(dir, kind string, version int) (file string, release func()) {
	checkpoint, err := model.Open(dir)
	if err != nil {
		l.t.Fatal(err)
	}
	defer checkpoint.Close()
	folder, release := l.store.Folder(l.t.Context(), checkpoint, kind, version)
	l.t.Cleanup(release)
	if file, err = derive(l.t, l.store, filepath.Join(folder, "weights"), func(*os.File) error { return nil }); err != nil {
		l.t.Fatal(err)
	}
	return file, release
}

func exists(path string) bool { _, err := os.Stat(path); return err == nil }

func TestANewConversionRemovesOnlyWhatItReplaces(t *testing.T) {
	const first = "models--a--m/snapshots/1"
	for name, c := range map[string]struct {
		then    func(l pruneLab, dir, file string)
		removed bool
	}{
		"a changed file": {func(l pruneLab, dir, _ string) { write(l.t, dir, "chat_template.jinja", "new"); l.use(dir, "gguf", 1) }, true},
		"a new format":   {func(l pruneLab, dir, _ string) { l.use(dir, "gguf", 2) }, true},
		"a new revision": {func(l pruneLab, _, _ string) { l.use(l.model("models--a--m/snapshots/2"), "gguf", 1) }, true},
		"a moved folder": {func(l pruneLab, dir, _ string) { _ = os.RemoveAll(dir); l.use(l.model("moved/1"), "gguf", 1) }, true},

		"a second start":            {func(l pruneLab, dir, _ string) { l.use(dir, "gguf", 1) }, false},
		"another kind":              {func(l pruneLab, dir, _ string) { l.use(dir, "builtin", 1) }, false},
		"another model of its name": {func(l pruneLab, _, _ string) { l.use(l.model("models--b--m/snapshots/1"), "gguf", 1) }, false},
		"its source is gone":        {func(l pruneLab, dir, _ string) { _ = os.RemoveAll(dir); l.use(l.model("other"), "gguf", 1) }, false},
		"in use":                    {func(l pruneLab, dir, _ string) { l.use(dir, "gguf", 1); l.use(dir, "gguf", 2) }, false},
		"in use by its path": {func(l pruneLab, dir, file string) {
			write(l.t, filepath.Dir(file), "weights", "GGUF")
			if _, err := l.store.ResolveGGUF(l.t.Context(), file); err != nil {
				l.t.Fatal(err)
			}
			l.use(dir, "gguf", 2)
		}, false},
		"no note": {func(l pruneLab, dir, file string) {
			_ = os.Remove(filepath.Join(filepath.Dir(file), "origin.json"))
			l.use(dir, "gguf", 2)
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			l := pruneLab{t, model.Store{Dir: t.TempDir()}, t.TempDir()}
			dir := l.model(first)
			file, release := l.use(dir, "gguf", 1)
			release()
			if c.then(l, dir, file); exists(file) == c.removed || exists(filepath.Dir(file)) == c.removed {
				t.Errorf("the file exists: %t, and its folder: %t", exists(file), exists(filepath.Dir(file)))
			}
		})
	}
}

func TestPruningSparesARunningGGUFAndAUsersFile(t *testing.T) {
	l := pruneLab{t, model.Store{Dir: t.TempDir()}, t.TempDir()}
	dir := l.model("m")
	running, err := l.store.ResolveGGUF(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	old, release := l.use(dir, "gguf", 102)
	release()
	write(t, filepath.Dir(old), "mine-q4.gguf", "")
	l.use(dir, "gguf", 103)
	if mine := filepath.Join(filepath.Dir(old), "mine-q4.gguf"); !exists(running.GGUF) || exists(old) || !exists(mine) {
		t.Errorf("running: %t, old: %t, the user's: %t", exists(running.GGUF), exists(old), exists(mine))
	}
}
