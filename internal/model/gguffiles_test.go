package model_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fhsnode/fhsnode/internal/model"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

// ggufRepo serves the named files as owner/x, and returns their folder.
func ggufRepo(t *testing.T, names string) string {
	t.Helper()
	dir := t.TempDir()
	for name := range strings.FieldsSeq(names) {
		if err := os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o750); err != nil {
			t.Fatal(err)
		}
		write(t, dir, name, "GGUF")
	}
	modeltest.NewHub(t, "owner/x", dir).Use(t)
	return dir
}

func TestAHelperFileIsNeverChosenAsTheModel(t *testing.T) {
	for _, helper := range []string{
		"MTP/x-Q8_0-MTP.gguf", "MTP/x-Q8_0.gguf", "x-Q8_0-MTP.gguf", "mtp-x-Q8_0.gguf", "eagle3-x-Q8_0.gguf", "dflash-x-Q8_0.gguf",
		"dspark-x-Q8_0.gguf", "imatrix-Q8_0.gguf", "MMPROJ-x-Q8_0.gguf",
	} {
		ggufRepo(t, helper+" x-Q8_0.gguf")
		for _, ref := range []string{"owner/x", "owner/x:Q8_0"} {
			if got := resolve(t, ref).GGUF; !strings.HasSuffix(got, filepath.Join("01234567", "x-Q8_0.gguf")) {
				t.Errorf("beside %s, %s gives %s", helper, ref, got)
			}
		}
	}
	ggufRepo(t, "x-MTP-Q8_0.gguf x-MTP-Q4_0.gguf")
	if got := resolve(t, "owner/x").GGUF; filepath.Base(got) != "x-MTP-Q8_0.gguf" {
		t.Errorf("a model with a drafter built in gives %s", got)
	}
}

func TestADrafterThatWasRememberedAsTheDefaultIsDropped(t *testing.T) {
	const drafter = "MTP/x-Q8_0-MTP.gguf"
	ggufRepo(t, drafter+" x-Q8_0.gguf")
	snapshot := strings.TrimSuffix(resolve(t, "owner/x:"+drafter).GGUF, filepath.FromSlash("/"+drafter))
	write(t, filepath.Join(snapshot, "..", "..", ".fhsnode-v1"), filepath.Base(snapshot), drafter)
	if got := resolve(t, "owner/x").GGUF; got != filepath.Join(snapshot, "x-Q8_0.gguf") {
		t.Errorf("the default is %s", got)
	}
}

func TestATieListsTheFiles(t *testing.T) {
	ggufRepo(t, "x-base-Q8_0.gguf x-chat-Q8_0.gguf")
	for _, ref := range []string{"owner/x", "owner/x:Q8_0"} {
		_, err := model.Store{}.Resolve(t.Context(), ref)
		wantError(t, err, "x-base-Q8_0.gguf", "x-chat-Q8_0.gguf")
	}
}

func TestAModelComesWithItsProjector(t *testing.T) {
	for projectors, want := range map[string]string{
		"":                   ".",
		"mmproj-x-Q8_0.gguf": "mmproj-x-Q8_0.gguf",
		"mmproj-BF16.gguf mmproj-F16.gguf mmproj-F32.gguf": "mmproj-F16.gguf",
		"mmproj-x-f16.gguf mmproj-y-f16.gguf":              ".",
	} {
		folder := ggufRepo(t, "x-Q8_0.gguf "+projectors)
		for _, ref := range []string{"owner/x", folder} {
			if got := resolve(t, ref).Projector; filepath.Base(got) != want {
				t.Errorf("%s with %q has the projector %q", ref, projectors, got)
			}
		}
	}
}

func TestAnotherClientThatMovesTheBranchChangesNothing(t *testing.T) {
	modeltest.NewHub(t, "owner/name", modeltest.TinyQwen2(t)).Use(t)
	first := resolve(t, "owner/name")
	moveBranch := func() { write(t, filepath.Join(first.Dir, "..", "..", "refs"), "main", strings.Repeat("f", 40)) }

	// A download of a version that kept no record is adopted at the next start.
	records := filepath.Join(os.Getenv("XDG_CACHE_HOME"), "fhsnode", "models", "commits")
	if err := os.RemoveAll(records); err != nil {
		t.Fatal(err)
	}
	resolve(t, "owner/name")
	moveBranch()
	if again := resolve(t, "owner/name"); again != first {
		t.Errorf("the model was in %s, and is now in %s", first.Dir, again.Dir)
	}

	write(t, filepath.Join(records, "models--owner--name"), "main", "damaged")
	_, err := model.Store{}.Resolve(t.Context(), "owner/name")
	wantError(t, err, "damaged", records)
}
