package cachegossip

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/store"
	"github.com/fhsnode/fhsnode/cachegossip/internal/trust"
)

func TestARestartKeepsEntriesDecisionsAndHits(t *testing.T) {
	c := mustOpen(t, Config{Trust: dids(1)})
	put(t, c, chat("kept"), "A")
	kept := wantText(t, c, chat("kept"), "A")
	put(t, c, chat("barred"), "B")
	barred := wantText(t, c, chat("barred"), "B")
	if held, err := c.Forget(barred.CID); !held || err != nil {
		t.Fatal(held, err)
	}
	wantText(t, c, chat("barred "), "")
	must(t, c.Revoke(identity(1).DID()))
	must(t, c.Admit(identity(2).DID()))
	closeChecked(t, c)

	c = openCache(t, c.config)
	if id, _ := entry.ParseID(kept.CID); c.index.Get(id).Usage.Hits != 1 {
		t.Error("the hit count was lost")
	}
	if _, ok := c.LookupHash(kept.QueryHash); ok {
		t.Error("the key of a question survived the restart")
	}
	wantText(t, c, chat("kept"), "A")
	if _, ok := c.LookupHash(kept.QueryHash); !ok {
		t.Error("an opened entry is not found by hash")
	}
	for want, raw := range map[error][]byte{
		entry.ErrForgotten: barred.Sealed,
		entry.ErrRevoked:   forge(t, identity(1), chat("Q"), "A", nil).Raw,
		nil:                forge(t, identity(2), chat("Q"), "A", nil).Raw,
	} {
		if err := (replica{c}).TakeRepaired(raw); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestANewQSpecStartsCleanAndAnotherMeshLosesNothing(t *testing.T) {
	dir := t.TempDir()
	for _, step := range []struct {
		config  Config
		entries int
	}{{Config{}, 0}, {Config{Mesh: "mistyped"}, 0}, {Config{}, 1}, {Config{QSpec: "paris/v2"}, 0}} {
		step.config.Dir = dir
		c := mustOpen(t, step.config)
		if _, ok := c.Lookup(chat("Q")); ok != (step.entries > 0) || c.Stats().Monster196884.Entries != step.entries {
			t.Errorf("%+v: hit %v, %+v", step.config, ok, c.Stats())
		}
		put(t, c, chat("Q"), "A")
		closeChecked(t, c)
	}
}

func TestOpenExplainsAStoreThatItCannotUse(t *testing.T) {
	for want, damage := range map[string]func(path string){
		`has format "2" and this build reads format 1`: func(path string) {
			db, err := bolt.Open(path, 0o600, nil)
			must(t, err)
			must(t, db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("format"), []byte("2")) }))
			must(t, db.Close())
		},
		"move the file away": func(path string) { must(t, os.WriteFile(path, bytes.Repeat([]byte("junk"), 9000), 0o600)) },
		"cannot open":        func(path string) { must(t, os.Truncate(path, int64(3*os.Getpagesize()))) },
	} {
		c := mustOpen(t, Config{})
		put(t, c, chat("Q"), "A")
		closeChecked(t, c)
		damage(storePath(c))
		before, _ := os.ReadFile(storePath(c))
		if _, err := Open(c.config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if after, _ := os.ReadFile(storePath(c)); !bytes.Equal(before, after) {
			t.Errorf("%s: the file was changed", want)
		}
	}
}

// spoil flips one bit in every copy of a record's bytes in the store, as a failing SD card could.
func spoil(t *testing.T, c *Cache, record []byte, at int) {
	file, err := os.ReadFile(storePath(c))
	must(t, err)
	flipped := bytes.Clone(record)
	flipped[at] ^= 1
	if !bytes.Contains(file, record) {
		t.Fatal("the store lacks the record")
	}
	must(t, os.WriteFile(storePath(c), bytes.ReplaceAll(file, record, flipped), 0o600))
}

func TestDamageIsReportedAndDestroysNoSoundRecord(t *testing.T) {
	const entries = 20
	c := mustOpen(t, Config{})
	must(t, c.Admit(identity(1).DID()))
	must(t, c.Revoke(identity(2).DID()))
	var victim *entry.Entry
	for i := range entries {
		victim = forge(t, identity(1), numbered(i), "A", nil)
		must(t, replica{c}.TakeRepaired(victim.Raw))
	}
	admission := c.trust.Records()[slices.IndexFunc(c.trust.Records(), func(r *trust.Record) bool { return r.Admitted })]
	closeChecked(t, c)
	sound, err := os.ReadFile(storePath(c))
	must(t, err)
	row, err := protobuf.Marshal(victim.Summary())
	must(t, err)

	type flip struct {
		record   []byte
		at, lost int
	}
	flips := []flip{{victim.Signature(), 0, 1}, {victim.ID[:], 0, 0}, {admission.Raw, len(admission.Raw) - 1, 0}}
	for at := 0; at < len(row); at += 17 {
		flips = append(flips, flip{row, at, 0})
	}
	for i, flip := range flips {
		must(t, os.WriteFile(storePath(c), sound, 0o600))
		spoil(t, c, flip.record, flip.at)
		var log bytes.Buffer
		config := c.config
		config.Log = slog.New(slog.NewTextHandler(&log, nil))
		reopened := mustOpen(t, config)
		must(t, reopened.Admit(identity(1).DID()))
		for n := range entries - flip.lost {
			wantText(t, reopened, numbered(n), "A")
		}
		_, err := os.Stat(storePath(c) + store.DamagedSuffix)
		if err != nil || !strings.Contains(log.String(), "store was damaged") || !errors.Is(reopened.trust.Check(identity(2).DID()), entry.ErrRevoked) {
			t.Errorf("flip %d: %v, log %q", i, err, &log)
		}
		closeChecked(t, reopened)
	}
}

