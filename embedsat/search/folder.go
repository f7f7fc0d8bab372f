package search

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 8 << 20

// Only these files are shared, so that a key or a database that strays into the folder is not.
var textExtensions = []string{".md", ".markdown", ".mdx", ".txt", ".text", ".rst", ".adoc", ".org"}

var errTooLarge = fmt.Errorf("it is larger than %d MiB: split it", maxFileBytes>>20)

// fileStamp changes when a file does.
type fileStamp struct {
	size     int64
	modified time.Time
	mode     fs.FileMode
}

// recent reports whether the file could change again and keep its stamp: some file systems keep times to 2 s.
func (s fileStamp) recent() bool { return time.Since(s.modified).Abs() < 2*time.Second }

// folderEntry is a file of the knowledge base, or something in its folder that is skipped.
type folderEntry struct {
	// path is relative to the folder, with slashes.
	path    string
	stamp   fileStamp
	skipped error
}

// listFolder lists all but hidden files and folders, in order of path.
func listFolder(root *os.Root, folder string) ([]folderEntry, error) {
	dir, err := root.Open(folder)
	if err != nil {
		return nil, err
	}
	children, err := dir.ReadDir(-1)
	if err := errors.Join(err, dir.Close()); err != nil {
		return nil, err
	}
	slices.SortFunc(children, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	var entries []folderEntry
	for _, child := range children {
		entry := folderEntry{path: path.Join(folder, child.Name())}
		switch {
		case strings.HasPrefix(child.Name(), "."):
		case child.IsDir():
			inside, err := listFolder(root, entry.path)
			if err != nil {
				inside = []folderEntry{{path: entry.path, skipped: err}}
			}
			entries = append(entries, inside...)
		default:
			entry.stamp, entry.skipped = examine(root, entry.path, child)
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

func examine(root *os.Root, name string, entry fs.DirEntry) (fileStamp, error) {
	info, err := entry.Info()
	if entry.Type() == fs.ModeSymlink {
		info, err = root.Stat(name) // An os.Root refuses a link that leaves it.
		if err != nil || info.IsDir() {
			return fileStamp{}, errors.New("it is a link, and only a relative link to a file within the folder is followed")
		}
	}
	switch {
	case err != nil:
		return fileStamp{}, err
	case !info.Mode().IsRegular() || !slices.Contains(textExtensions, strings.ToLower(path.Ext(name))):
		return fileStamp{}, fmt.Errorf("it is not a text file whose name ends in one of %s", strings.Join(textExtensions, " "))
	case info.Size() > maxFileBytes:
		return fileStamp{}, errTooLarge
	}
	return fileStamp{info.Size(), info.ModTime(), info.Mode()}, nil
}

func canOpen(root *os.Root, name string) bool {
	file, err := root.Open(name)
	return err == nil && file.Close() == nil
}

// readText reads UTF-8, or UTF-16 with a byte order mark.
func readText(root *os.Root, name string) (string, error) {
	file, err := root.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return "", err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	switch {
	case len(raw) > maxFileBytes:
		return "", errTooLarge
	case bytes.IndexByte(text, 0) >= 0:
		return "", errors.New("it holds NUL bytes, so it is binary or damaged")
	case err != nil || !utf8.Valid(text):
		return "", errors.New("it is binary, or text that is not UTF-8: save it as UTF-8")
	}
	return tidy(string(text)), nil
}
