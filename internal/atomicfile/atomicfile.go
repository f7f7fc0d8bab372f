// Package atomicfile replaces a file in one step, so that a crash or a power cut leaves all of the old one or all of the new.
package atomicfile

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
)

const folderMode = 0o750

// Write replaces the file at path, which only its owner can then read. It makes the folder if need be.
func Write(path string, content []byte) error { return write(path, content, 0o600, folderMode) }

// WriteShared is Write for a file that is no secret: the umask decides who may read it.
func WriteShared(path string, content []byte) error { return write(path, content, 0o666, 0o777) }

func write(path string, content []byte, mode, newFolderMode os.FileMode) error {
	folder := filepath.Dir(path)
	if err := os.MkdirAll(folder, newFolderMode); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(folder, ".new-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err == nil {
		err = Commit(file, path)
	}
	if err != nil {
		_ = errors.Join(file.Close(), os.Remove(file.Name()))
	}
	return err
}

// Commit closes a finished file and moves it to path. It returns once that would survive a power cut.
func Commit(file *os.File, path string) error {
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	SyncFolder(filepath.Dir(path))
	return nil
}

// SyncFolder makes the moves into a folder survive a power cut, on the systems that can. Windows cannot.
func SyncFolder(path string) {
	if folder, err := os.Open(path); err == nil {
		_ = errors.Join(folder.Sync(), folder.Close())
	}
}
