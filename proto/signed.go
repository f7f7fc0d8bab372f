package proto

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	pb "google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// MaxSignedSize is the most that a gossiped message or a DHT record may hold.
const MaxSignedSize = 64 << 10

// Signed is a message that travels outside an Envelope and carries its own signature.
type Signed interface {
	pb.Message
	GetSignature() []byte
	// Signer is the DID whose key must have made the signature.
	Signer() DID
	// signedText is what the signature covers, given the message's encoding.
	signedText(encoded []byte) []byte
}

// Seal signs message, which must name the identity as its signer, and returns its encoding.
func (i *Identity) Seal(message Signed) ([]byte, error) {
	message, err := forJavaScript(message)
	if err != nil {
		return nil, err
	}
	unsigned, err := pb.Marshal(message)
	if err != nil {
		return nil, err
	}
	fields := message.ProtoReflect()
	fields.Set(fields.Descriptor().Fields().ByName("signature"), protoreflect.ValueOfBytes(i.Sign(message.signedText(unsigned))))
	encoded, err := pb.Marshal(message)
	if len(encoded) > MaxSignedSize {
		return nil, Errorf(InvalidArguments, "the message has %d bytes; at most %d can be gossiped", len(encoded), MaxSignedSize)
	}
	return encoded, err
}

// Open decodes a message and checks its signature.
func Open(encoded []byte, message Signed) error {
	if err := DecodeUnverified(encoded, message); err != nil {
		return err
	}
	return Verify(encoded, message)
}

// DecodeUnverified is the first half of Open, for a message whose signer is proven in another way.
func DecodeUnverified(encoded []byte, message Signed) error {
	if len(encoded) > MaxSignedSize {
		return Errorf(InvalidArguments, "the message has %d bytes; the limit is %d", len(encoded), MaxSignedSize)
	}
	return unmarshal(encoded, message)
}

// Verify checks the signature of a message that was decoded from encoded.
func Verify(encoded []byte, message Signed) error {
	return message.Signer().Verify(message.signedText(encoded), message.GetSignature())
}

// beaconHash hashes field 2 as it arrived. A field that comes in parts is decoded as their
// concatenation, so that is what is hashed.
func beaconHash(encoded []byte) []byte {
	hash := sha256.New()
	_ = eachBytesField(encoded, func(number protowire.Number, value []byte) error { // Decoding has checked the form.
		if number == 2 {
			hash.Write(value)
		}
		return nil
	})
	return hash.Sum(nil)
}

// Signer implements Signed.
func (m *NodeAdvertiseMessage) Signer() DID { return DID(m.GetDid()) }

func (m *NodeAdvertiseMessage) signedText(encoded []byte) []byte {
	return fmt.Appendf(nil, "%s:%x:%d:%d", m.Did, beaconHash(encoded), m.Timestamp, m.TtlSeconds)
}

// Signer implements Signed.
func (m *DhtBeaconRecord) Signer() DID { return DID(m.GetDid()) }

func (m *DhtBeaconRecord) signedText(encoded []byte) []byte {
	return fmt.Appendf(nil, "%s:%x:%d:%d", m.Did, beaconHash(encoded), m.PublishedAt, m.ExpiresAt)
}

// Signer implements Signed.
func (m *MissionOfferMessage) Signer() DID { return DID(m.GetNavigatorDid()) }

func (m *MissionOfferMessage) signedText([]byte) []byte {
	return fmt.Appendf(nil, "%s:%s:%s:%d:%d", m.MissionId, m.NavigatorDid, m.MissionType, m.BidDeadlineMs, m.Timestamp)
}

// Signer implements Signed.
func (m *MissionBidMessage) Signer() DID { return DID(m.GetProviderDid()) }

func (m *MissionBidMessage) signedText([]byte) []byte {
	capabilities := strings.Join(slices.Sorted(slices.Values(m.OfferedCapabilities)), ",")
	return fmt.Appendf(nil, "%s:%s:%s:%d", m.MissionId, m.ProviderDid, capabilities, m.Timestamp)
}

// Signer implements Signed.
func (m *MissionAssignMessage) Signer() DID { return DID(m.GetNavigatorDid()) }

func (m *MissionAssignMessage) signedText([]byte) []byte {
	return fmt.Appendf(nil, "%s:%s:%s:%d", m.MissionId, m.NavigatorDid, m.AssignedProvider, m.Timestamp)
}

// Signer implements Signed.
func (m *ReputationUpdateMessage) Signer() DID { return DID(m.GetNavigatorDid()) }

func (m *ReputationUpdateMessage) signedText([]byte) []byte {
	return fmt.Appendf(nil, "%s:%s:%s:%t:%d", m.MissionId, m.ProviderDid, m.NavigatorDid, m.Success, m.Timestamp)
}
