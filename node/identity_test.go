package node

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/fhsnode/fhsnode/proto"
)

const (
	testKeyHex = "080112400707070707070707070707070707070707070707070707070707070707070707ea4a6c63e29c520abef5507b132ec5f9954776aebebe7b92421eea691446d22c"
	testDID    = "did:key:z6MkvDqGT54cXesYGvABpF1UapVNwjCqRcafi4Px6Thv5T3Z"
)

func fileWith(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "identity.json")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestGalaxIAsIdentityFilesAreRead(t *testing.T) {
	key, _ := hex.DecodeString(testKeyHex)
	plain := "{\r\n  \"privateKeyHex\": \"" + testKeyHex + "\"\r\n}\r\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	for _, content := range []string{plain, "\ufeff" + plain, utf16, `{"key":"` + base64.StdEncoding.EncodeToString(key) + `"}`} {
		if identity, err := LoadIdentity(fileWith(t, content)); err != nil || identity.DID() != testDID {
			t.Errorf("%q: %v", content, err)
		}
	}
}

func TestADamagedIdentityIsNamedAndKept(t *testing.T) {
	wrap := func(key string) string { return `{"privateKeyHex":"` + key + `"}` }
	for _, content := range []string{"", "{}", wrap(testKeyHex)[:90], wrap(testKeyHex[:90]), wrap(testKeyHex + "zz"), wrap(testKeyHex[:len(testKeyHex)-2] + "00")} {
		path := fileWith(t, content)
		_, err := LoadIdentity(path)
		if kept, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "0707") || string(kept) != content {
			t.Errorf("%q: %v", content, err)
		}
	}
}

// Docker makes a folder of a mounted file that is missing.
func TestAnIdentityThatCannotBeReadIsNotCalledDamaged(t *testing.T) {
	if _, err := LoadIdentity(t.TempDir()); err == nil || strings.Contains(err.Error(), "is damaged") {
		t.Error(err)
	}
}

func TestProcessesThatStartTogetherGetOnePrivateIdentity(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "identity.json")
	dids := make([]proto.DID, 8)
	var loading sync.WaitGroup
	for i := range dids {
		loading.Go(func() {
			if identity, err := LoadIdentity(path); err == nil {
				dids[i] = identity.DID()
			}
		})
	}
	loading.Wait()
	for _, did := range dids {
		if did == "" || did != dids[0] {
			t.Fatalf("got %v", dids)
		}
	}
	info, _ := os.Stat(path)
	text, _ := os.ReadFile(path)
	if files, _ := os.ReadDir(filepath.Dir(path)); info.Mode().Perm() != 0o600 || len(files) != 1 || !strings.HasPrefix(string(text), `{"privateKeyHex":"08011240`) {
		t.Errorf("mode %s, among %d files", info.Mode(), len(files))
	}
}

func TestNoFlippedBitGivesAnotherIdentity(t *testing.T) {
	sound := []byte(`{"privateKeyHex":"` + testKeyHex + `"}`)
	for bit := range 8 * len(sound) {
		damaged := bytes.Clone(sound)
		damaged[bit/8] ^= 1 << (bit % 8)
		if identity, err := parseIdentity(damaged); err == nil && identity.DID() != testDID {
			t.Errorf("%s gives %s", damaged, identity.DID())
		}
	}
}
