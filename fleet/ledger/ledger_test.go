package ledger

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
)

func open(tb testing.TB, dir string) *Ledger {
	tb.Helper()
	l, err := Open(dir, nil)
	if err != nil {
		tb.Fatal(err)
	}
	return l
}

func testItems() []wire.Item {
	return []wire.Item{{Key: "a", Text: "a"}, {Key: "b", Text: "other"}, {Key: "c", Tokens: []int32{0, 70000}}, {Key: "d", Text: "d"}}
}

// history returns the journal of a queue in which a liar's vector was checked, dropped and made again.
func history(tb testing.TB) []byte {
	dir := tb.TempDir()
	l := open(tb, dir)
	err := l.Pin(space.Space{Settings: space.Settings{Dim: 1, Pooling: space.Mean}, Probes: slices.Repeat([]space.Vector{{1}}, len(space.Probes()))})
	for _, item := range testItems() {
		id, _, addErr := l.Add(item)
		l.Enlist("batch", id)
		err = errors.Join(err, addErr)
	}
	l.Put("liar", 1, wire.Result{Vector: space.Vector{-1}})
	l.MarkChecked("liar", 1)
	l.Put("right", 0, wire.Result{Vector: space.Vector{10}})
	l.Confirm("right", 1)
	l.Drop("liar", 0)
	l.Put("right", 1, wire.Result{Vector: space.Vector{11}})
	l.Confirm("right", 2)
	l.Put("right", 2, wire.Result{Vector: space.Vector{12}})
	err = errors.Join(err, l.Close())
	journal, readErr := os.ReadFile(filepath.Join(dir, "journal"))
	if err = errors.Join(err, readErr); err != nil {
		tb.Fatal(err)
	}
	return journal
}

func restore(tb testing.TB, dir string, journal []byte) (*Ledger, error) {
	if err := os.WriteFile(filepath.Join(dir, "journal"), journal, 0o600); err != nil {
		tb.Fatal(err)
	}
	return Open(dir, nil)
}

