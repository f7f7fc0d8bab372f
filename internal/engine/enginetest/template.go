package enginetest

import (
	_ "embed" // For the template.
	"os"
	"path/filepath"
	"testing"
)

//go:embed tools.jinja
var toolTemplate []byte

// ToolTemplate returns a file for llama-server's --chat-template-file. With it, and after two example
// calls in the history, SmolLM2 calls tools; its own template ignores them.
func ToolTemplate(t testing.TB) string {
	path := filepath.Join(t.TempDir(), "tools.jinja")
	if err := os.WriteFile(path, toolTemplate, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
