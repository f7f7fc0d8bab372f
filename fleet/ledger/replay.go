package ledger

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxRepairBytes bounds the records that are repaired. In a longer one, other damage could pass for one flipped bit.
const maxRepairBytes = 1 << 17

// replay passes each record to apply. It repairs a flipped bit, and moves aside an end that holds no
// sound record. Any other damage is an error, and the file stays as it is.
func (j *journal) replay(apply func(at int64, body []byte) error) error {
	info, err := j.file.Stat()
	if err != nil {
		return err
	}
	reader := bufio.NewReaderSize(j.file, int(min(info.Size()+int64(len(magic)), headerBytes+maxBodyBytes)))
	start, err := peek(reader, len(magic))
	switch {
	case err != nil:
		return err
	case !strings.HasPrefix(magic, string(start)):
		return fmt.Errorf("%s does not start with the line %q: if another version of fhsnode wrote it, finish it with that version; "+
			"if it is damaged, restore it from a backup, or move it away to start afresh", j.file.Name(), strings.TrimSpace(magic))
	case len(start) < len(magic):
		j.buffer = append(j.buffer, magic...)
		return j.flush()
	}
	for size := len(magic); ; {
		_, _ = reader.Discard(size) // These bytes have been peeked.
		j.written += int64(size)
		record, err := peekRecord(reader)
		if err == nil && record == nil && j.written < info.Size() {
			record, err = j.recoverRecord(reader)
		}
		if err != nil || record == nil {
			return err
		}
		if err := apply(j.written+headerBytes, record[headerBytes:]); err != nil {
			return j.damagedError(err)
		}
		size = len(record)
	}
}

func (j *journal) damagedError(cause error) error {
	return fmt.Errorf("%s is damaged at byte %d (%w), and is left as it is. Check the disk, and restore the file from a backup. "+
		"Or keep a copy and cut it there, as with truncate -s %d FILE: later vectors are then computed again, "+
		"and a queue must be offered its later keys again", j.file.Name(), j.written, cause, j.written)
}

// recoverRecord deals with a record that fails its checksum. It returns nil once it has dropped the tail.
func (j *journal) recoverRecord(reader *bufio.Reader) ([]byte, error) {
	data, err := peek(reader, headerBytes+maxRepairBytes)
	if err != nil {
		return nil, err
	}
	if record := repairBit(data); record != nil {
		j.log.Warn("repaired a flipped bit in a journal; check the disk", "file", j.file.Name(), "byte", j.written)
		_, err := j.file.WriteAt(record, j.written)
		return record, err
	}
	for {
		if _, err := reader.Discard(1); errors.Is(err, io.EOF) {
			return nil, j.dropTail()
		} else if err != nil {
			return nil, err
		}
		if record, err := peekRecord(reader); err != nil {
			return nil, err
		} else if record != nil {
			return nil, j.damagedError(errors.New("a record fails its checksum, and sound ones follow"))
		}
	}
}

// dropTail moves all that follows the last sound record to a file of its own. That is most likely a write
// which a kill or a power cut left unfinished, but damage to the last records looks the same.
func (j *journal) dropTail() error {
	name := j.file.Name()
	aside, err := os.CreateTemp(filepath.Dir(name), filepath.Base(name)+".dropped-")
	if err != nil {
		return err
	}
	size, err := io.Copy(aside, io.NewSectionReader(j.file, j.written, math.MaxInt64-j.written))
	if err := cmp.Or(err, aside.Sync(), aside.Close()); err != nil {
		return errors.Join(fmt.Errorf("the unreadable end of %s cannot be kept aside: %w", name, err), os.Remove(aside.Name()))
	}
	j.log.Warn("dropped the unreadable end of a journal; check the disk, unless the last run was killed or lost power or space",
		"file", name, "byte", j.written, "bytes", size, "copy", aside.Name())
	return j.file.Truncate(j.written)
}

// peek returns the next size bytes, or fewer at the end of the file.
func peek(reader *bufio.Reader, size int) ([]byte, error) {
	data, err := reader.Peek(min(size, reader.Size()))
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data, err
}

// peekRecord returns the next record with its header, or nil if no sound one starts here.
func peekRecord(reader *bufio.Reader) ([]byte, error) {
	header, err := peek(reader, headerBytes)
	if len(header) < headerBytes || binary.LittleEndian.Uint32(header) > maxBodyBytes {
		return nil, err
	}
	data, err := peek(reader, headerBytes+int(binary.LittleEndian.Uint32(header)))
	return soundRecord(data), err
}

// soundRecord returns the record at the start of data, or nil if it is cut short or fails its checksum.
func soundRecord(data []byte) []byte {
	if record := wholeRecord(data); record != nil && checksumError(record) == 0 {
		return record
	}
	return nil
}

func wholeRecord(data []byte) []byte {
	if len(data) < headerBytes {
		return nil
	}
	size := int64(binary.LittleEndian.Uint32(data))
	if size == 0 || headerBytes+size > int64(len(data)) {
		return nil
	}
	return data[:headerBytes+size]
}

// checksumError returns the bits in which a record's checksum differs from that of its body.
func checksumError(record []byte) uint32 {
	return binary.LittleEndian.Uint32(record[4:]) ^ crc32.ChecksumIEEE(record[headerBytes:])
}

// repairBit returns the record at the start of data if changing one bit makes it sound, and otherwise nil.
func repairBit(data []byte) []byte {
	data = slices.Clone(data)
	try := func(bit int) []byte {
		data[bit/8] ^= 1 << (bit % 8)
		record := soundRecord(data)
		if record == nil {
			data[bit/8] ^= 1 << (bit % 8)
		}
		return record
	}
	for bit := range 8 * min(headerBytes, len(data)) {
		if record := try(bit); record != nil {
			return record
		}
	}
	record := wholeRecord(data)
	if record == nil {
		return nil
	}
	// A CRC is linear: the change that one bit makes to it depends only on that bit's distance from the end.
	want, change := checksumError(record), uint32(1)
	for bit := 8*len(record) - 1; bit >= 8*headerBytes; bit-- {
		change = change>>1 ^ (change&1)*crc32.IEEE
		if change == want {
			return try(bit)
		}
	}
	return nil
}
