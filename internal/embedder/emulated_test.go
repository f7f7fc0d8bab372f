package embedder

import "os"

func emulated() bool { return os.Getenv("QEMU_CPU") != "" }
