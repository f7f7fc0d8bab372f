package proto

import (
	"crypto/ed25519"
	"crypto/rand"
	"errors"

	"github.com/libp2p/go-libp2p/core/crypto"
)

// Identity is a node's Ed25519 key, which is both its libp2p key and its DID.
type Identity struct {
	key ed25519.PrivateKey
	did DID
}

// NewIdentity makes a random identity.
func NewIdentity() *Identity {
	var seed [ed25519.SeedSize]byte
	_, _ = rand.Read(seed[:]) // It never fails.
	return IdentityFromSeed(seed)
}

// IdentityFromSeed returns the identity that an Ed25519 seed gives.
func IdentityFromSeed(seed [ed25519.SeedSize]byte) *Identity {
	key := ed25519.NewKeyFromSeed(seed[:])
	return &Identity{key: key, did: didFromKey(ed25519.PublicKey(key[ed25519.SeedSize:]))}
}

// IdentityFromKey returns the identity of a libp2p private key.
func IdentityFromKey(key crypto.PrivKey) (*Identity, error) {
	if key.Type() != crypto.Ed25519 {
		return nil, errors.New("the key is not an Ed25519 key")
	}
	raw, err := key.Raw()
	if err != nil {
		return nil, err
	}
	identity := IdentityFromSeed([ed25519.SeedSize]byte(raw))
	if !identity.key.Equal(ed25519.PrivateKey(raw)) {
		return nil, errors.New("the key's public half does not belong to its private half")
	}
	return identity, nil
}

// DID returns the identity's name.
func (i *Identity) DID() DID { return i.did }

// Sign signs message as it is, with no hash first.
func (i *Identity) Sign(message []byte) []byte { return ed25519.Sign(i.key, message) }

// PrivKey returns the identity as a libp2p key.
func (i *Identity) PrivKey() crypto.PrivKey {
	key, _ := crypto.UnmarshalEd25519PrivateKey(i.key) // It checks only the length.
	return key
}
