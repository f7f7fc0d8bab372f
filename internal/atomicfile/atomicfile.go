// Package atomicfile replaces a file in one step, so that a crash or a power cut leaves all of the old one or all of the new.
package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
)

const folderMode = 0o750

// Write replaces the file at path, which only its owner can then read. It makes the folder if need be.
func Write(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	if _, err = file.Write(content); err == nil {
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
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_ = errors.Join(folder.Sync(), folder.Close()) // Windows cannot sync a folder.
	}
	return nil
}
