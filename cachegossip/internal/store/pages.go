package store

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"os"
)

// checkPageSpans looks for a page that claims to run past the end of the file. bbolt takes that
// number on trust and allocates for each page in it, so one flipped bit could use up all memory.
// The file is read and not mapped, which keeps it out of the process's resident memory.
func (s *Store) checkPageSpans() error {
	file, err := os.Open(s.db.Path())
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	page, reader := make([]byte, s.db.Info().PageSize), bufio.NewReaderSize(file, 64<<10)
	pages := uint64(info.Size()) / uint64(len(page))
	for number := range pages {
		if _, err := io.ReadFull(reader, page); err != nil {
			return err
		}
		// A page begins with its number, 4 bytes of flags and count, and how many further pages it covers.
		if binary.NativeEndian.Uint64(page) == number && number+uint64(binary.NativeEndian.Uint32(page[12:])) >= pages {
			return fmt.Errorf("the file is damaged (page %d runs past its end)", number)
		}
	}
	return nil
}
