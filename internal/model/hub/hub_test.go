package hub

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const commit = "0123456789abcdef0123456789abcdef01234567"

var content = bytes.Repeat([]byte("0123456789abcde\n"), 1<<16)

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// newClient returns a client of a hub that, as the real one does, sends downloads to a store on another address.
func newClient(t *testing.T, store http.HandlerFunc) *Client {
	storeURL := serve(t, store)
	endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer test-token" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(content)))
		http.Redirect(w, r, storeURL+"/blob", http.StatusFound)
	})
	return &Client{endpoint: endpoint, token: "test-token", CacheDir: t.TempDir(), commitsDir: t.TempDir(), headTimeout: time.Minute, stallTimeout: time.Minute}
}

func whole(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

func half(w http.ResponseWriter) {
	w.Header().Set("Content-Length", fmt.Sprint(len(content)))
	_, _ = w.Write(content[:len(content)/2])
	_ = http.NewResponseController(w).Flush()
}

// fetch fails unless the right content ends up in the snapshot.
func fetch(ctx context.Context, c *Client) error {
	s, err := c.Snapshot("owner/name", "main")
	if err != nil {
		return err
	}
	if err := s.Fetch(ctx, "weights"); err != nil {
		if cached := s.Cached(); len(cached) > 0 {
			return fmt.Errorf("a failed download left %q", cached)
		}
		return err
	}
	got, err := os.ReadFile(filepath.Join(c.CacheDir, "models--owner--name", "snapshots", commit, "weights"))
	if err == nil && !bytes.Equal(got, content) {
		return errors.New("wrong content")
	}
	return err
}

func TestConcurrentFetchesDownloadOnceAndKeepTheTokenFromTheStore(t *testing.T) {
	var downloads atomic.Int64
	c := newClient(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token reached the store")
		}
		downloads.Add(1)
		whole(w, r)
	})
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			if err := fetch(t.Context(), c); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	c.offline = true
	if err := fetch(t.Context(), c); err != nil || downloads.Load() != 1 {
		t.Errorf("%d downloads, and offline: %v", downloads.Load(), err)
	}
}

func TestABrokenDownloadCarriesOn(t *testing.T) {
	for name, second := range map[string]http.HandlerFunc{
		"from where it stopped": func(w http.ResponseWriter, r *http.Request) {
			if got := r.Header.Get("Range"); got != fmt.Sprintf("bytes=%d-", len(content)/2) {
				t.Errorf("resumed with range %q", got)
			}
			whole(w, r)
		},
		"on a server that ignores ranges": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) },
	} {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int64
			c := newClient(t, func(w http.ResponseWriter, r *http.Request) {
				if requests.Add(1) == 1 {
					half(w)
					return
				}
				second(w, r)
			})
			if err := fetch(t.Context(), c); err != nil || requests.Load() != 2 {
				t.Errorf("error %v after %d requests", err, requests.Load())
			}
		})
	}
}

func TestTheNextRunResumesAndMendsABadPart(t *testing.T) {
	for _, spoil := range []bool{false, true} {
		ctx, cancel := context.WithCancel(t.Context())
		var requests atomic.Int64
		c := newClient(t, func(w http.ResponseWriter, r *http.Request) {
			switch requests.Add(1) {
			case 1:
				half(w)
			case 2:
				cancel()
				<-r.Context().Done()
			default:
				whole(w, r)
			}
		})
		if err := fetch(ctx, c); !errors.Is(err, context.Canceled) {
			t.Fatalf("first run: %v", err)
		}
		cancel()
		if parts, _ := filepath.Glob(filepath.Join(c.CacheDir, "*", "blobs", "*.incomplete")); spoil {
			if err := os.WriteFile(parts[0], []byte("spoilt"), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		var progress strings.Builder
		c.Progress.Out = &progress
		if err := fetch(t.Context(), c); err != nil || !strings.HasPrefix(progress.String(), "Resuming") || strings.Contains(progress.String(), "\r") {
			t.Errorf("spoilt part %t: error %v, progress %q", spoil, err, progress.String())
		}
	}
}

func TestAStalledDownloadIsTriedAgain(t *testing.T) {
	var requests atomic.Int64
	c := newClient(t, func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			half(w)
			<-r.Context().Done()
			return
		}
		whole(w, r)
	})
	c.stallTimeout = time.Second
	if err := fetch(t.Context(), c); err != nil {
		t.Error(err)
	}
}

func TestWrongBytesAreNeverKept(t *testing.T) {
	c := newClient(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(bytes.ToUpper(content)) })
	if err := fetch(t.Context(), c); !errors.Is(err, errChecksum) {
		t.Errorf("error %v, want a checksum error", err)
	}
}

func TestSmallFilesAreCheckedByTheirGitID(t *testing.T) {
	part, err := os.Create(filepath.Join(t.TempDir(), "part"))
	if err != nil {
		t.Fatal(err)
	}
	defer part.Close()
	hello := remoteFile{etag: "ce013625030ba8dba906f756967f9e9ca394464a", size: 6}
	for text, want := range map[string]error{"hello\n": nil, "jello\n": errChecksum} {
		if _, err := part.WriteAt([]byte(text), 0); err != nil {
			t.Fatal(err)
		}
		if err := verify(part, hello); !errors.Is(err, want) {
			t.Errorf("%q: %v, want %v", text, err, want)
		}
	}
}

func TestRefusalsSayWhatToSet(t *testing.T) {
	c := newClient(t, whole)
	c.token = ""
	if err := fetch(t.Context(), c); err == nil || !strings.Contains(err.Error(), "HF_TOKEN") {
		t.Errorf("with no token: %v", err)
	}
	c.offline = true
	if err := fetch(t.Context(), c); !errors.Is(err, ErrOffline) {
		t.Errorf("offline: %v", err)
	}
}

func TestSettingsComeFromTheEnvironment(t *testing.T) {
	home := t.TempDir()
	if err := os.WriteFile(filepath.Join(home, "token"), []byte("saved\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]string{
		"HF_HOME": home, "HF_ENDPOINT": "http://127.0.0.1:1/", "HF_HUB_OFFLINE": "yes", "HF_HUB_ETAG_TIMEOUT": "7", "HF_HUB_DOWNLOAD_TIMEOUT": "",
		"HF_HUB_CACHE": "", "HUGGINGFACE_HUB_CACHE": "", "HF_TOKEN": "", "HUGGING_FACE_HUB_TOKEN": "", "HF_TOKEN_PATH": "", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "",
	} {
		t.Setenv(name, value)
	}
	want := Client{
		endpoint: "http://127.0.0.1:1", token: "saved", CacheDir: filepath.Join(home, "hub"), commitsDir: "commits", offline: true,
		headTimeout: 7 * time.Second, stallTimeout: 30 * time.Second,
	}
	if got, err := FromEnv("commits", nil); err != nil || !reflect.DeepEqual(*got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}
