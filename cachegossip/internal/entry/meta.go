package entry

import (
	"bytes"
	"cmp"
	"time"
	"unique"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// MaxSize bounds an encoded entry.
	MaxSize = 256 << 10
	// MaxLifetime bounds how long a writer may make its entry last.
	MaxLifetime = 30 * 24 * time.Hour
	// MaxName bounds a qspec id, a model's name and a tokenizer's.
	MaxName = 256

	version       = 1
	maxHeaderSize = 1024
)

// Origin is who wrote an entry, with what, and for whom.
type Origin struct {
	Mesh      MeshID
	QSpec     string
	Writer    proto.DID
	Model     string
	Params    uint64
	Tokenizer string
}

// Meta is all that can be known of an entry without its question.
type Meta struct {
	ID               ID
	Filing           Filing
	Size             int
	Created, Expires int64 // Unix microseconds

	origin unique.Handle[Origin] // thousands of entries share a few
}

// Origin tells where the entry comes from.
func (m *Meta) Origin() Origin { return m.origin.Value() }

// CheckTime refuses an entry that is not valid at now.
func (m *Meta) CheckTime(now time.Time) error {
	switch {
	case m.Expires <= now.UnixMicro():
		return ErrExpired
	case m.Created > now.Add(proto.MaxClockSkew).UnixMicro(), m.Expires-m.Created > MaxLifetime.Microseconds():
		return ErrFutureDated
	}
	return nil
}

// SameSlot reports whether two entries compete in the merge: one is kept per question, writer and model.
func (m *Meta) SameSlot(other *Meta) bool {
	a, b := m.Origin(), other.Origin()
	return m.Filing == other.Filing && a.Writer == b.Writer && a.Model == b.Model
}

// MergeOrder is negative if a wins a slot over b.
func MergeOrder(a, b *Meta) int {
	return cmp.Or(cmp.Compare(b.Expires, a.Expires), bytes.Compare(a.ID[:], b.ID[:]))
}

// ReadOrder is negative if a is served before b.
func ReadOrder(a, b *Meta) int {
	return cmp.Or(cmp.Compare(b.Origin().Params, a.Origin().Params), MergeOrder(a, b))
}

// Summary encodes m for a peer or for the store's index.
func (m *Meta) Summary() *pb.Summary {
	header, _ := m.header() // Its strings were decoded, so they are valid.
	return &pb.Summary{Id: m.ID[:], Size: uint32(m.Size), Header: header}
}

func (m *Meta) header() ([]byte, error) {
	origin := m.Origin()
	return protobuf.Marshal(&pb.Header{
		Version: version, Mesh: origin.Mesh[:], Filing: m.Filing[:], Qspec: origin.QSpec,
		Writer: string(origin.Writer), Model: origin.Model, ModelParams: origin.Params, Tokenizer: origin.Tokenizer,
		CreatedMicros: m.Created, ExpiresMicros: m.Expires, GatePassed: true,
	})
}

// ParseSummary reads a summary. Nothing in it is proven until the entry itself is verified.
func ParseSummary(summary *pb.Summary) (Meta, error) {
	if summary.GetSize() > MaxSize || len(summary.GetHeader()) > maxHeaderSize {
		return Meta{}, ErrTooLarge
	}
	var h pb.Header
	if err := protobuf.Unmarshal(summary.GetHeader(), &h); err != nil || h.GetVersion() == 0 {
		return Meta{}, ErrMalformed
	}
	switch {
	case h.GetVersion() != version:
		return Meta{}, ErrOtherVersion
	case len(summary.GetId()) != len(ID{}), summary.GetSize() == 0,
		len(h.GetMesh()) != len(MeshID{}), len(h.GetFiling()) != len(Filing{}),
		max(len(h.GetQspec()), len(h.GetWriter()), len(h.GetModel()), len(h.GetTokenizer())) > MaxName,
		h.GetCreatedMicros() <= 0, h.GetExpiresMicros() <= h.GetCreatedMicros():
		return Meta{}, ErrMalformed
	case !h.GetGatePassed():
		return Meta{}, ErrGateFailed
	}
	return Meta{
		ID: ID(summary.GetId()), Filing: Filing(h.GetFiling()), Size: int(summary.GetSize()),
		Created: h.GetCreatedMicros(), Expires: h.GetExpiresMicros(),
		origin: unique.Make(Origin{
			Mesh: MeshID(h.GetMesh()), QSpec: h.GetQspec(), Writer: proto.DID(h.GetWriter()),
			Model: h.GetModel(), Params: h.GetModelParams(), Tokenizer: h.GetTokenizer(),
		}),
	}, nil
}
