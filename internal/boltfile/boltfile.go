// Package boltfile keeps a damaged bbolt file from crashing the process that reads it.
package boltfile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	bolt "go.etcd.io/bbolt"
)

// ErrDamaged marks the errors of Guard and CheckPages that lie with the file's content.
var ErrDamaged = errors.New("the file is damaged")

// Guard turns the panics and memory faults with which bbolt meets a damaged file into errors.
func Guard(work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w (%v)", ErrDamaged, cause)
		}
	}()
	return work()
}

// CheckPages looks for a page that claims to run past the end of the file. bbolt takes that
// number on trust and allocates for each page in it, so one flipped bit could use up all memory.
// The file is read and not mapped, which keeps it out of the process's resident memory.
func CheckPages(db *bolt.DB) error {
	file, err := os.Open(db.Path())
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	page, reader := make([]byte, db.Info().PageSize), bufio.NewReaderSize(file, 64<<10)
	pages := uint64(info.Size()) / uint64(len(page))
	for number := range pages {
		if _, err := io.ReadFull(reader, page); err != nil {
			return err
		}
		// A page begins with its number, 4 bytes of flags and count, and how many further pages it covers.
		if binary.NativeEndian.Uint64(page) == number && number+uint64(binary.NativeEndian.Uint32(page[12:])) >= pages {
			return fmt.Errorf("%w (page %d runs past its end)", ErrDamaged, number)
		}
	}
	return nil
}
