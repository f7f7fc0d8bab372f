package proto

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	pb "google.golang.org/protobuf/proto"
)

func bytesField(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

// rawEnvelope signs any bytes as the payload with that field number.
func rawEnvelope(identity *Identity, version string, number protowire.Number, inner []byte) []byte {
	envelope := &Envelope{MessageId: "m", SourcePeerId: string(identity.DID()), Version: version}
	envelope.Signature = identity.Sign(envelope.signedText(inner))
	return append(must(pb.Marshal(envelope)), bytesField(number, inner)...)
}

func toolCallWith(arguments []byte) []byte {
	return bytesField(2, bytesField(3, bytesField(2, arguments)))
}

func TestBadEnvelopesGetATypedError(t *testing.T) {
	identity := NewIdentity()
	var nested []byte
	for range 5000 {
		nested = bytesField(7, bytesField(1, nested))
	}
	forged := rawEnvelope(identity, "1", 22, bytesField(2, []byte("yes")))
	copy(forged[len(forged)-3:], "no!")
	for name, test := range map[string]struct {
		body []byte
		want FhsErrorCode
	}{
		"not protobuf":      {[]byte{0xff, 0xff, 0xff}, InvalidArguments},
		"empty":             {nil, InvalidArguments},
		"two payloads":      {append(rawEnvelope(identity, "1", 12, nil), bytesField(22, nil)...), InvalidArguments},
		"invalid UTF-8":     {rawEnvelope(identity, "1", 22, bytesField(2, []byte{0xff})), InvalidArguments},
		"too deep":          {rawEnvelope(identity, "1", 30, toolCallWith(nested)), InvalidArguments},
		"too many elements": {rawEnvelope(identity, "1", 30, toolCallWith(bytesField(7, bytes.Repeat(bytesField(1, nil), maxElements)))), InvalidArguments},
		"another version":   {rawEnvelope(identity, "2", 12, nil), UnsupportedVersion},
		"forged":            {forged, InvalidSignature},
		"no DID":            {append(must(pb.Marshal(&Envelope{Version: "1", SourcePeerId: "navigator"})), bytesField(12, nil)...), NotIdentified},
	} {
		if _, err := OpenEnvelope(test.body); CodeOf(err) != test.want {
			t.Errorf("%s: got %v, want %s", name, err, test.want)
		}
	}
}

func TestADigestSignatureCoversThePayloadAndIsNoOtherKind(t *testing.T) {
	identity, payload := NewIdentity(), &ChatDeltaMessage{Delta: "yes"}
	frames := must(identity.AppendFrame([]byte("kept"), Header{MessageID: "m", Timestamp: 7, SignDigest: true}, payload))
	frame, kept := bytes.CutPrefix(frames, []byte("kept"))
	envelope, err := openFrame(frame)
	if !kept || err != nil || envelope.GetChatDelta().GetDelta() != "yes" {
		t.Fatalf("got %v, %v", envelope, err)
	}
	digest := sha256.Sum256(must(pb.Marshal(payload)))
	if err := identity.DID().Verify(fmt.Appendf(nil, "m:%s::7:sha256-%x", identity.DID(), digest), envelope.Signature); err != nil {
		t.Error(err)
	}
	if _, err := openFrame(bytes.Replace(frame, []byte("yes"), []byte("no!"), 1)); CodeOf(err) != InvalidSignature {
		t.Errorf("another payload: %v", err)
	}
	envelope.Version, envelope.Payload = envelopeVersion, nil
	if _, err := OpenEnvelope(append(must(pb.Marshal(envelope)), bytesField(60, digest[:])...)); CodeOf(err) != InvalidSignature {
		t.Errorf("the digest as a payload: %v", err)
	}
}

func TestPortalPayloadsAreSkippedWithoutError(t *testing.T) {
	for _, number := range []protowire.Number{60, 69, 90, 95} {
		envelope, err := OpenEnvelope(rawEnvelope(NewIdentity(), Version, number, bytesField(1, []byte("x"))))
		if err != nil || envelope.Payload != nil {
			t.Errorf("tag %d: got %v, %v", number, envelope, err)
		}
	}
}

func TestFrameSize(t *testing.T) {
	if size, err := ReadFrameSize(bytes.NewReader(binary.AppendUvarint(nil, MaxReadFrame)), MaxReadFrame); size != MaxReadFrame || err != nil {
		t.Errorf("the largest frame: %d, %v", size, err)
	}
	for _, prefix := range [][]byte{binary.AppendUvarint(nil, MaxReadFrame+1), binary.AppendUvarint(nil, 1<<62), bytes.Repeat([]byte{0x80}, 64)} {
		if _, err := ReadFrameSize(bytes.NewReader(prefix), MaxReadFrame); CodeOf(err) != InvalidArguments {
			t.Errorf("%x: %v", prefix, err)
		}
	}
	if _, err := ReadFrameSize(bytes.NewReader([]byte{0x80}), MaxReadFrame); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a cut prefix: %v", err)
	}
}

