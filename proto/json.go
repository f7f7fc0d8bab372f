package proto

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strconv"
)

// ValueFromJSON converts one JSON value, keeping the order of keys. An object of the form
// {"transport": "inline", "base64": …, "filename": …} becomes an artifact, as it does in a Navigator.
func ValueFromJSON(text []byte) (*DynamicValue, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	value, err := readValue(decoder, 0)
	if err == nil {
		if _, end := decoder.Token(); errors.Is(end, io.EOF) {
			return value, value.check(checker{}, 0)
		}
		err = errors.New("more follows the value")
	}
	if errors.Is(err, errTooDeep) {
		return nil, err
	}
	return nil, Errorf(InvalidArguments, "not valid JSON at byte %d: %v", decoder.InputOffset(), err)
}

func readValue(decoder *json.Decoder, depth int) (*DynamicValue, error) {
	if depth > MaxValueDepth {
		return nil, errTooDeep
	}
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	switch token := token.(type) {
	case bool:
		return Bool(token), nil
	case string:
		return String(token), nil
	case json.Number:
		if integer, err := token.Int64(); err == nil {
			return Int(integer), nil
		}
		number, err := token.Float64()
		return Float(number), err
	case json.Delim:
		return readContainer(decoder, token == '[', depth)
	}
	return Null(), nil
}

// readContainer reads a list or an object, whose opening bracket has been read.
func readContainer(decoder *json.Decoder, isList bool, depth int) (*DynamicValue, error) {
	var items []*DynamicValue // In an object, keys and values alternate. The decoder checks that they do.
	for decoder.More() {
		item, err := readValue(decoder, depth+1)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := decoder.Token(); err != nil || isList {
		return List(items...), err
	}
	var fields []*Field
	byKey := make(map[string]*Field)
	for pair := range slices.Chunk(items, 2) {
		key := pair[0].GetStringValue()
		if byKey[key] == nil {
			byKey[key] = NewField(key, nil)
			fields = append(fields, byKey[key])
		}
		byKey[key].Value = pair[1] // Of repeated keys the last counts, as in JavaScript, Python and Go.
	}
	return inlineArtifactOr(Object(fields...)), nil
}

func inlineArtifactOr(object *DynamicValue) *DynamicValue {
	if object.Get("transport").GetStringValue() != "inline" || object.Get("base64") == nil {
		return object
	}
	for _, field := range object.GetObjectValue().GetFields() {
		_, isText := field.GetValue().GetKind().(*DynamicValue_StringValue)
		if key := field.GetKey(); !isText || (key != "transport" && key != "base64" && key != "filename") {
			return object
		}
	}
	data, err := base64.StdEncoding.DecodeString(object.Get("base64").GetStringValue())
	if err != nil {
		return object
	}
	inline := &InlineArtifact{Data: data, Filename: object.Get("filename").GetStringValue()}
	return &DynamicValue{Kind: &DynamicValue_ArtifactRef{&ArtifactRef{Transport: &ArtifactRef_Inline{inline}}}}
}

// JSON converts the value. Bytes become base64, and a number that JSON cannot spell becomes null.
func (v *DynamicValue) JSON() []byte {
	var writer jsonWriter
	writer.encoder = json.NewEncoder(&writer.Buffer)
	writer.encoder.SetEscapeHTML(false)
	writer.value(v)
	return writer.Bytes()
}

type jsonWriter struct {
	bytes.Buffer
	encoder *json.Encoder
}

func (w *jsonWriter) value(v *DynamicValue) {
	switch kind := v.GetKind().(type) {
	case *DynamicValue_BooleanValue:
		w.WriteString(strconv.FormatBool(kind.BooleanValue))
	case *DynamicValue_IntegerValue:
		w.WriteString(strconv.FormatInt(kind.IntegerValue, 10))
	case *DynamicValue_NumberValue:
		w.scalar(kind.NumberValue)
	case *DynamicValue_StringValue:
		w.scalar(kind.StringValue)
	case *DynamicValue_BytesValue:
		w.scalar(base64.StdEncoding.EncodeToString(kind.BytesValue))
	case *DynamicValue_ArtifactRef:
		w.value(kind.ArtifactRef.asObject())
	case *DynamicValue_ListValue:
		w.WriteByte('[')
		for i, item := range kind.ListValue.GetValues() {
			w.separate(i)
			w.value(item)
		}
		w.WriteByte(']')
	case *DynamicValue_ObjectValue:
		w.WriteByte('{')
		for i, field := range kind.ObjectValue.GetFields() {
			w.separate(i)
			w.scalar(field.GetKey())
			w.WriteByte(':')
			w.value(field.GetValue())
		}
		w.WriteByte('}')
	default:
		w.WriteString("null")
	}
}

func (w *jsonWriter) separate(index int) {
	if index > 0 {
		w.WriteByte(',')
	}
}

func (w *jsonWriter) scalar(value any) {
	if w.encoder.Encode(value) != nil {
		w.WriteString("null")
		return
	}
	w.Truncate(w.Len() - len("\n"))
}

func (a *ArtifactRef) asObject() *DynamicValue {
	if ipfs := a.GetIpfs(); ipfs != nil {
		return Object(NewField("transport", String("ipfs")), NewField("cid", String(ipfs.Cid)), NewField("network", String(ipfs.Network)),
			NewField("gatewayUrl", String(ipfs.GatewayUrl)), NewField("filename", String(ipfs.Filename)), NewField("retention", String(ipfs.Retention)))
	}
	inline := a.GetInline()
	return Object(NewField("transport", String("inline")), NewField("base64", Bytes(inline.GetData())), NewField("filename", String(inline.GetFilename())))
}
