package embedder

import (
	"os"

	"github.com/fhsnode/fhsnode/internal/embedder/kernel"
)

func emulated() bool { return os.Getenv("QEMU_CPU") != "" }

func available(name string) bool {
	_, err := kernel.Choose(name)
	return err == nil
}
