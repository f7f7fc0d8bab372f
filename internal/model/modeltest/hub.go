package modeltest

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Hub stands in for the model hub on loopback, and serves one folder as a repo at any revision.
type Hub struct {
	URL      string
	Requests atomic.Int64
	Sent     atomic.Int64 // bytes of files
	// CutAfter, if positive, breaks the first download that passes this many bytes.
	CutAfter atomic.Int64

	dir   string
	etags sync.Map
}

// NewHub starts a hub that lasts as long as the test.
func NewHub(t testing.TB, repo, dir string) *Hub {
	h := &Hub{dir: dir}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /"+repo+"/resolve/{revision}/{name...}", h.serveFile)
	mux.HandleFunc("GET /api/models/"+repo+"/revision/{revision}", h.serveList)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.Requests.Add(1)
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	h.URL = server.URL
	return h
}

// Use points this process and its children at the hub, with empty caches and no token.
func (h *Hub) Use(t testing.TB) {
	t.Setenv("HF_ENDPOINT", h.URL)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	for _, name := range []string{"HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH"} {
		t.Setenv(name, "")
	}
}

func (h *Hub) serveList(w http.ResponseWriter, _ *http.Request) {
	var siblings []map[string]string
	_ = fs.WalkDir(os.DirFS(h.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			siblings = append(siblings, map[string]string{"rfilename": name})
		}
		return err
	})
	_ = json.NewEncoder(w).Encode(map[string][]map[string]string{"siblings": siblings})
}

func (h *Hub) serveFile(w http.ResponseWriter, r *http.Request) {
	commit := r.PathValue("revision")
	if len(commit) != 40 {
		commit = "0123456789abcdef0123456789abcdef01234567"
	}
	w.Header().Set("X-Repo-Commit", commit)
	name := r.PathValue("name")
	f, err := os.DirFS(h.dir).Open(name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	defer f.Close()
	etag, known := h.etags.Load(name)
	if !known {
		sum := sha256.New()
		_, _ = io.Copy(sum, f)
		etag = `"` + hex.EncodeToString(sum.Sum(nil)) + `"`
		h.etags.Store(name, etag)
	}
	w.Header().Set("Etag", etag.(string))
	http.ServeContent(&cuttingWriter{ResponseWriter: w, hub: h}, r, name, time.Time{}, f.(io.ReadSeeker))
}

type cuttingWriter struct {
	http.ResponseWriter
	hub     *Hub
	written int64
}

func (w *cuttingWriter) Write(p []byte) (int, error) {
	if limit := w.hub.CutAfter.Load(); limit > 0 && w.written >= limit && w.hub.CutAfter.CompareAndSwap(limit, 0) {
		_ = http.NewResponseController(w.ResponseWriter).Flush()
		panic(http.ErrAbortHandler)
	}
	w.written += int64(len(p))
	w.hub.Sent.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}
