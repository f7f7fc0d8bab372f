package cachecontrol

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/proto"
)

func serve(t *testing.T, dir string) (cache *cachegossip.Cache, stop func()) {
	cache, err := cachegossip.Open(cachegossip.Config{Dir: dir, Identity: proto.NewIdentity()})
	if err != nil {
		t.Fatal(err)
	}
	stopServing, err := Serve(dir, cache)
	if err != nil {
		t.Fatal(err)
	}
	stop = sync.OnceFunc(func() {
		stopServing()
		cache.Close()
	})
	t.Cleanup(stop)
	return cache, stop
}

func TestCommandsReachTheCache(t *testing.T) {
	dir, other := t.TempDir(), string(proto.NewIdentity().DID())
	cache, _ := serve(t, dir)
	cid, err := cache.Put(cachegossip.Question{Tokens: []uint32{1}},
		cachegossip.Answer{Text: "A", FinishReason: "stop", Attestation: cachegossip.Attestation{Pass: true}})
	if err != nil {
		t.Fatal(err)
	}
	send := func(command Command, argument string) Reply {
		t.Helper()
		reply, err := Send(t.Context(), dir, command, argument)
		if err != nil {
			t.Fatal(err)
		}
		return reply
	}
	for command, want := range map[Command]string{Admit: other + " 0 trusted", Revoke: other + " 0 not trusted"} {
		send(command, other)
		var table strings.Builder
		if err := PrintStats(&table, send(Stats, "").Stats); err != nil || !strings.Contains(strings.Join(strings.Fields(table.String()), " "), want) {
			t.Errorf("after %s: %v\n%s", command, err, &table)
		}
	}
	if report := send(Check, "").Report; report.Entries != 1 || report.Admissions != 1 || report.Problems != nil {
		t.Errorf("%+v", report)
	}
	if !send(Forget, cid).Held || send(Forget, cid).Held {
		t.Error("forget must find the entry once")
	}
	for command, want := range map[Command]string{Admit: "DID", Forget: "not the CID", "burn": "does not know"} {
		if _, err := Send(t.Context(), dir, command, "nonsense"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", command, err)
		}
	}
}

func TestTheSocketIsPrivateAtAnyDepth(t *testing.T) {
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), strings.Repeat("deep", 40))} {
		// What a killed node leaves behind.
		if err := errors.Join(os.MkdirAll(filepath.Dir(socketPath(dir)), 0o777), os.WriteFile(socketPath(dir), nil, 0o666)); err != nil {
			t.Fatal(err)
		}
		_, stop := serve(t, dir)
		socket, err := filepath.EvalSymlinks(socketPath(dir))
		if err != nil {
			t.Fatal(err)
		}
		for _, path := range []string{socket, filepath.Dir(socket)} {
			if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
				t.Errorf("%s: %v, %v", path, info, err)
			}
		}
		if _, err := Send(t.Context(), dir, Stats, ""); err != nil {
			t.Error(err)
		}
		stop()
		if _, err := Send(t.Context(), dir, Stats, ""); !errors.Is(err, ErrNotRunning) {
			t.Errorf("after the node stopped: %v", err)
		}
	}
}
