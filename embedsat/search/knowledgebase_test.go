package search

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"
)

// library is a folder with a knowledge base on it.
type library struct {
	*testing.T
	dir, vectors string
	embedder     wordEmbedder
	log          strings.Builder
	kb           *KnowledgeBase
	stop         func()
}

func newLibrary(t *testing.T) *library {
	return &library{T: t, dir: t.TempDir(), vectors: filepath.Join(t.TempDir(), "vectors.db"), stop: func() {}}
}

func (l *library) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

func (l *library) write(name, text string) {
	path := filepath.Join(l.dir, name)
	l.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, []byte(text), 0o600)))
}

func (l *library) restart() {
	l.stop()
	kb, err := NewKnowledgeBase(KnowledgeBaseConfig{Dir: l.dir, VectorFile: l.vectors, Embedder: &l.embedder, Log: slog.New(slog.NewTextHandler(&l.log, nil))})
	l.must(err)
	l.kb, l.stop = kb, run(l, kb)
}

// best returns the first passage for a question, and how many parts were embedded since the last one.
func (l *library) best(question string) (Passage, int64) {
	l.Helper()
	time.Sleep(2 * pollInterval)
	synctest.Wait()
	embedded := l.embedder.embedded.Load()
	passages, err := call(l, l.kb, "a", "kb_query", "query", question)
	l.must(err)
	l.embedder.embedded.Store(0)
	return append(passages, Passage{})[0], embedded
}

func TestAKnowledgeBaseFollowsItsFolderAndEmbedsOnlyWhatChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLibrary(t)
		expect := func(step, question string, want Citation, wantEmbedded int64) {
			t.Helper()
			if got, embedded := l.best(question); got.Citation != want || embedded != wantEmbedded {
				t.Errorf("%s: %+v after %d embedded, want %+v after %d", step, got, embedded, want, wantEmbedded)
			}
		}
		l.write("house/notes.md", "# Boiler\nPress reset.\n\n# Garden\nWater the roses.\n")
		l.restart()
		expect("first start", "roses", Citation{"house/notes.md", "Garden", 4}, 2)
		l.write("house/notes.md", "# Boiler\nPress reset.\n\n\n# Garden\nWater the tulips.\n")
		expect("edit", "tulips", Citation{"house/notes.md", "Garden", 5}, 1)
		l.must(os.Rename(filepath.Join(l.dir, "house/notes.md"), filepath.Join(l.dir, "moved.md")))
		expect("move", "reset", Citation{"moved.md", "Boiler", 1}, 0)
		l.restart()
		expect("restart", "reset", Citation{"moved.md", "Boiler", 1}, 0)
		l.must(os.Rename(l.dir, l.dir+"-away"))
		expect("folder away", "reset", Citation{}, 0)
		l.must(os.Rename(l.dir+"-away", l.dir))
		expect("folder back", "reset", Citation{"moved.md", "Boiler", 1}, 0)
		l.embedder.shift.Store(1)
		l.restart()
		expect("another model", "reset", Citation{"moved.md", "Boiler", 1}, 2)
		l.stop()
		l.must(os.WriteFile(l.vectors, []byte(strings.Repeat("damaged", 5000)), 0o600))
		l.restart()
		expect("damaged vectors", "reset", Citation{"moved.md", "Boiler", 1}, 2)
		l.must(os.Remove(filepath.Join(l.dir, "moved.md")))
		expect("delete", "reset", Citation{}, 0)
	})
}

func TestDamageToTheVectorFileChangesNoAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLibrary(t)
		for i := range 100 { // With this many, the vectors have pages of their own.
			l.write(fmt.Sprint(i, ".md"), fmt.Sprint("note ", i))
		}
		l.restart()
		want, _ := l.best("note 7")
		document, _ := newDocument("", cutChunks("note 7"))
		pageSize := os.Getpagesize()
		for name, damage := range map[string]func(file []byte, vectorAt int){
			"scale": func(file []byte, at int) { file[at+3] ^= 0x20 },
			"value": func(file []byte, at int) { file[at+headerBytes] ^= 0x40 },
			"page":  func(file []byte, at int) { file[at/pageSize*pageSize] ^= 0x40 },
		} {
			l.stop()
			l.log.Reset()
			file, err := os.ReadFile(l.vectors)
			l.must(err)
			for at := range file { // Freed pages may hold earlier copies.
				if bytes.HasPrefix(file[at:], document.keys[0][:]) {
					damage(file, at+len(partKey{}))
				}
			}
			l.must(os.WriteFile(l.vectors, file, 0o600))
			l.restart()
			if got, embedded := l.best("note 7"); got != want || embedded == 0 || !strings.Contains(l.log.String(), "damaged") {
				t.Errorf("%s: %+v after %d embedded, want %+v\n%s", name, got, embedded, want, &l.log)
			}
			l.stop()
			l.must(os.Remove(l.vectors))
			l.restart()
			l.best("note 7")
		}
	})
}

func TestWhatIsNotTextInTheFolderIsSkippedByName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, outside := newLibrary(t), t.TempDir()
		l.must(os.WriteFile(filepath.Join(outside, "secret.txt"), []byte("secret"), 0o600))
		up, _ := filepath.Rel(l.dir, outside)
		for name, target := range map[string]string{"absolute.txt": filepath.Join(outside, "secret.txt"), "relative.txt": filepath.Join(up, "secret.txt"), "folder": up, "loop.txt": "loop.txt"} {
			l.must(os.Symlink(target, filepath.Join(l.dir, name)))
		}
		for name, text := range map[string]string{
			"binary.txt": "secret\x00", "latin1.txt": "secret caf\xe9", "huge.txt": strings.Repeat("secret ", maxFileBytes/7+1), "id_rsa": "secret",
			".hidden.txt": "secret", ".git/notes.txt": "secret", "empty.txt": "", "good.txt": "plain",
		} {
			l.write(name, text)
		}
		l.restart()
		if got, embedded := l.best("secret"); got.Source != "good.txt" || embedded != 1 {
			t.Errorf("got %+v after %d embedded", got, embedded)
		}
		for _, name := range []string{"absolute.txt", "relative.txt", "folder", "loop.txt", "binary.txt", "latin1.txt", "huge.txt", "id_rsa"} {
			if count := strings.Count(l.log.String(), "file="+name+" "); count != 1 {
				t.Errorf("%s is named %d times in:\n%s", name, count, &l.log)
			}
		}
	})
}

func TestAFileGivesTheSamePassageHoweverItWasSaved(t *testing.T) {
	const clean = "An\nintro\n# Café\nIt opens\nat nine.\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, saved := range []string{
		clean, "\ufeff" + clean, utf16, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"), strings.ReplaceAll(clean, "é", "e\u0301"),
		strings.ReplaceAll(clean, "\n", " \t\n"),
	} {
		synctest.Test(t, func(t *testing.T) {
			l := newLibrary(t)
			l.write("a.MD", saved)
			l.restart()
			if got, _ := l.best("cafe opens"); got.Text != "# Café\nIt opens\nat nine." || got.Citation != (Citation{"a.MD", "Café", 3}) {
				t.Errorf("%q gives %+v", saved, got)
			}
		})
	}
}

func TestAnUnreadableFileIsSkippedUntilItCanBeRead(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root can read every file")
	}
	synctest.Test(t, func(t *testing.T) {
		l := newLibrary(t)
		l.write("locked.txt", "water")
		l.must(os.Chmod(filepath.Join(l.dir, "locked.txt"), 0))
		l.restart()
		if got, _ := l.best("water"); got.Text != "" || strings.Count(l.log.String(), "permission denied") != 1 {
			t.Errorf("got %+v, and the log has:\n%s", got, &l.log)
		}
		l.must(os.Chmod(filepath.Join(l.dir, "locked.txt"), 0o600))
		if got, _ := l.best("water"); got.Source != "locked.txt" {
			t.Errorf("got %+v", got)
		}
	})
}
