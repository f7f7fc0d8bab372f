package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/fhsnode/fhsnode/internal/boltfile"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// The folder is polled, because change notices do not reach across network shares and container mounts.
	pollInterval = 2 * time.Second
	// A large folder is polled less often, so that listing it takes at most this share of the time.
	pollShare        = 100
	maxPollInterval  = time.Minute
	progressInterval = 10 * time.Second
)

var errNoStore = errors.New("the knowledge base's vectors cannot be kept")

// indexer keeps the documents of a knowledge base the same as the files of its folder.
type indexer struct {
	config  KnowledgeBaseConfig
	encoder *encoder
	// publish is given the documents whenever they change, and report a line of progress.
	publish func([]*document)
	report  func(string)

	files map[string]indexedFile
	// behind is true from a change of the folder until an update has dealt with all of it.
	behind bool
}

// indexedFile is what became of a file when it was last looked at.
type indexedFile struct {
	stamp fileStamp
	// recheck is true if the file is to be read again even if its stamp stays the same.
	recheck  bool
	document *document
	skipped  string
	// unopened is true if the file could not be opened. A change of its owner mends that, and leaves its stamp as it is.
	unopened bool
}

// update reads the files that have changed, and returns how long to wait before the next update.
func (x *indexer) update(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	var entries []folderEntry
	root, err := os.OpenRoot(x.config.Dir) // It is opened anew each time, since it may have been replaced or mounted.
	if err == nil {
		defer root.Close()
		entries, err = listFolder(root, ".")
	}
	pause := min(max(pollInterval, pollShare*time.Since(began)), maxPollInterval)
	first := x.files == nil
	changed := x.takeListing(root, entries)
	if !x.behind && !first {
		return pause, err
	}
	x.publish(x.documents(entries)) // A deleted file must not be served while others are embedded.
	if err != nil {
		return pause, err
	}
	store, err := openStore(x.config.VectorFile, x.encoder) // It is closed between updates, which frees its memory.
	if err != nil {
		return pause, fmt.Errorf("%w in %s: %w", errNoStore, x.config.VectorFile, err)
	}
	defer store.close()
	embedded, err := x.readAll(ctx, root, changed, store, func() { x.publish(x.documents(entries)) })
	documents := x.documents(entries)
	x.publish(documents)
	// An empty folder may be a share that is not mounted, whose vectors will be wanted again.
	if err == nil && len(documents) > 0 {
		err = store.keepOnly(documents)
	}
	x.behind = err != nil
	if errors.Is(err, boltfile.ErrDamaged) {
		return pause, errors.Join(fmt.Errorf("%s will be made again: %w", x.config.VectorFile, err), os.Remove(x.config.VectorFile))
	}
	if store != nil && store.damaged > 0 {
		x.config.Log.Warn("damaged vectors are embedded again; check the disk", "file", x.config.VectorFile, "vectors", store.damaged)
	}
	if err == nil && (first || embedded > 0) {
		chunks := 0
		for _, d := range documents {
			chunks += len(d.chunks)
		}
		x.config.Log.Info("the knowledge base is up to date", "files", len(documents), "chunks", chunks, "parts_embedded", embedded)
	}
	return pause, err
}

// takeListing forgets the files that are gone, and returns those that must be read.
func (x *indexer) takeListing(root *os.Root, entries []folderEntry) (changed []folderEntry) {
	before := x.files
	x.files = make(map[string]indexedFile, len(entries))
	for _, entry := range entries {
		file, known := before[entry.path]
		delete(before, entry.path)
		x.files[entry.path] = file
		if entry.skipped != nil {
			x.behind = x.behind || file.document != nil
			x.skip(entry, entry.skipped)
		} else if !known || file.recheck || file.stamp != entry.stamp || file.unopened && canOpen(root, entry.path) {
			changed = append(changed, entry)
		}
	}
	x.behind = x.behind || len(changed) > 0 || len(before) > 0
	return changed
}

// skip logs each file once for each reason.
func (x *indexer) skip(entry folderEntry, reason error) {
	if x.files[entry.path].skipped != reason.Error() {
		x.config.Log.Warn("skipping a file of the knowledge base", "file", entry.path, "reason", reason.Error())
	}
	_, unopened := errors.AsType[*fs.PathError](reason)
	x.files[entry.path] = indexedFile{stamp: entry.stamp, recheck: entry.stamp.recent(), skipped: reason.Error(), unopened: unopened}
}

// readAll returns how many parts it had to embed. It calls publish now and then, for the files that are done.
func (x *indexer) readAll(ctx context.Context, root *os.Root, changed []folderEntry, store *vectorStore, publish func()) (embedded int, err error) {
	lastProgress := time.Now()
	for done, entry := range changed {
		recheck := entry.stamp.recent()
		text, err := readText(root, entry.path)
		if err != nil {
			x.skip(entry, err)
			continue
		}
		d, parts := newDocument(proto.CleanText(entry.path), cutChunks(text))
		err = x.encoder.fill(ctx, d, parts, store, func(count int) {
			embedded += count
			if time.Since(lastProgress) >= progressInterval {
				lastProgress = time.Now()
				x.config.Log.Info("indexing the knowledge base", "file", done+1, "of", len(changed), "parts_embedded", embedded)
				x.report(fmt.Sprintf("indexing the knowledge base: file %d of %d", done+1, len(changed)))
				publish()
			}
		})
		if errors.Is(err, errRefusedText) {
			x.skip(entry, err)
			continue
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return embedded, err
		}
		x.files[entry.path] = indexedFile{stamp: entry.stamp, document: d, recheck: recheck}
	}
	return embedded, nil
}

func (x *indexer) documents(entries []folderEntry) []*document {
	var documents []*document
	for _, entry := range entries {
		if d := x.files[entry.path].document; d != nil {
			documents = append(documents, d)
		}
	}
	return documents
}
