package trust

import (
	"bytes"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	domain  = entry.Domain("fhsnode/cache/admission/v1")
	version = 1
	// maxRecordSize bounds an encoded record.
	maxRecordSize = 512
)

// Decision is an admitter's word on a writer. Of two on the same pair, the higher number wins.
type Decision struct {
	Mesh             entry.MeshID
	Admitter, Writer proto.DID
	Number           uint64
	Admitted         bool
}

// Record is a well-formed Decision, unproven until Verify has passed.
type Record struct {
	Decision
	Raw    []byte
	signed *pb.Signed
}

// Sign makes the record of a decision.
func Sign(admitter *proto.Identity, d Decision) (*Record, error) {
	header, err := protobuf.Marshal(&pb.Admission{
		Version: version, Mesh: d.Mesh[:], Admitter: string(d.Admitter), Writer: string(d.Writer), Number: d.Number, Admitted: d.Admitted,
	})
	if err != nil {
		return nil, err
	}
	raw, err := domain.Sign(admitter, header, nil)
	if err != nil {
		return nil, err
	}
	return Parse(raw)
}

// Parse reads a record, which keeps raw.
func Parse(raw []byte) (*Record, error) {
	signed, err := entry.DecodeSigned(raw, maxRecordSize)
	if err != nil {
		return nil, err
	}
	var a pb.Admission
	if err := protobuf.Unmarshal(signed.GetHeader(), &a); err != nil || a.GetVersion() == 0 {
		return nil, entry.ErrMalformed
	}
	if a.GetVersion() != version {
		return nil, entry.ErrOtherVersion
	}
	writer := proto.DID(a.GetWriter())
	if _, err := writer.PublicKey(); err != nil || len(a.GetMesh()) != len(entry.MeshID{}) || len(signed.GetSealed()) > 0 {
		return nil, entry.ErrMalformed
	}
	return &Record{
		Decision: Decision{Mesh: entry.MeshID(a.GetMesh()), Admitter: proto.DID(a.GetAdmitter()), Writer: writer, Number: a.GetNumber(), Admitted: a.GetAdmitted()},
		Raw:      raw,
		signed:   signed,
	}, nil
}

// Verify checks the admitter's signature.
func (r *Record) Verify() error { return domain.Verify(r.Admitter, r.signed) }

// Pair names the admitter and writer, of which one record is kept.
func (r *Record) Pair() string { return string(r.Admitter) + " " + string(r.Writer) }

// beats is a total order, in which a revocation wins a tie.
func (r *Record) beats(other *Record) bool {
	switch {
	case r.Number != other.Number:
		return r.Number > other.Number
	case r.Admitted != other.Admitted:
		return !r.Admitted
	}
	return bytes.Compare(r.Raw, other.Raw) > 0
}
