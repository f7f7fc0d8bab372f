package ledger

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"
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

// journal is an append-only file of checksummed records. After one failed write it refuses all others.
type journal struct {
	file    *os.File
	written int64
	buffer  []byte
	err     error
}

// replay passes each whole record to apply, and cuts off what a kill or a power cut left after them.
func (j *journal) replay(apply func(at int64, body []byte) error) error {
	reader := bufio.NewReaderSize(j.file, 256<<10)
	start := make([]byte, len(magic))
	n, err := io.ReadFull(reader, start)
	switch {
	case err != nil && !isShort(err):
		return err
	case !strings.HasPrefix(magic, string(start[:n])):
		return fmt.Errorf("%s is not a journal of this version of fhsnode: finish it with the version that began it, or delete it", j.file.Name())
	case n < len(magic):
		j.buffer = append(j.buffer, magic...)
		return j.flush()
	}
	j.written = int64(n)
	var body bytes.Buffer
	for {
		sound, err := readRecord(reader, &body)
		if err != nil && !isShort(err) {
			return err
		}
		if !sound {
			return j.file.Truncate(j.written)
		}
		if err := apply(j.written+headerBytes, body.Bytes()); err != nil {
			return fmt.Errorf("%s is damaged at byte %d (%w): delete it to start again", j.file.Name(), j.written, err)
		}
		j.written += int64(headerBytes + body.Len())
	}
}

func readRecord(reader *bufio.Reader, body *bytes.Buffer) (sound bool, err error) {
	var header [headerBytes]byte
	if _, err := io.ReadFull(reader, header[:]); err != nil {
		return false, err
	}
	size, sum := binary.LittleEndian.Uint32(header[:]), binary.LittleEndian.Uint32(header[4:])
	if size == 0 || size > maxBodyBytes {
		return false, nil
	}
	body.Reset()
	_, err = io.CopyN(body, reader, int64(size))
	return err == nil && crc32.ChecksumIEEE(body.Bytes()) == sum, err
}

func isShort(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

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

// read returns bytes that hold until the window's next read.
func (j *journal) read(w *window, at int64, size int) ([]byte, error) {
	// Also when the window has the bytes: nobody may be shown what a kill would take back.
	if err := j.flush(); err != nil {
		return nil, err
	}
	if end := w.at + int64(len(w.data)); at < w.at || at+int64(size) > end {
		length := size
		if follows := at >= w.at && at <= end+headerBytes+dataStart; follows {
			length = max(size, int(min(int64(size)*windowRecords, maxWindowBytes, j.written-at)))
		}
		w.at, w.data = at, slices.Grow(w.data[:0], length)[:length]
		if _, err := j.file.ReadAt(w.data, at); err != nil {
			w.data = nil
			return nil, err
		}
	}
	return w.data[at-w.at:][:size], nil
}
