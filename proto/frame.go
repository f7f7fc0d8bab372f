package proto

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/multiformats/go-varint"
	"google.golang.org/protobuf/encoding/protowire"
	pb "google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	// MaxReadFrame is the largest frame that is read.
	MaxReadFrame = 33 << 20
	// MaxSendFrame is the largest frame that is sent: TypeScript peers stop reading at 4 MiB.
	MaxSendFrame = 4<<20 - 16
	// MaxChatRequest is the largest chat request that is sent. One above MaxSendFrame goes only to a
	// Star that declares CapabilityChatOptions, which is never a TypeScript peer.
	MaxChatRequest = 24 << 20

	// DigestTag in a handshake's Beacon says that the caller reads frames made with Header.SignDigest.
	DigestTag = "signature:sha256"
	// DirectTag in a provider's Beacon says that it takes missions with no auction. In a handshake's
	// Beacon it says that the stream is for such a mission.
	DirectTag = "mission:direct"
	// ScopeTagPrefix in a handshake's Beacon is followed by the scope that an offer would have named.
	ScopeTagPrefix = "scope:"

	envelopeVersion   = "1"
	digestVersion     = "1+sha256"
	firstPayloadField = 10
	slotNoteField     = 1000
)

// Header is what an Envelope says beside its payload and its source.
type Header struct {
	MessageID string
	Dest      DID
	// Timestamp is in Unix milliseconds.
	Timestamp int64
	// SignDigest signs the payload's SHA-256 in place of its hex, which for a large one takes a tenth of the CPU.
	// Only fhsnode reads such a frame, so its text also goes unchanged where JavaScript could not read it.
	SignDigest bool
	// SlotNote is for direct missions only.
	SlotNote *SlotNote
}

// AppendFrame appends to dst one signed, length-prefixed Envelope that holds payload.
func (i *Identity) AppendFrame(dst []byte, header Header, payload pb.Message) ([]byte, error) {
	number, ok := payloadField(payload.ProtoReflect().Descriptor())
	if !ok {
		return dst, fmt.Errorf("an Envelope cannot hold a %T", payload)
	}
	var err error
	if header.SignDigest {
		err = Check(payload)
	} else {
		payload, err = forJavaScript(payload)
	}
	if err != nil {
		return dst, err
	}
	envelope := &Envelope{
		MessageId: header.MessageID, SourcePeerId: string(i.did), DestPeerId: string(header.Dest),
		Timestamp: header.Timestamp, Version: envelopeVersion, Signature: make([]byte, ed25519.SignatureSize), SlotNote: header.SlotNote,
	}
	innerSize := pb.Size(payload)
	_, isChat := payload.(*ChatRequestMessage)
	large := isChat && isLargeRequest(innerSize) && innerSize <= MaxChatRequest
	if header.SignDigest || large {
		envelope.Version = digestVersion
	}
	headSize := pb.Size(envelope)
	size := headSize + protowire.SizeTag(number) + protowire.SizeBytes(innerSize)
	if size > MaxSendFrame && !large {
		return dst, Errorf(InvalidArguments, "the message has %d bytes; FHS carries less than 4 MiB", size)
	}

	// The payload is encoded in its place, and the head before it once the signature is known.
	prefix := binary.AppendUvarint(slices.Grow(dst, binary.MaxVarintLen32+size), uint64(size))
	frame := protowire.AppendVarint(protowire.AppendTag(prefix[:len(prefix)+headSize], number, protowire.BytesType), uint64(innerSize))
	frame, err = pb.MarshalOptions{UseCachedSize: true}.MarshalAppend(frame, payload)
	if err != nil {
		return dst, err
	}
	envelope.Signature = i.Sign(envelope.signedText(frame[len(frame)-innerSize:]))
	if _, err := (pb.MarshalOptions{}).MarshalAppend(frame[:len(prefix)], envelope); err != nil {
		return dst, err
	}
	return frame, nil
}

func payloadField(payload protoreflect.MessageDescriptor) (protowire.Number, bool) {
	fields := (*Envelope)(nil).ProtoReflect().Descriptor().Oneofs().Get(0).Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); field.Message() == payload {
			return field.Number(), true
		}
	}
	return 0, false
}

func (e *Envelope) signedText(inner []byte) []byte {
	text := fmt.Appendf(make([]byte, 0, 256), "%s:%s:%s:%d:", e.MessageId, e.SourcePeerId, e.DestPeerId, e.Timestamp)
	if e.Version == digestVersion {
		// What follows the last colon is not hex, so neither form can pass for the other.
		return fmt.Appendf(text, "sha256-%x", sha256.Sum256(inner))
	}
	return hex.AppendEncode(text, inner)
}

// ReadFrameSize reads a frame's length prefix, and refuses a length over limit before any of the
// frame is read. It returns io.EOF only between frames.
func ReadFrameSize(r io.ByteReader, limit int) (int, error) {
	size, err := varint.ReadUvarint(r)
	if size <= uint64(limit) && !errors.Is(err, varint.ErrOverflow) && !errors.Is(err, varint.ErrNotMinimal) {
		return int(size), err
	}
	return 0, Errorf(InvalidArguments, "the frame is malformed, or larger than the limit of %d bytes", limit)
}

// OpenEnvelope decodes a frame's body and checks its version and signature.
// A payload that this package does not know, such as the Portal's, comes back as nil.
func OpenEnvelope(body []byte) (*Envelope, error) {
	var inner []byte
	payloads := 0
	err := eachBytesField(body, func(number protowire.Number, value []byte) error {
		if number >= firstPayloadField && number != slotNoteField {
			inner = value
			payloads++
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if payloads != 1 {
		return nil, Errorf(InvalidArguments, "an Envelope must hold one payload, not %d", payloads)
	}
	envelope := &Envelope{}
	if err := unmarshal(body, envelope); err != nil {
		return nil, err
	}
	if !slices.Contains([]string{envelopeVersion, Version, digestVersion}, envelope.Version) {
		return nil, Errorf(UnsupportedVersion, "Envelope version %.20q is not %q or %q", envelope.Version, envelopeVersion, Version)
	}
	if err := DID(envelope.SourcePeerId).Verify(envelope.signedText(inner), envelope.Signature); err != nil {
		return nil, err
	}
	return envelope, nil
}
