// Package layout guards the import graph that docs/architecture.md describes.
package layout

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/fhsnode/fhsnode/"

// floors holds the top-level folders, from the ground up.
var floors = [][]string{
	{"proto", "internal"},
	{"beacon", "pulse", "cachegossip"},
	{"mission"},
	{"node", "star", "embedsat"},
	{"fleet"},
	{"gateway"},
	{"cmd", "examples", "test"},
}

// place returns the top-level folder of a package, and that folder's floor or -1.
func place(pkg string) (folder string, floor int) {
	folder, _, _ = strings.Cut(pkg, "/")
	return folder, slices.IndexFunc(floors, func(folders []string) bool { return slices.Contains(folders, folder) })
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
		if floor < 0 {
			t.Errorf("%s is in a top-level folder that has no floor", importer)
		}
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
