//go:build unix

package hub

import (
	"io/fs"
	"path/filepath"
	"syscall"
	"testing"
)

func TestTheCacheFollowsTheUmask(t *testing.T) {
	for _, umask := range []fs.FileMode{0o002, 0o077} {
		c := newClient(t, whole)
		before := syscall.Umask(int(umask))
		err := fetch(t.Context(), c)
		syscall.Umask(before)
		if err != nil {
			t.Fatal(err)
		}
		err = filepath.Walk(c.CacheDir, func(path string, info fs.FileInfo, err error) error {
			if err != nil || path == c.CacheDir {
				return err
			}
			want := 0o666 &^ umask
			if info.IsDir() {
				want = 0o777 &^ umask
			}
			if info.Mode().Perm() != want {
				t.Errorf("with umask %03o, %s has mode %03o", umask, path, info.Mode().Perm())
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}
