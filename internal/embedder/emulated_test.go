//go:build linux

package embedder

import (
	"os"
	"os/exec"
	"regexp"
	"testing"
)

// TestOtherCPUs runs the tests that depend on a kernel on the oldest CPU that it is meant for,
// where an instruction from a later one is a crash. It needs qemu-user.
func TestOtherCPUs(t *testing.T) {
	if testing.Short() {
		t.Skip("cross-compiles the tests and emulates them")
	}
	const cortexA53, cortexA76, haswell = "qemu-aarch64 -cpu cortex-a53", "qemu-aarch64 -cpu cortex-a76", "qemu-x86_64 -cpu Haswell"
	for _, c := range []struct{ name, arch, emulator, pkg, tests, kernel string }{
		{"avx2 kernels", "amd64", haswell, "./kernel", "", "avx2"},
		{"neon kernels", "arm64", cortexA53, "./kernel", "", "neon"},
		{"neon forward pass", "arm64", cortexA53, ".", "TestTinyQwen2Matches|VectorsDoNotDepend", "neon"},
		{"dotprod kernels", "arm64", cortexA76, "./kernel", "", "dotprod"},
		{"dotprod forward pass", "arm64", cortexA76, ".", "TestTinyQwen2Matches|VectorsDoNotDepend", "dotprod"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := exec.CommandContext(t.Context(), "go", "test", "-short", "-v", "-exec", c.emulator, "-run", "("+c.tests+")/"+c.kernel+"/int8", c.pkg)
			cmd.Env = append(os.Environ(), "GOARCH="+c.arch, "CGO_ENABLED=0")
			output, err := cmd.CombinedOutput()
			if err != nil || !regexp.MustCompile(`--- PASS: \w+/`+c.kernel).Match(output) {
				t.Fatalf("%v\n%s", err, output)
			}
		})
	}
}
