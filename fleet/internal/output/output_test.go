package output

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/embedsat/space"
)

func write(tb testing.TB, path, text string) {
	tb.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		tb.Fatal(err)
	}
}

func read(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

// prepare opens path with its work folder, for content that keeps the old keys and adds one.
func prepare(t *testing.T, path, key string) (*File, Content) {
	t.Helper()
	err := errors.Join(os.MkdirAll(workDirOf(path), 0o700), Recover(path))
	f, openErr := Open(path)
	if err = errors.Join(err, openErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Close)
	s := space.Space{Settings: space.Settings{Dim: 2, Pooling: space.Mean}, Probes: slices.Repeat([]space.Vector{{1, 0}}, len(space.Probes()))}
	return f, Content{Space: s, Rows: len(f.Keys()) + 1, Row: func(i int) (Row, error) {
		if i < len(f.Keys()) {
			return Row{Key: f.Keys()[i]}, nil
		}
		return Row{Key: key, Vector: space.Vector{1, -2}}, nil
	}}
}

func add(t *testing.T, path, key string) {
	t.Helper()
	f, content := prepare(t, path, key)
	if err := f.Replace(t.Context(), content); err != nil {
		t.Fatal(err)
	}
}

func TestOldRowsStayByteForByte(t *testing.T) {
	for name, c := range map[string]struct{ old, want string }{
		"o.json": {"\ufeff{ \"a\" :\r\n [0.10000000149011612, 1e0] }", "{\n\"a\":[0.10000000149011612, 1e0],\n\"b\":[1,-2]\n}\n"},
		"o.jsonl": {
			"\ufeff\r\n" + `{"note":1,"key":"a","embedB64":"AACAPwAAgD8="}` + "\r\n",
			`{"note":1,"key":"a","embedB64":"AACAPwAAgD8="}` + "\n" + `{"key":"b","dim":2,"embedB64":"AACAPwAAAMA="}` + "\n",
		},
		"o.npy": {"", "\x93NUMPY\x01\x00v\x00{'descr': '<f4', 'fortran_order': False, 'shape': (1, 2), }" + strings.Repeat(" ", 58) + "\n\x00\x00\x80?\x00\x00\x00\xc0"},
	} {
		path := filepath.Join(t.TempDir(), name)
		write(t, path, c.old)
		if add(t, path, "b"); read(path) != c.want {
			t.Errorf("%s: got %q", name, read(path))
		}
	}
}

func TestOtherFilesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		`.json {"a":[1,2],"b":[1`:      `key "b"`,
		`.json {"a":[1,2]`:             "cut off",
		`.json {"a":[1,2],"b":[1]}`:    "has 1 values",
		`.json {"a":{"vector":[1]}}`:   "not a list of numbers",
		`.json {"a":null}`:             "not a list of numbers",
		`.json {} {}`:                  "more follows",
		".json \xff\xfe{\x00":          "UTF-16",
		`.jsonl {"key":"a","text":""}`: "line 1",
		".npy \x93NUMPY\x01\x00":       "float32",
	} {
		extension, content, _ := strings.Cut(text, " ")
		path := filepath.Join(t.TempDir(), "o"+extension)
		write(t, path, content)
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestALaterRecordIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "o.json")
	add(t, path, "a")
	write(t, path+".space.json", `{"version":2}`)
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("got %v", err)
	}
}

func TestADamagedRecordIsReported(t *testing.T) {
	for suffix, at := range map[string]int{".space.json": 200, ".origins": 40} {
		path := filepath.Join(t.TempDir(), "o.json")
		add(t, path, "a")
		content := []byte(read(path + suffix))
		if suffix == ".space.json" {
			at = strings.Index(string(content), "AACAPw") + 1
		}
		content[at] ^= 2
		write(t, path+suffix, string(content))
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), suffix) || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("%s: got %v", suffix, err)
		}
	}
}

func TestTheRecordOutlastsAKeyThatIsTakenOutAndMadeAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "o.jsonl")
	add(t, path, "a")
	onlyA := read(path)
	add(t, path, "b")
	write(t, path, onlyA)
	f, content := prepare(t, path, "b")
	// Among many new rows, b gets no new mark.
	content.Rows, content.Row = 100, func(i int) (Row, error) {
		if i == 0 {
			return Row{Key: "a"}, nil
		}
		return Row{Key: cmp.Or(map[int]string{1: "b"}[i], fmt.Sprint(i)), Vector: space.Vector{1, 3}}, nil
	}
	if err := f.Replace(t.Context(), content); err != nil {
		t.Fatal(err)
	}
	if f, _ := prepare(t, path, ""); f.Space() == nil {
		t.Error("the record is no longer recognised")
	}
}

func TestAKillBetweenAnyTwoMovesLeavesAWholeOutput(t *testing.T) {
	for moves, want := range [][]string{{"a"}, {"a", "b"}, {"a", "b"}} {
		dir := t.TempDir()
		path := filepath.Join(dir, "o.npy")
		add(t, path, "a")
		f, content := prepare(t, path, "b")
		err := f.stageAll(t.Context(), content)
		f.Close()
		for _, move := range [][2]string{{stagedVectors, path}, {stagedRecord, recordPath(path)}}[:moves] {
			err = errors.Join(err, os.Rename(staged(path, move[0]), move[1]))
		}
		if f, _ = prepare(t, path, ""); err != nil || !slices.Equal(f.Keys(), want) || f.Space() == nil {
			t.Errorf("after %d moves: %q, %v", moves, f.Keys(), err)
		}
	}
}

func TestAFailedWriteReplacesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "o.jsonl")
	add(t, path, "a")
	before := read(path)
	f, content := prepare(t, path, "b")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := f.Replace(ctx, content); err == nil || read(path) != before || exists(staged(path, stagedVectors)) {
		t.Errorf("got %v and %q", err, read(path))
	}
}

func TestAStrangersKeysFileIsNotOverwritten(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "o.keys.txt"), "mine\n")
	if err := Recover(filepath.Join(dir, "o.npy")); err == nil {
		t.Error("it would be")
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(0, `{"a":[1,2],"a":[ 3,4 ]}`)
	f.Add(1, `{"key":"a","embedB64":"AACAPwAAgD8="}`)
	f.Add(2, string(npyHead(1, 1))+"\x00\x00\x80?")
	f.Fuzz(func(t *testing.T, kind int, text string) {
		dir := t.TempDir()
		path := filepath.Join(dir, []string{"o.json", "o.jsonl", "o.npy"}[uint(kind)%3])
		write(t, path, text)
		write(t, filepath.Join(dir, "o.keys.txt"), "a\n")
		file, err := Open(path)
		if err != nil {
			return
		}
		defer file.Close()
		for row := range file.Keys() {
			if v, err := file.Vector(row); err == nil && len(v) != file.dim {
				t.Errorf("row %d has %d values, not %d", row, len(v), file.dim)
			}
		}
	})
}

func npyHead(rows, dim int) []byte {
	head, _, _ := npy{}.frame(rows, dim)
	return []byte(head)
}
