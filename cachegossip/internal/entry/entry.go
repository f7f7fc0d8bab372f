// Package entry is the cache's unit: one answer, sealed under its question and signed by its writer.
package entry

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"math"
	"strings"
	"time"
	"unique"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	domain = Domain("fhsnode/cache/entry/v1")
	// paddingStep hides the exact length of a prompt and its answer.
	paddingStep = 256
)

// Entry is well-formed, and no more than that until Verify has passed.
type Entry struct {
	Meta
	Raw    []byte
	record *pb.Signed
}

// Draft is an entry before it is sealed.
type Draft struct {
	Origin           Origin
	Created, Expires time.Time
	Body             *pb.Body
}

// Seal encrypts and signs a draft. It does not judge the answer: see CheckAnswer.
func Seal(signer *proto.Identity, key Key, draft Draft) (*Entry, error) {
	meta := Meta{Filing: key.Filing, Created: draft.Created.UnixMicro(), Expires: draft.Expires.UnixMicro(), origin: unique.Make(draft.Origin)}
	header, err := meta.header()
	if err != nil {
		return nil, ErrMalformed
	}
	plain, err := protobuf.Marshal(pad(draft.Body))
	if err != nil {
		return nil, ErrMalformed
	}
	raw, err := domain.Sign(signer, header, key.aead().Seal(nil, nil, plain, header))
	if err != nil {
		return nil, err
	}
	return Parse(raw)
}

// pad fills body up to a whole number of steps. At least 128 bytes are added, so that
// the padding field's own tag and length always take three.
func pad(body *pb.Body) *pb.Body {
	const least, framing = 128, 3
	body.Padding = nil
	size := protobuf.Size(body) + framing + least
	body.Padding = make([]byte, least+(paddingStep-size%paddingStep)%paddingStep)
	return body
}

// Parse reads an entry, which keeps raw.
func Parse(raw []byte) (*Entry, error) {
	record, err := DecodeSigned(raw, MaxSize)
	if err != nil {
		return nil, err
	}
	id := sha256.Sum256(raw)
	meta, err := ParseSummary(&pb.Summary{Id: id[:], Size: uint32(len(raw)), Header: record.GetHeader()})
	if err != nil {
		return nil, err
	}
	return &Entry{Meta: meta, Raw: raw, record: record}, nil
}

// Verify checks the writer's signature.
func (e *Entry) Verify() error { return domain.Verify(e.Origin().Writer, e.record) }

// Signature is the writer's signature.
func (e *Entry) Signature() []byte { return e.record.GetSignature() }

// Open decrypts the entry and checks that its answer is whole.
func (e *Entry) Open(key Key) (*pb.Body, error) {
	plain, err := key.aead().Open(nil, nil, e.record.GetSealed(), e.record.GetHeader())
	if err != nil {
		return nil, ErrUnopenable
	}
	body := new(pb.Body)
	if err := protobuf.Unmarshal(plain, body); err != nil {
		return nil, ErrMalformed
	}
	body.Padding = nil
	return body, CheckAnswer(body)
}

// CheckAnswer refuses a body that must never be served, whoever signed it.
func CheckAnswer(body *pb.Body) error {
	switch {
	case len(body.GetQueryTokens()) == 0, math.IsNaN(body.GetGateLogit()), math.IsInf(body.GetGateLogit(), 0):
		return ErrMalformed
	case body.GetFinishReason() != "stop", strings.TrimSpace(body.GetAnswerText()) == "":
		return ErrCutOff
	}
	return nil
}

func (k Key) aead() cipher.AEAD {
	block, _ := aes.NewCipher(k.secret[:]) // The key's length is fixed.
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}
