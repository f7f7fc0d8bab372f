package proto

import (
	"bytes"
	"encoding/csv"
	"encoding/hex"
	"encoding/json"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	pb "google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// vectors were made by the TypeScript Navigator.
type vectors struct {
	Identity struct {
		File   struct{ PrivateKeyHex string } `json:"identity_file"`
		DID    DID
		PeerID string `json:"peer_id"`
	}
	Messages []struct {
		Type, Hex  string
		SignedText string `json:"signed_text"`
	}
	Envelopes []struct {
		Name     string
		FrameHex string `json:"frame_hex"`
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func loadVectors() (vectors, *Identity) {
	var v vectors
	if err := json.Unmarshal(must(os.ReadFile("testdata/vectors.json")), &v); err != nil {
		panic(err)
	}
	return v, must(IdentityFromKey(must(crypto.UnmarshalPrivateKey(must(hex.DecodeString(v.Identity.File.PrivateKeyHex))))))
}

func newSigned(name string) Signed {
	message, _ := must(protoregistry.GlobalTypes.FindMessageByName("fhs.v1." + protoreflect.FullName(name))).New().Interface().(Signed)
	return message
}

func openFrame(frame []byte) (*Envelope, error) {
	reader := bytes.NewReader(frame)
	size, err := ReadFrameSize(reader, MaxReadFrame)
	if err != nil {
		return nil, err
	}
	body := frame[len(frame)-reader.Len():]
	return OpenEnvelope(body[:min(size, len(body))])
}

func payloadOf(envelope *Envelope) pb.Message {
	fields := envelope.ProtoReflect()
	return fields.Get(fields.WhichOneof(fields.Descriptor().Oneofs().Get(0))).Message().Interface()
}

func TestIdentityVector(t *testing.T) {
	v, identity := loadVectors()
	id := must(identity.DID().PeerID())
	if identity.DID() != v.Identity.DID || id.String() != v.Identity.PeerID || must(DIDFromPeer(id)) != v.Identity.DID {
		t.Errorf("got %s and %s", identity.DID(), id)
	}
}

func TestMessageVectorsVerifyAndAreReproduced(t *testing.T) {
	v, identity := loadVectors()
	if len(v.Messages) != 5 {
		t.Fatalf("%d vectors", len(v.Messages))
	}
	for _, vector := range v.Messages {
		t.Run(vector.Type, func(t *testing.T) {
			encoded, message := must(hex.DecodeString(vector.Hex)), newSigned(vector.Type)
			if err := Open(encoded, message); err != nil {
				t.Fatal(err)
			}
			if text := string(message.signedText(encoded)); text != vector.SignedText {
				t.Errorf("signed text %q", text)
			}
			fields := message.ProtoReflect()
			fields.Clear(fields.Descriptor().Fields().ByName("signature"))
			if again := must(identity.Seal(message)); !bytes.Equal(again, encoded) {
				t.Errorf("sealed as %x", again)
			}
			encoded[12] ^= 1 // Inside the first field, which every signature covers.
			if Open(encoded, newSigned(vector.Type)) == nil {
				t.Error("an altered message verifies")
			}
		})
	}
}

func TestEnvelopeVectorsVerifyAndAreReproduced(t *testing.T) {
	v, identity := loadVectors()
	if len(v.Envelopes) != 5 {
		t.Fatalf("%d vectors", len(v.Envelopes))
	}
	for _, vector := range v.Envelopes {
		t.Run(vector.Name, func(t *testing.T) {
			frame := must(hex.DecodeString(vector.FrameHex))
			envelope, err := openFrame(frame)
			if err != nil {
				t.Fatal(err)
			}
			header := Header{MessageID: envelope.MessageId, Dest: DID(envelope.DestPeerId), Timestamp: envelope.Timestamp}
			if again := must(identity.AppendFrame(nil, header, payloadOf(envelope))); !bytes.Equal(again, frame) {
				t.Errorf("framed as %x", again)
			}
		})
	}
}

func TestJSONKeysComeOutAsTheNavigatorWritesThem(t *testing.T) {
	v, _ := loadVectors()
	want := must(openFrame(must(hex.DecodeString(v.Envelopes[4].FrameHex)))).GetToolCall().ToolCalls[0].Function.Arguments
	if got := must(ValueFromJSON([]byte(`{"b":false,"10":1,"01":"x","9":0.25}`))); !bytes.Equal(must(pb.Marshal(must(forJavaScript(got)))), must(pb.Marshal(want))) {
		t.Errorf("got %s, want %s", got.JSON(), want.JSON())
	}
}

func TestEveryFHSFieldIsDeclared(t *testing.T) {
	reader := csv.NewReader(bytes.NewReader(must(os.ReadFile("testdata/fields.tsv"))))
	reader.Comma = '\t'
	for _, row := range must(reader.ReadAll())[1:] {
		descriptor := must(protoregistry.GlobalFiles.FindDescriptorByName("fhs.v1." + protoreflect.FullName(row[1])))
		number, err := strconv.ParseInt(row[2], 10, 32)
		if err != nil {
			continue // A message with no fields.
		}
		var got []string
		switch descriptor := descriptor.(type) {
		case protoreflect.EnumDescriptor:
			got = []string{string(descriptor.Values().ByNumber(protoreflect.EnumNumber(number)).Name()), "", ""}
		case protoreflect.MessageDescriptor:
			got = describeField(descriptor.Fields().ByNumber(protoreflect.FieldNumber(number)))
		}
		if strings.Join(got, " ") != strings.Join(row[3:], " ") {
			t.Errorf("%s field %d is %q, want %q", row[1], number, got, row[3:])
		}
	}
}

func describeField(field protoreflect.FieldDescriptor) []string {
	kind, label := field.Kind().String(), ""
	switch {
	case field.Message() != nil:
		kind = string(field.Message().Name())
	case field.Enum() != nil:
		kind = string(field.Enum().Name())
	}
	switch {
	case kind == "Field" || kind == "Property":
		kind, label = string(field.Message().Fields().ByNumber(2).Message().Name()), "map"
	case field.IsList():
		label = "repeated"
	case field.ContainingOneof() != nil:
		label = "oneof:" + string(field.ContainingOneof().Name())
	}
	return []string{string(field.Name()), kind, label}
}