func TestCheckFindsAnEntryThatRotsWhileOpenAndAReadDropsIt(t *testing.T) {
	c := openCache(t, Config{Trust: dids(1)})
	stored := forge(t, identity(1), chat("Q"), "A", nil)
	must(t, replica{c}.TakeRepaired(stored.Raw))
	must(t, c.flush())
	spoil(t, c, stored.Signature(), 0)
	if problems := c.Check().Problems; len(problems) != 1 || !strings.Contains(problems[0], stored.ID.String()) {
		t.Errorf("problems: %q", problems)
	}
	wantText(t, c, chat("Q"), "")
	must(t, replica{c}.TakeRepaired(stored.Raw))
	wantText(t, c, chat("Q"), "A")
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestDiskAndMemoryStayBounded(t *testing.T) {
	for name, config := range map[string]Config{"by count": {MaxEntries: 200}, "by bytes": {MaxBytes: 200 * 2000}} {
		t.Run(name, func(t *testing.T) {
			c, random, written := openCache(t, config), rand.New(rand.NewPCG(1, 2)), 0
			fill := func(times int) (heap, disk int64) {
				for range times {
					for range 200 {
						written++
						text := strings.Repeat("A", 1+random.IntN(1000))
						put(t, c, numbered(written), text)
						if written%4 == 0 {
							wantText(t, c, numbered(written), text)
						}
					}
					must(t, c.flush())
				}
				info, err := os.Stat(storePath(c))
				must(t, err)
				return liveHeap(), info.Size()
			}
			heap, disk := fill(10)
			laterHeap, laterDisk := fill(90)
			t.Logf("after 10 and 100 times the capacity: heap %d and %d KiB, file %d and %d KiB", heap>>10, laterHeap>>10, disk>>10, laterDisk>>10)
			if laterHeap > heap+512<<10 || laterDisk > 2*disk {
				t.Error("it keeps growing")
			}
		})
	}
}

const victimDirVariable = "FHSNODE_TEST_CACHE_VICTIM"

// writeUntilKilled says "saved" each time that a revocation and the entry before it are promised to be on disk.
func writeUntilKilled(t *testing.T, dir string) {
	c := mustOpen(t, Config{Dir: dir, MaxEntries: 64})
	for {

		for range 1 + rand.IntN(8) {
			put(t, c, numbered(rand.IntN(200)), strings.Repeat("A", 1+rand.IntN(6000)))
		}
		must(t, c.Revoke(identity(1).DID()))
		fmt.Println("saved")
	}
}

func TestTheStoreSurvivesKills(t *testing.T) {
	if dir := os.Getenv(victimDirVariable); dir != "" {
		writeUntilKilled(t, dir)
	}
	dir, random := t.TempDir(), rand.New(rand.NewPCG(3, 4))
	for kill := range 100 {
		victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		victim.Env = append(os.Environ(), victimDirVariable+"="+dir)
		output, err := victim.StdoutPipe()
		must(t, err)
		must(t, victim.Start())
		if kill%5 != 4 { // the others die while they start
			if line, _ := bufio.NewReader(output).ReadString('\n'); !strings.HasPrefix(line, "saved") {
				t.Fatalf("after %d kills the writer says %q", kill, line)
			}
		}
		time.Sleep(time.Duration(random.Int64N(int64(20 * time.Millisecond))))
		must(t, victim.Process.Kill())
		_ = victim.Wait()

		c := mustOpen(t, Config{Dir: dir, MaxEntries: 64, Trust: dids(1)})
		if stats := c.Stats(); len(stats.Refused) > 0 || stats.Monster196884.Entries == 0 || c.trust.Check(identity(1).DID()) == nil {
			t.Fatalf("after kill %d: %+v", kill, stats)
		}
		closeChecked(t, c)
	}
}

func TestADamagedFileGivesErrorsOrMissesAndNoCrash(t *testing.T) {
	c := mustOpen(t, Config{})
	for i := range 60 {
		put(t, c, numbered(i), fmt.Sprint("answer ", i))
	}
	closeChecked(t, c)
	sound, err := os.ReadFile(storePath(c))
	must(t, err)
	pageSize := os.Getpagesize()
	for page := range len(bytes.TrimRight(sound, "\x00"))/pageSize + 1 {
		for _, fill := range []func([]byte){
			func(content []byte) { clear(content) },
			func(content []byte) { _, _ = rand.NewChaCha8([32]byte{byte(page)}).Read(content[16:]) },
			func(content []byte) { content[page%16] ^= 1 << (page % 8) },
			func(content []byte) { content[15] ^= 0x40 }, // the page claims a billion more
		} {
			damaged := bytes.Clone(sound)
			fill(damaged[page*pageSize:][:pageSize])
			config := Config{Dir: t.TempDir(), Identity: identity(0)}
			must(t, os.WriteFile(filepath.Join(config.Dir, filepath.Base(storePath(c))), damaged, 0o600))
			reopened, err := Open(config)
			if err != nil {
				continue
			}
			reopened.Check()
			for i := range 60 {
				if hit, ok := reopened.Lookup(numbered(i)); ok && hit.Text != fmt.Sprint("answer ", i) {
					t.Errorf("page %d: question %d got %q", page, i, hit.Text)
				}
			}
			_, _ = reopened.Put(chat("Q"), answer("A"))
			_ = reopened.Close()
		}
	}
}
