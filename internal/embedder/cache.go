package embedder

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/edsrzf/mmap-go"

	"github.com/fhsnode/fhsnode/internal/model"
)

// A cache file is a header and a payload. The header holds the magic, then the format version
// and the payload's CRC-32C as little-endian uint32, then zeros that align the payload.
const (
	cacheMagic   = "FHSEMBED"
	cacheVersion = 2
	cacheHeader  = 64
)

// cache holds the files that are made from one model's weights.
type cache struct {
	store  model.Store
	folder string
	log    *slog.Logger
}

// open maps the file with a payload of the given size, and has fill make the payload if the
// file is missing or damaged.
func (c cache) open(ctx context.Context, name string, size int, fill func(payload []byte) error) (mmap.MMap, error) {
	var file mmap.MMap
	build := func(f *os.File) error { return writeCacheFile(f, size, fill) }
	_, err := c.store.Derive(ctx, filepath.Join(c.folder, name), build, func(path string) (err error) {
		file, err = mapCacheFile(path, size)
		return err
	}, func(path string) {
		c.log.Warn("a file of quantised weights is damaged, and is being made again", "file", path)
	})
	return file, err
}

func writeCacheFile(f *os.File, size int, fill func([]byte) error) error {
	data := make([]byte, cacheHeader+size)
	if err := fill(data[cacheHeader:]); err != nil {
		return err
	}
	copy(data, cacheFileHeader(data[cacheHeader:]))
	_, err := f.Write(data)
	return err
}

func cacheFileHeader(payload []byte) []byte {
	header := binary.LittleEndian.AppendUint32([]byte(cacheMagic), cacheVersion)
	return binary.LittleEndian.AppendUint32(header, crc32.Checksum(payload, crc32.MakeTable(crc32.Castagnoli)))
}

func mapCacheFile(path string, size int) (mmap.MMap, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || info.Size() == 0 { // An empty file cannot be mapped.
		return nil, cmp.Or(err, model.ErrDamaged)
	}
	file, err := mmap.Map(f, mmap.RDONLY, 0)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if err := checkCacheFile(file, size); err != nil {
		return nil, fmt.Errorf("%s: %w", path, errors.Join(err, file.Unmap()))
	}
	return file, nil
}

func checkCacheFile(data []byte, size int) error {
	if len(data) < cacheHeader || !bytes.HasPrefix(data, []byte(cacheMagic)) {
		return model.ErrDamaged
	}
	if version := binary.LittleEndian.Uint32(data[len(cacheMagic):]); version != cacheVersion {
		return fmt.Errorf("format version %d is unknown to this program, which reads version %d: delete the file, and it is made again", version, cacheVersion)
	}
	if len(data) != cacheHeader+size || !bytes.HasPrefix(data, cacheFileHeader(data[cacheHeader:])) {
		return model.ErrDamaged
	}
	return nil
}
