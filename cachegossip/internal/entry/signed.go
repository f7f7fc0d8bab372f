package entry

import (
	"bytes"
	"encoding/binary"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/proto"
)

// Domain keeps a signature for one kind of record from passing as another, or as an FHS message.
type Domain string

// Sign encodes a record with its signature.
func (d Domain) Sign(signer *proto.Identity, header, sealed []byte) ([]byte, error) {
	record := &pb.Signed{Header: header, Sealed: sealed}
	record.Signature = signer.Sign(d.signedBytes(record))
	return protobuf.Marshal(record)
}

// Verify checks that signer signed record.
func (d Domain) Verify(signer proto.DID, record *pb.Signed) error {
	if signer.Verify(d.signedBytes(record), record.GetSignature()) != nil {
		return ErrBadSignature
	}
	return nil
}

func (d Domain) signedBytes(record *pb.Signed) []byte {
	out := make([]byte, 0, len(d)+5+len(record.GetHeader())+len(record.GetSealed()))
	out = append(append(out, d...), 0)
	out = binary.BigEndian.AppendUint32(out, uint32(len(record.GetHeader())))
	return append(append(out, record.GetHeader()...), record.GetSealed()...)
}

// DecodeSigned accepts one encoding only. Otherwise anybody could give a
// forgotten entry a new CID without breaking its signature.
func DecodeSigned(raw []byte, limit int) (*pb.Signed, error) {
	if len(raw) > limit {
		return nil, ErrTooLarge
	}
	record := new(pb.Signed)
	if err := (protobuf.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(raw, record); err != nil {
		return nil, ErrMalformed
	}
	if again, err := protobuf.Marshal(record); err != nil || !bytes.Equal(again, raw) {
		return nil, ErrMalformed
	}
	return record, nil
}
