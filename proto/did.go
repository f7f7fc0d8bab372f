package proto

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"strings"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multibase"
)

// DID names a node by its Ed25519 public key: "did:key:z6Mk…".
type DID string

const (
	didPrefix    = "did:key:"
	didLength    = 56
	ed25519Codec = "\xed\x01"
)

func didFromKey(key ed25519.PublicKey) DID {
	return DID(didPrefix + multibase.MustNewEncoder(multibase.Base58BTC).Encode(append([]byte(ed25519Codec), key...)))
}

// DIDFromPeer returns the DID of a libp2p peer, which must have an Ed25519 key.
func DIDFromPeer(id peer.ID) (DID, error) {
	key, err := id.ExtractPublicKey()
	if err != nil || key.Type() != crypto.Ed25519 {
		return "", Errorf(NotIdentified, "peer %s has no Ed25519 key", id)
	}
	raw, err := key.Raw()
	if err != nil {
		return "", err
	}
	return didFromKey(raw), nil
}

// PublicKey returns the key that the DID spells.
func (d DID) PublicKey() (ed25519.PublicKey, error) {
	// The length comes first: decoding base 58 takes quadratic time.
	if len(d) == didLength && strings.HasPrefix(string(d), didPrefix+"z") {
		_, raw, err := multibase.Decode(string(d[len(didPrefix):]))
		if key, ok := bytes.CutPrefix(raw, []byte(ed25519Codec)); err == nil && ok && len(key) == ed25519.PublicKeySize {
			return key, nil
		}
	}
	return nil, Errorf(NotIdentified, "%.80q is not a DID such as `fhsnode id` prints (did:key:z6Mk…)", string(d))
}

// PeerID returns the libp2p peer that holds the DID's key.
func (d DID) PeerID() (peer.ID, error) {
	raw, err := d.PublicKey()
	if err != nil {
		return "", err
	}
	key, err := crypto.UnmarshalEd25519PublicKey(raw)
	if err != nil {
		return "", err
	}
	return peer.IDFromPublicKey(key)
}

// Verify checks that the DID's key signed message.
func (d DID) Verify(message, signature []byte) error {
	key, err := d.PublicKey()
	if err != nil {
		return err
	}
	if !ed25519.Verify(key, message, signature) {
		return Errorf(InvalidSignature, "the signature is not %s's", d)
	}
	return nil
}

// Short abbreviates the DID for people.
func (d DID) Short() string {
	if len(d) != didLength {
		return string(d)
	}
	return "…" + string(d[didLength-8:])
}

// UnmarshalText accepts only a well-formed DID.
func (d *DID) UnmarshalText(text []byte) error {
	did := DID(bytes.TrimSpace(text))
	if _, err := did.PublicKey(); err != nil {
		return errors.New(AsError(err).Message)
	}
	*d = did
	return nil
}
