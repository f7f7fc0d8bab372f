package ledger

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"slices"
)

const (
	magic = "fhsnode embedding journal 1\n"
	// A record is its body's length, the body's CRC, and the body.
	headerBytes  = 8
	maxBodyBytes = 8 << 20
	flushBytes   = 256 << 10
	// windowRecords is how far a window reads ahead, in records as long as the one asked for.
	windowRecords  = 64
	maxWindowBytes = 256 << 10
)

// journal is an append-only file of checksummed records. After one failed write or read it refuses all others.
type journal struct {
	file    *os.File
	written int64
	buffer  []byte
	err     error
	log     *slog.Logger
}

// append buffers a record and returns where its body will be.
func (j *journal) append(body []byte) int64 {
	if len(j.buffer) > flushBytes {
		_ = j.flush() // The error is kept, and the next flush reports it.
	}
	j.buffer = binary.LittleEndian.AppendUint32(j.buffer, uint32(len(body)))
	j.buffer = binary.LittleEndian.AppendUint32(j.buffer, crc32.ChecksumIEEE(body))
	at := j.written + int64(len(j.buffer))
	j.buffer = append(j.buffer, body...)
	return at
}

func (j *journal) flush() error {
	if j.err == nil && len(j.buffer) > 0 {
		_, j.err = j.file.WriteAt(j.buffer, j.written)
		j.written += int64(len(j.buffer))
	}
	j.buffer = j.buffer[:0]
	return j.err
}

// window is a copy of a part of the journal. Records of one kind are mostly read in the order
// that they were written, and then one system call serves many.
type window struct {
	at   int64
	data []byte
}

// read returns the body of a record, which holds until the window's next read. If it cannot, it returns nil and fails the journal.
func (j *journal) read(w *window, at int64, size int) []byte {
	// Also when the window has the bytes: nobody may be shown what a kill would take back.
	if j.flush() != nil {
		return nil
	}
	at, size = at-headerBytes, size+headerBytes
	if end := w.at + int64(len(w.data)); at < w.at || at+int64(size) > end {
		length := size
		if follows := at >= w.at && at <= end; follows {
			length = max(size, int(min(int64(size)*windowRecords, maxWindowBytes, j.written-at)))
		}
		w.at, w.data = at, slices.Grow(w.data[:0], length)[:length]
		_, j.err = j.file.ReadAt(w.data, at)
	}
	record := w.data[at-w.at:][:size]
	if j.err != nil || checksumError(record) != 0 {
		j.err = cmp.Or(j.err, fmt.Errorf("%s has been damaged at byte %d while it was in use", j.file.Name(), at))
		return nil
	}
	return record[headerBytes:]
}
