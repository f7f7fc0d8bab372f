package cachegossip

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
)

// delegated runs the test in a process of its own, unless this is that process.
// A limit on files would otherwise also break the log that go test keeps.
func delegated(t *testing.T) bool {
	const variable = "CACHE_TEST_DELEGATED"
	if os.Getenv(variable) != "" {
		return false
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"=1")
	if output, err := child.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Errorf("%v\n%s", err, output)
	}
	return true
}

// limitFiles makes every write past size fail in this process, as on a full disk.
func limitFiles(t *testing.T, size uint64) (lift func()) {
	var usual syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: usual.Max}))
	lift = func() { must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }
	t.Cleanup(lift)
	return lift
}

func TestAFullDiskCostsOnlyCacheWrites(t *testing.T) {
	if delegated(t) {
		return
	}
	c := openCache(t, Config{Trust: dids(1)})
	put(t, c, chat("before"), "A")
	must(t, replica{c}.TakeGossiped(forge(t, identity(1), chat("poisoned"), "B", nil).Raw))
	must(t, c.flush())

	lift := limitFiles(t, 1<<20)
	var err error
	for i := 0; i < 1000 && err == nil; i++ {
		_, err = c.Put(numbered(i), answer(strings.Repeat("A", 30_000)))
	}
	if !errors.Is(err, entry.ErrDisk) || !c.Stats().DiskFailing || c.store.Backlog() > maxBacklog+MaxEntrySize {
		t.Fatalf("got %v with %d bytes waiting", err, c.store.Backlog())
	}
	wantText(t, c, chat("before"), "A")
	if err := c.Revoke(identity(1).DID()); err == nil || !strings.Contains(err.Error(), "in force") {
		t.Errorf("revoking: %v", err)
	}
	wantText(t, c, chat("poisoned"), "")

	lift()
	must(t, c.flush())
	put(t, c, chat("after"), "C")
	if c.Stats().DiskFailing {
		t.Error("it has not recovered")
	}
}

func TestAFullDiskLeavesNoHalfMadeStore(t *testing.T) {
	if delegated(t) {
		return
	}
	config := Config{Dir: t.TempDir(), Identity: identity(0)}
	lift := limitFiles(t, 5000)
	_, err := Open(config)
	lift()
	if !errors.Is(err, syscall.EFBIG) {
		t.Fatalf("got %v", err)
	}
	put(t, openCache(t, config), chat("Q"), "A")
}

func TestASalvageThatFindsTheDiskFullLeavesNoFileOpen(t *testing.T) {
	if delegated(t) {
		return
	}
	c := mustOpen(t, Config{})
	put(t, c, chat("damaged"), "A")
	put(t, c, chat("sound"), "B")
	victim := wantText(t, c, chat("damaged"), "A")
	closeChecked(t, c)
	spoil(t, c, victim.Signature, 0)

	lift := limitFiles(t, uint64(4*os.Getpagesize())) // An empty bbolt file fits, and its buckets do not.
	_, err := Open(c.config)
	lift()
	if !errors.Is(err, ErrStore) {
		t.Fatalf("got %v", err)
	}
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	must(t, err)
	for _, descriptor := range descriptors {
		if file, _ := os.Readlink(descriptor); strings.HasPrefix(file, c.config.Dir) {
			t.Errorf("%s is still open", file)
		}
	}
	wantText(t, openCache(t, c.config), chat("sound"), "B")
}
