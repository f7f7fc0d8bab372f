package hub

import (
	"context"
	"crypto/sha1" //nolint:gosec // git names small files by SHA-1
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/internal/atomicfile"
	"github.com/fhsnode/fhsnode/internal/model/internal/files"
)

var errChecksum = errors.New("the download does not match the hub's checksum and was discarded: run again, or check HF_ENDPOINT")

func (s *Snapshot) download(ctx context.Context, name string, file remoteFile) error {
	// Named by content, so that a resume never joins two versions.
	id := sha256.Sum256([]byte(s.at() + "/" + name + "/" + file.etag))
	partPath := filepath.Join(s.root, "blobs", hex.EncodeToString(id[:16])+".incomplete")
	unlock, err := files.Lock(ctx, filepath.Join(s.client.CacheDir, ".locks", filepath.Base(s.root), "fhsnode.lock"), func() {
		s.client.Progress.Sayf("Waiting for another process that is downloading %s", s.repo)
	})
	if err != nil {
		return err
	}
	defer unlock()
	path := filepath.Join(s.Dir(), name)
	if files.Exists(path) {
		return nil
	}
	// Other users may share the cache, so the umask alone decides who can read it.
	if err := errors.Join(os.MkdirAll(filepath.Dir(partPath), 0o777), os.MkdirAll(filepath.Dir(path), 0o777)); err != nil {
		return err
	}
	part, err := os.OpenFile(partPath, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer part.Close()

	// A second round starts from nothing, in case the bytes that we resumed from were bad.
	for range 2 {
		if err := s.client.retry(ctx, func() error { return s.resume(ctx, name, file.size, part) }); err != nil {
			return err
		}
		if err := verify(part, file); err == nil {
			return atomicfile.Commit(part, path)
		} else if !errors.Is(err, errChecksum) {
			return err
		}
		if err := part.Truncate(0); err != nil {
			return err
		}
	}
	return errChecksum
}

// resume appends what part lacks.
func (s *Snapshot) resume(ctx context.Context, name string, size int64, part *os.File) error {
	had, err := part.Seek(0, io.SeekEnd)
	if err != nil || size >= 0 && had >= size {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(s.client.stallTimeout, func() { cancel(fmt.Errorf("no data for %s", s.client.stallTimeout)) })
	defer stall.Stop()
	resp, err := s.client.send(ctx, http.MethodGet, s.fileURL(name), had)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusRequestedRangeNotSatisfiable {
		return nil // Nothing is left to get, so the checksum decides.
	}
	if err := statusError(resp); err != nil {
		return err
	}
	at := had
	if resp.StatusCode != http.StatusPartialContent {
		// The server ignored the range, so its bytes overwrite ours.
		at = 0
		if _, err := part.Seek(0, io.SeekStart); err != nil {
			return err
		}
	} else if !strings.HasPrefix(resp.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", had)) {
		return errors.New("the server sent another range than the one asked for")
	}
	progress := newMeter(s.client.Progress, fmt.Sprintf("%s %q", s.repo, name), at, size)
	defer progress.end()
	buf := make([]byte, 256<<10)
	for {
		n, err := resp.Body.Read(buf)
		if _, err := part.Write(buf[:n]); err != nil {
			return err
		}
		at += int64(n)
		progress.set(at)
		stall.Reset(s.client.stallTimeout)
		switch {
		case size >= 0 && at >= size, size < 0 && errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return transientError{error: fmt.Errorf("interrupted after %d bytes: %w", at, err), progressed: at > had}
		}
	}
}

func verify(part *os.File, file remoteFile) error {
	size, err := part.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if file.size >= 0 && size != file.size {
		return errChecksum
	}
	var sum hash.Hash
	switch want, _ := hex.DecodeString(file.etag); len(want) {
	case sha256.Size:
		sum = sha256.New()
	case sha1.Size:
		sum = sha1.New() //nolint:gosec // Git names a small file by its SHA-1.
		fmt.Fprintf(sum, "blob %d\x00", size)
	default:
		return nil // Some mirrors give no checksum.
	}
	if _, err := io.Copy(sum, io.NewSectionReader(part, 0, size)); err != nil {
		return err
	}
	if !strings.EqualFold(hex.EncodeToString(sum.Sum(nil)), file.etag) {
		return errChecksum
	}
	return nil
}
