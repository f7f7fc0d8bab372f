// Package layout guards the import graph that docs/architecture.md describes.
package layout

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/fhsnode/fhsnode/"

// place returns the folder that a package belongs to, and that folder's floor.
func place(pkg string) (folder string, floor int) {
	for floor, folders := range [][]string{
		{"internal/atomicfile"},
		{"proto", "internal/model", "internal/tether"},
		{"beacon", "pulse", "cachegossip", "internal/engine", "internal/embedder"},
		{"mission"},
		{"node", "star", "embedsat"},
	} {
		for _, folder := range folders {
			if strings.HasPrefix(pkg+"/", folder+"/") {
				return folder, floor - 1
			}
		}
	}
	if rest, ok := strings.CutPrefix(pkg, "internal/"); ok {
		name, _, _ := strings.Cut(rest, "/")
		return "internal/" + name, 4
	}
	return pkg, 5
}

func TestImportsRunOnlyDownward(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil || !strings.Contains(string(listing), module+"cmd/fhsnode") {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		importer := strings.TrimPrefix(paths[0], module)
		folder, floor := place(importer)
		for _, path := range paths[1:] {
			imported, ours := strings.CutPrefix(path, module)
			if !ours {
				continue
			}
			if importedFolder, importedFloor := place(imported); importedFolder != folder && importedFloor >= floor {
				t.Errorf("%s, on floor %d, imports %s, on floor %d", importer, floor, imported, importedFloor)
			}
			if strings.HasSuffix(imported, "test") && !strings.HasSuffix(importer, "test") {
				t.Errorf("%s imports %s, which is for tests", importer, imported)
			}
		}
	}
}

// Most of the binary is resident in an idle node, so what it links but never runs costs memory.
func TestTheBinaryLeavesOutLibp2psDefaultTransports(t *testing.T) {
	listing, err := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"cmd/fhsnode").Output()
	if err != nil || !strings.Contains(string(listing), module+"node") {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(listing)) {
		if paths := strings.Fields(line); slices.Contains(paths[1:], "github.com/libp2p/go-libp2p") {
			t.Errorf("%s imports libp2p's root package, which links WebRTC and WebTransport", paths[0])
		}
	}
}