func TestReplayRestoresEverything(t *testing.T) {
	l, err := restore(t, t.TempDir(), history(t))
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	l.WantAll()
	for id, want := range testItems() {
		if got, err := l.Item(ID(id)), l.Flush(); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
	page, err := l.Page("batch", 1, 10)
	got := fmt.Sprint(l.Tally(), l.TakeDue(), l.Works(), page.Next, page.Done, page.Total, err)
	if want := "{4 3 0} [3] [{liar 0 0 0} {right 3 2 2}] 3 2 4 <nil>"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if want := []Row{{Key: "a", Vector: space.Vector{10}}, {Key: "b", Vector: space.Vector{11}}}; !reflect.DeepEqual(page.Results, want) {
		t.Errorf("the page holds %v", page.Results)
	}
}

func TestAJournalCutAnywhereCarriesOn(t *testing.T) {
	journal, dir := history(t), t.TempDir()
	for size := range journal {
		l, err := restore(t, dir, journal[:size])
		if err != nil {
			t.Fatalf("cut at %d: %v", size, err)
		}
		id, _, err := l.Add(wire.Item{Key: "new", Text: "new"})
		if err = errors.Join(err, l.Flush(), l.journal.file.Close(), l.lock.Unlock()); err != nil {
			t.Fatal(err)
		}
		l = open(t, dir)
		if item, err := l.Item(id), l.Flush(); err != nil || item.Key != "new" {
			t.Fatalf("cut at %d: got %+v, %v", size, item, err)
		}
		_ = errors.Join(l.journal.file.Close(), l.lock.Unlock())
	}
}

func TestAnyFlippedBitIsRepaired(t *testing.T) {
	journal, dir := history(t), t.TempDir()
	for at := len(magic); at < len(journal); at++ {
		damaged := slices.Clone(journal)
		damaged[at] ^= 1 << (at % 8)
		var log strings.Builder
		err := os.WriteFile(filepath.Join(dir, "journal"), damaged, 0o600)
		l, openErr := Open(dir, slog.New(slog.NewTextHandler(&log, nil)))
		if err := errors.Join(err, openErr); err != nil {
			t.Fatalf("byte %d: %v", at, err)
		}
		after, _ := os.ReadFile(l.journal.file.Name())
		if !slices.Equal(after, journal) || l.Work("right").Made != 3 || !strings.Contains(log.String(), "repaired a flipped bit") {
			t.Fatalf("byte %d: %d of %d bytes are left, and the log says %q", at, len(after), len(journal), &log)
		}
		_ = errors.Join(l.journal.file.Close(), l.lock.Unlock())
	}
}

func TestWorseDamageIsReportedAndDestroysNothing(t *testing.T) {
	journal, dir := history(t), t.TempDir()
	for at := 0; at < len(journal)-60; at += 7 {
		damaged := slices.Clone(journal)
		for i := range 12 {
			damaged[at+i] ^= 0xa5
		}
		_, err := restore(t, dir, damaged)
		after, _ := os.ReadFile(filepath.Join(dir, "journal"))
		if err == nil || !strings.Contains(err.Error(), "damaged") || !slices.Equal(after, damaged) {
			t.Fatalf("byte %d: %v, and %d of %d bytes are left", at, err, len(after), len(journal))
		}
	}
}

func TestADamagedEndIsReportedAndKeptAside(t *testing.T) {
	journal := history(t)
	last := len(journal) - (headerBytes + dataStart + 4)
	flip := func(at int) []byte {
		damaged := slices.Clone(journal)
		damaged[at] ^= 3
		return damaged
	}
	for name, damaged := range map[string][]byte{
		"two bits of the body": flip(len(journal) - 1), "two bits of the length": flip(last + 1),
		"zeros": append(journal[:last:last], make([]byte, 4096)...), "cut short": journal[:len(journal)-1],
	} {
		dir := t.TempDir()
		// A second loss at the same byte must not overwrite the first.
		for losses := 1; losses <= 2; losses++ {
			var log strings.Builder
			err := os.WriteFile(filepath.Join(dir, "journal"), damaged, 0o600)
			l, openErr := Open(dir, slog.New(slog.NewTextHandler(&log, nil)))
			if err := errors.Join(err, openErr); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			after, _ := os.ReadFile(l.journal.file.Name())
			err = l.Remove()
			copies, _ := filepath.Glob(filepath.Join(dir, "journal.dropped-*"))
			if err != nil || !slices.Equal(after, journal[:last]) || len(copies) != losses {
				t.Fatalf("%s: %v; %d of %d bytes are left, and the copies are %q", name, err, len(after), len(journal), copies)
			}
			named := slices.IndexFunc(copies, func(path string) bool { return strings.Contains(log.String(), filepath.Base(path)) })
			if kept, _ := os.ReadFile(copies[max(named, 0)]); named < 0 || !slices.Equal(kept, damaged[last:]) {
				t.Errorf("%s: the copy holds %q, and the log says %q", name, kept, &log)
			}
		}
	}
}

func TestTheAdviceOfARefusalOpensTheJournal(t *testing.T) {
	journal, dir := history(t), t.TempDir()
	journal[len(journal)-60] ^= 3
	_, err := restore(t, dir, journal)
	_, advice, _ := strings.Cut(fmt.Sprint(err), "truncate -s ")
	var size int
	if _, scanErr := fmt.Sscan(advice, &size); scanErr != nil {
		t.Fatalf("got %v", err)
	}
	l, err := restore(t, dir, journal[:size])
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if copies, _ := filepath.Glob(filepath.Join(dir, "journal.*")); copies != nil || l.Work("right").Confirmed != 1 {
		t.Errorf("%+v is left, and the copies are %q", l.Work("right"), copies)
	}
}

func TestDamageWhileOpenIsNeverRead(t *testing.T) {
	l, _ := restore(t, t.TempDir(), history(t))
	defer l.Close()
	if _, err := l.journal.file.WriteAt([]byte{1}, l.entries[0].vectorAt+dataStart); err != nil {
		t.Fatal(err)
	}
	if v, err := l.Vector(0), l.Flush(); err == nil || v != nil {
		t.Errorf("got %v", v)
	}
}

func TestReadsInAnyOrderBetweenWrites(t *testing.T) {
	l, random := open(t, t.TempDir()), rand.New(rand.NewPCG(1, 2))
	defer l.Close()
	var items []wire.Item
	for i := range 3000 {
		items = append(items, wire.Item{Key: fmt.Sprint(i), Text: strings.Repeat("x", 1+random.IntN(1<<random.IntN(14)))})
		if _, _, err := l.Add(items[i]); err != nil {
			t.Fatal(err)
		}
		first := random.IntN(len(items))
		for id := first; id < min(first+random.IntN(20), len(items)); id++ {
			if got, err := l.Item(ID(id)), l.Flush(); err != nil || !reflect.DeepEqual(got, items[id]) {
				t.Fatalf("item %d of %d has the key %q, %v", id, len(items), got.Key, err)
			}
		}
	}
}

func TestAChangedInputLosesItsVector(t *testing.T) {
	l, _ := restore(t, t.TempDir(), history(t))
	defer l.Close()
	same, _, _ := l.Add(wire.Item{Key: "a", Text: "a"})
	changed, _, _ := l.Add(wire.Item{Key: "b", Text: "edited"})
	_, _, err := l.Add(wire.Item{Key: "a", Text: "again"})
	if l.Needs(same) || !l.Needs(changed) || !errors.Is(err, ErrConflict) || !slices.Equal(l.Leftovers(), []ID{2}) {
		t.Errorf("needs %v and %v, error %v, strays %v", l.Needs(same), l.Needs(changed), err, l.Leftovers())
	}
}

func TestOpenRefuses(t *testing.T) {
	dir := t.TempDir()
	if _, err := restore(t, dir, []byte("fhsnode embedding journal 2\n")); err == nil || !strings.Contains(err.Error(), "version") {
		t.Errorf("a later version: %v", err)
	}
	l, _ := restore(t, dir, nil)
	defer l.Close()
	if _, err := Open(dir, nil); err == nil || !strings.Contains(err.Error(), "another fhsnode") {
		t.Errorf("a second process: %v", err)
	}
}

// FuzzRecord appends a record with a sound checksum, which random bytes would hardly ever have.
func FuzzRecord(f *testing.F) {
	past := history(f)
	for _, kind := range "siavcwdlm?" {
		f.Add([]byte{byte(kind), 1, 0, 0, 0, 1, 0, 0, 0, 1, 2, 3, 4})
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		j := journal{buffer: slices.Clone(past)}
		j.append(body)
		l, err := restore(t, t.TempDir(), j.buffer)
		if err != nil {
			return
		}
		defer l.Remove() //nolint:errcheck // The folder is the test's.
		l.WantAll()
		if page, err := l.Page("batch", 0, 10); err != nil || page.Done < 0 || l.Tally().Stored > l.Tally().Keys {
			t.Errorf("page %+v, tally %+v, %v", page, l.Tally(), err)
		}
	})
}
