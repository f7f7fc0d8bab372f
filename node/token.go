package node

import (
	"bytes"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/fhsnode/fhsnode/node/internal/address"
)

const (
	tokenPrefix   = "fhs1-"
	secretSize    = 32
	maxTokenAddrs = 32
	maxTokenText  = 16 << 10
)

var errDamagedToken = errors.New("the token is cut short or mistyped: copy the whole of it again")

// Token makes its holder a member of a private swarm. It holds the swarm's secret, and addresses at
// which members may be found. Only Reveal gives the secret away: a Token that is printed, logged or
// encoded shows its ID. Make one with NewToken or ParseToken.
type Token struct {
	// secret is a function so that not even reflection can print it.
	secret func() []byte
	addrs  []multiaddr.Multiaddr
}

// NewToken starts a new swarm. The addresses are multiaddrs, with or without a peer id.
func NewToken(addrs ...string) (*Token, error) {
	secret := make([]byte, secretSize)
	_, _ = rand.Read(secret) // It never fails.
	return (&Token{secret: func() []byte { return secret }}).WithAddrs(addrs...)
}

// WithAddrs returns a token for the same swarm that holds these addresses instead.
func (t *Token) WithAddrs(addrs ...string) (*Token, error) {
	parsed, err := address.Parse("token's", addrs)
	if err != nil {
		return nil, err
	}
	changed := &Token{t.secret, parsed}
	if len(parsed) > maxTokenAddrs || len(changed.Reveal()) > maxTokenText {
		return nil, fmt.Errorf("a token holds at most %d addresses, and %d bytes", maxTokenAddrs, maxTokenText)
	}
	return changed, nil
}

// Reveal returns the text that ParseToken reads. Whoever sees it can join the swarm.
func (t *Token) Reveal() string {
	body := slices.Clone(t.secret())
	for _, addr := range t.addrs {
		body = protowire.AppendBytes(body, addr.Bytes())
	}
	// Without a checksum, a mistyped token would start a swarm of one.
	body = binary.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(body))
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(body)
}

// ParseToken reads what Reveal wrote, ignoring white space. Its errors never quote the text.
func ParseToken(text string) (*Token, error) {
	if len(text) > 2*maxTokenText {
		return nil, errors.New("the text is too long to be a token")
	}
	encoded, isToken := strings.CutPrefix(strings.Join(strings.Fields(text), ""), tokenPrefix)
	if !isToken {
		return nil, errors.New("that is not a swarm's token, which starts with " + tokenPrefix)
	}
	body, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	end := len(body) - crc32.Size
	if err != nil || end < secretSize || crc32.ChecksumIEEE(body[:end]) != binary.BigEndian.Uint32(body[end:]) {
		return nil, errDamagedToken
	}
	var addrs []string
	for rest := body[secretSize:end]; len(rest) > 0; {
		field, size := protowire.ConsumeBytes(rest)
		addr, err := multiaddr.NewMultiaddrBytes(field)
		if size < 0 || err != nil {
			return nil, errDamagedToken
		}
		addrs, rest = append(addrs, addr.String()), rest[size:]
	}
	return (&Token{secret: func() []byte { return body[:secretSize] }}).WithAddrs(addrs...)
}

// Addrs returns the addresses at which members may be found. A nil Token has none.
func (t *Token) Addrs() (texts []string) {
	if t != nil {
		for _, addr := range t.addrs {
			texts = append(texts, addr.String())
		}
	}
	return texts
}

// ID names the swarm and is safe to show. Tokens with one secret have one ID, and a nil Token has none.
func (t *Token) ID() string {
	if t == nil || t.secret == nil {
		return ""
	}
	return hex.EncodeToString(t.key("id")[:6])
}

// Derive returns a secret that all members share for one purpose, such as naming a cache's mesh.
// It tells nothing about the swarm's own secret, or about the one for any other purpose.
func (t *Token) Derive(purpose string) string { return hex.EncodeToString(t.key("derived " + purpose)) }

func (t *Token) key(purpose string) []byte {
	key, _ := hkdf.Key(sha256.New, t.secret(), nil, "fhsnode swarm "+purpose, secretSize) // It fails only for a far longer key.
	return key
}

// String shows the ID and never the secret.
func (t *Token) String() string { return "swarm " + t.ID() }

// MarshalText keeps the secret out of JSON and logs. Store what Reveal returns.
func (t *Token) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

func (t *Token) sameSecret(other *Token) bool {
	if t == nil || other == nil {
		return t == other
	}
	return bytes.Equal(t.secret(), other.secret())
}

func (t *Token) validate() error {
	if t != nil && t.secret == nil {
		return errors.New("the Token is empty: make it with NewToken or ParseToken")
	}
	return nil
}
