package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAStateFolderThatFailsIsNotTakenForNoSwarm(t *testing.T) {
	home := t.TempDir()
	t.Setenv("XDG_STATE_HOME", home)
	if token, err := (tokenFlags{}).load(); token != nil || err != nil {
		t.Fatalf("with no saved swarm: %v", err)
	}
	// A link to itself fails as a stale network mount does: with neither "not found" nor "not allowed".
	if err := os.Symlink("fhsnode", filepath.Join(home, "fhsnode")); err != nil {
		t.Skip(err)
	}
	if _, err := (tokenFlags{}).load(); err == nil {
		t.Error("the node would have left its swarm")
	}
}
