package model_test

import (
	"os"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/model"
)

func TestAWatcherFollowsADownloadThatATerminalShowsAsABar(t *testing.T) {
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil {
		t.Skipf("needs a terminal: %v", err)
	}
	defer terminal.Close()
	write(t, ggufRepo(t, ""), "x.gguf", "GGUF"+strings.Repeat(" ", 11<<20))
	var last string
	store := model.Store{Progress: terminal}.Watching(func(line string) { last = line })
	if _, err := store.Resolve(t.Context(), "owner/x"); err != nil || !strings.HasSuffix(last, "100%") {
		t.Errorf("the last line is %q, and the error %v", last, err)
	}
}
