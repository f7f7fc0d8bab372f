package proto

import (
	"google.golang.org/protobuf/encoding/protowire"
	pb "google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	// MaxValueDepth is how deeply the objects and lists of a value, or a schema, may nest.
	MaxValueDepth = 24
	// An object costs three messages a level, under a few that lead to it.
	maxMessageDepth = 3*MaxValueDepth + 8
	// maxElements is how many strings and nested messages one message may hold. Each takes two bytes
	// on the wire and up to a hundred in memory, so a limit on size is not enough.
	maxElements = 1 << 20
)

var errMalformed = Errorf(InvalidArguments, "the message is not valid protobuf")

// unmarshal decodes a peer's bytes, once it is clear that they stay within the limits.
func unmarshal(encoded []byte, message pb.Message) error {
	elements := 0
	if err := checkShape(encoded, message.ProtoReflect().Descriptor(), 0, &elements); err != nil {
		return err
	}
	if pb.Unmarshal(encoded, message) != nil {
		return errMalformed
	}
	return nil
}

func checkShape(encoded []byte, message protoreflect.MessageDescriptor, depth int, elements *int) error {
	if depth > maxMessageDepth {
		return errTooDeep
	}
	fields := message.Fields()
	return eachBytesField(encoded, func(number protowire.Number, value []byte) error {
		if *elements++; *elements > maxElements {
			return Errorf(InvalidArguments, "the message has more than %d elements", maxElements)
		}
		if field := fields.ByNumber(number); field != nil && field.Message() != nil {
			return checkShape(value, field.Message(), depth+1, elements)
		}
		return nil
	})
}

// eachBytesField visits the length-delimited fields of an encoded message.
func eachBytesField(encoded []byte, visit func(protowire.Number, []byte) error) error {
	for len(encoded) > 0 {
		number, kind, tagSize := protowire.ConsumeTag(encoded)
		if tagSize < 0 || kind == protowire.StartGroupType {
			return errMalformed
		}
		encoded = encoded[tagSize:]
		size := protowire.ConsumeFieldValue(number, kind, encoded)
		if size < 0 {
			return errMalformed
		}
		if kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(encoded)
			if err := visit(number, value); err != nil {
				return err
			}
		}
		encoded = encoded[size:]
	}
	return nil
}

// Footprint estimates the memory that opening encoded as a message of that type takes.
func Footprint(encoded []byte, message pb.Message) (int, error) {
	const bytesPerElement, copies = 100, 3 // Decoded once, and spelt in hex for the signature.
	elements := 0
	err := checkShape(encoded, message.ProtoReflect().Descriptor(), 0, &elements)
	return copies*len(encoded) + bytesPerElement*elements, err
}
