package node

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/libp2p/go-libp2p/core/crypto"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fhsnode/fhsnode/internal/atomicfile"
	"github.com/fhsnode/fhsnode/proto"
)

const maxIdentityFile = 4096

// identityFile is the form that galaxIA's nodes use. Both fields hold a libp2p private key.
type identityFile struct {
	PrivateKeyHex string `json:"privateKeyHex"`
	// AtlasKey is how Atlas writes it, in base64.
	AtlasKey []byte `json:"key,omitempty"`
}

// LoadIdentity reads an identity file, and makes one that only its owner can read if there is none.
// It never overwrites a file.
func LoadIdentity(path string) (*proto.Identity, error) {
	text, err := readText(path, maxIdentityFile)
	if errors.Is(err, fs.ErrNotExist) {
		err = createIdentity(path)
		if err == nil || errors.Is(err, fs.ErrExist) {
			text, err = readText(path, maxIdentityFile)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("identity file: %w", err)
	}
	identity, err := parseIdentity(text)
	if err != nil {
		return nil, fmt.Errorf("the identity file %s is damaged (%w): restore it from a backup, or move it away to get a new DID", path, err)
	}
	return identity, nil
}

// readText returns up to limit bytes of a file as UTF-8, whichever byte order mark an editor gave it.
func readText(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(transform.NewReader(io.LimitReader(file, limit), unicode.BOMOverride(transform.Nop)))
}

func parseIdentity(text []byte) (_ *proto.Identity, err error) {
	var stored identityFile
	// The decoders' own messages would quote the key.
	if json.Unmarshal(text, &stored) != nil || (stored.PrivateKeyHex == "" && stored.AtlasKey == nil) {
		return nil, errors.New(`it is not JSON with a "privateKeyHex" or a "key"`)
	}
	encoded := stored.AtlasKey
	if stored.PrivateKeyHex != "" {
		encoded, err = hex.DecodeString(stored.PrivateKeyHex)
		if err != nil {
			return nil, errors.New("its key is not hexadecimal")
		}
	}
	key, err := crypto.UnmarshalPrivateKey(encoded)
	if err != nil {
		return nil, errors.New("its key is not a whole libp2p private key")
	}
	return proto.IdentityFromKey(key)
}

// createIdentity links a finished file into place: unlike a rename, that fails if another process got there first.
func createIdentity(path string) error {
	encoded, err := crypto.MarshalPrivateKey(proto.NewIdentity().PrivKey())
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".identity-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	err = json.NewEncoder(file).Encode(identityFile{PrivateKeyHex: hex.EncodeToString(encoded)})
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	defer atomicfile.SyncFolder(filepath.Dir(path))
	return os.Link(file.Name(), path)
}