func TestWhatTypeScriptWouldDropIsNotSent(t *testing.T) {
	result := func(value *DynamicValue) pb.Message { return &ToolCallResultMessage{Result: value} }
	for name, payload := range map[string]pb.Message{
		"invalid UTF-8": &ChatRequestMessage{Messages: []*Message{{Content: "\xff"}}},
		"repeated key":  result(Object(NewField("a", Int(1)), NewField("a", Int(2)))),
		"4 MiB":         result(String(strings.Repeat("x", 4<<20))),
	} {
		if _, err := NewIdentity().AppendFrame(nil, Header{}, payload); CodeOf(err) != InvalidArguments {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWhatJavaScriptCannotReadGoesWholeToFhsnode(t *testing.T) {
	send := func(text string, toFhsnode bool) (string, error) {
		value := must(ValueFromJSON([]byte(text)))
		frame, err := NewIdentity().AppendFrame(nil, Header{SignDigest: toFhsnode}, &ToolCallResultMessage{Result: value})
		if string(value.JSON()) != text {
			t.Errorf("the caller's value became %s", value.JSON())
		}
		if err != nil {
			return "", err
		}
		return string(must(openFrame(frame)).GetToolResult().GetResult().JSON()), nil
	}
	const marked, special = "{\"\ufeffa\":[\"\ufeff\ufeffb\ufeff\"]}", `{"__proto__":1}`
	for _, text := range []string{marked, special} {
		if got, err := send(text, true); got != text {
			t.Errorf("fhsnode got %q, %v for %q", got, err, text)
		}
	}
	if got, err := send(marked, false); got != "{\"a\":[\"b\ufeff\"]}" {
		t.Errorf("JavaScript got %q, %v", got, err)
	}
	if _, err := send(special, false); CodeOf(err) != UnsupportedCapability {
		t.Errorf("__proto__ for JavaScript: %v", err)
	}
	request := &ChatRequestMessage{Options: &ChatOptions{Stop: []string{"\ufeffx"}}}
	if got := must(openFrame(must(NewIdentity().AppendFrame(nil, Header{}, request)))); got.GetChatRequest().Options.Stop[0] != "x" {
		t.Errorf("a list of strings became %v", got)
	}
}

func TestOfRepeatedJSONKeysTheLastCounts(t *testing.T) {
	if value, err := ValueFromJSON([]byte(`{"a":1,"b":2,"a":3}`)); err != nil || string(value.JSON()) != `{"a":3,"b":2}` {
		t.Errorf("got %s, %v", value.JSON(), err)
	}
}

func TestTheDeepestValueThatCanBeSentCanBeRead(t *testing.T) {
	text := strings.Repeat(`{"a":`, MaxValueDepth) + `{"transport":"inline"}` + strings.Repeat("}", MaxValueDepth)
	if _, err := ValueFromJSON([]byte(text)); !errors.Is(err, errTooDeep) {
		t.Errorf("one level more: %v", err)
	}
	value := must(ValueFromJSON([]byte(strings.Replace(text, `{"transport":"inline"}`, "1", 1))))
	request := &ChatRequestMessage{Messages: []*Message{{ToolCalls: []*ToolCall{{Function: &ToolCallFunction{Arguments: value}}}}}}
	if _, err := openFrame(must(NewIdentity().AppendFrame(nil, Header{}, request))); err != nil {
		t.Error(err)
	}
}

func TestBeaconIsVerifiedAsItArrived(t *testing.T) {
	identity := NewIdentity()
	advert := &NodeAdvertiseMessage{Did: string(identity.DID()), Beacon: &Beacon{FhsVersion: Version}}
	encoded := must(identity.Seal(advert))
	// A second part of the field would be merged into the Beacon when it is decoded.
	encoded = append(encoded, bytesField(2, bytesField(10, []byte("evil")))...)
	if err := Open(encoded, &NodeAdvertiseMessage{}); CodeOf(err) != InvalidSignature {
		t.Errorf("got %v", err)
	}
}

func TestReputationSignedText(t *testing.T) {
	update := &ReputationUpdateMessage{MissionId: "m", ProviderDid: "p", NavigatorDid: "n", Success: true, Timestamp: 7}
	if text := string(update.signedText(nil)); text != "m:p:n:true:7" {
		t.Error(text)
	}
}

func TestClock(t *testing.T) {
	now := time.UnixMilli(1_800_000_000_000)
	for offset, sound := range map[int64]bool{0: true, 120_000: true, -120_000: true, 120_001: false, -120_001: false, 1 << 62: false, -1 << 62: false} {
		if err := CheckClock(now.UnixMilli()+offset, now); (err == nil) != sound {
			t.Errorf("%d ms: %v", offset, err)
		}
	}
}

func TestOnlyTypedErrorsReachAPeer(t *testing.T) {
	if text := AsError(fmt.Errorf("dial http://10.0.0.1: %w", os.ErrClosed)).Error(); text != "INTERNAL_ERROR: the provider failed" {
		t.Error(text)
	}
	typed := Errorf(Overloaded, "try: later")
	if parsed := ParseError(AsError(fmt.Errorf("secret: %w", typed)).Error()); *parsed != (Error{Overloaded, "try: later"}) {
		t.Error(parsed)
	}
	if parsed := ParseError("fetch failed: timeout"); *parsed != (Error{InternalError, "fetch failed: timeout"}) {
		t.Error(parsed)
	}
}

func FuzzOpenEnvelope(f *testing.F) {
	v, identity := loadVectors()
	for _, vector := range v.Envelopes {
		envelope := must(openFrame(must(hex.DecodeString(vector.FrameHex))))
		number, _ := payloadField(payloadOf(envelope).ProtoReflect().Descriptor())
		f.Add(uint8(number), must(pb.Marshal(payloadOf(envelope))))
	}
	f.Fuzz(func(t *testing.T, number uint8, inner []byte) {
		if _, err := OpenEnvelope(inner); err != nil && CodeOf(err) == InternalError {
			t.Fatalf("an untyped error: %v", err)
		}
		envelope, err := OpenEnvelope(rawEnvelope(identity, "1", protowire.Number(number), inner))
		if err != nil || envelope.Payload == nil {
			return
		}
		frame, err := identity.AppendFrame(nil, Header{}, payloadOf(envelope))
		if err != nil {
			return
		}
		if again, err := openFrame(frame); err != nil || !bytes.Equal(must(pb.Marshal(payloadOf(again))), must(pb.Marshal(payloadOf(envelope)))) {
			t.Fatalf("sent %v, read %v, %v", envelope, again, err)
		}
	})
}

func FuzzOpenSigned(f *testing.F) {
	v, identity := loadVectors()
	for _, vector := range v.Messages {
		f.Add(must(hex.DecodeString(vector.Hex)))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		for _, vector := range v.Messages {
			message := newSigned(vector.Type)
			if Open(encoded, message) == nil && message.Signer() == identity.DID() && string(message.signedText(encoded)) != vector.SignedText {
				t.Fatalf("%v verifies, but was never signed", message)
			}
		}
	})
}
