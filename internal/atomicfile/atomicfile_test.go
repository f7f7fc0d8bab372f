package atomicfile

import (
	"os"
	"path/filepath"
	"testing"
)

func TestWriteReplacesAFileAndLeavesNothingElse(t *testing.T) {
	root := t.TempDir()
	path := filepath.Join(root, "folder", "file")
	for _, content := range []string{"the first", "next"} {
		if err := Write(path, []byte(content)); err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(path); string(got) != content {
			t.Errorf("got %q, %v", got, err)
		}
	}
	if err := Write(filepath.Dir(path), nil); err == nil {
		t.Error("it replaced a folder")
	}
	for _, folder := range []string{root, filepath.Dir(path)} {
		if entries, _ := os.ReadDir(folder); len(entries) != 1 {
			t.Errorf("%s holds %v", folder, entries)
		}
	}
}
