package entry

import (
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"

	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multihash"
)

// MeshID stands for a mesh's name on the wire, since the name is part of every sealing key.
type MeshID [16]byte

// MeshOf hashes a mesh's name.
func MeshOf(name string) MeshID {
	sum := sha256.Sum256([]byte("fhsnode/cache/mesh/v1\x00" + name))
	return MeshID(sum[:len(MeshID{})])
}

func (m MeshID) String() string { return hex.EncodeToString(m[:]) }

// Filing is the public name of a question. It tells nothing to someone who cannot guess the question.
type Filing [32]byte

// Key finds and opens the entries of one question.
type Key struct {
	Filing Filing
	secret [32]byte
}

// DeriveKey gives the key of a prompt's tokens under a quality spec in a mesh.
func DeriveKey(mesh, qspec string, tokens []uint32) Key {
	material, err := hkdf.Key(sha256.New, queryBytes(qspec, tokens), []byte("fhsnode/cache/salt/v1\x00"+mesh), "filing, sealing", 64)
	if err != nil {
		panic(err) // HKDF refuses only a longer output than this.
	}
	return Key{Filing: Filing(material[:32]), secret: [32]byte(material[32:])}
}

func queryBytes(qspec string, tokens []uint32) []byte {
	out, _ := binary.Append([]byte(qspec+"\x00"), binary.LittleEndian, tokens) // A slice of integers always encodes.
	return out
}

// ID is the SHA-256 of an entry's bytes. People see it as a CID.
type ID [sha256.Size]byte

func (id ID) String() string {
	return cid.NewCidV1(cid.Raw, append(multihash.Multihash{multihash.SHA2_256, sha256.Size}, id[:]...)).String()
}

// ParseID reads what ID.String wrote.
func ParseID(text string) (ID, error) {
	if parsed, err := cid.Decode(text); err == nil {
		hash, err := multihash.Decode(parsed.Hash())
		if err == nil && hash.Code == multihash.SHA2_256 && len(hash.Digest) == sha256.Size {
			return ID(hash.Digest), nil
		}
	}
	return ID{}, fmt.Errorf("%.80q is not the CID of a cache entry; those start with bafkrei", text)
}

// Hex is for an ID that is no entry's, such as the digest of a set.
func (id ID) Hex() string { return hex.EncodeToString(id[:]) }
