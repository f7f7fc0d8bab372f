package chat

import (
	"encoding/json"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
)

func FuzzEventsDoNotDependOnHowTheBytesArrive(f *testing.F) {
	for _, stream := range legalStreams() {
		f.Add(stream)
	}
	readAll := func(stream io.Reader) (events []string) {
		for reader := newEventReader(stream); ; {
			received, err := reader.next()
			if err != nil {
				return events
			}
			events = append(events, string(received.data))
		}
	}
	f.Fuzz(func(t *testing.T, stream string) {
		whole, trickled := readAll(strings.NewReader(stream)), readAll(iotest.OneByteReader(strings.NewReader(stream)))
		if !reflect.DeepEqual(whole, trickled) {
			t.Errorf("%q, but byte by byte %q", whole, trickled)
		}
	})
}

func FuzzTheShortcutAgreesWithTheJSONParser(f *testing.F) {
	const before, after = `{"choices":[{"delta":{"content":`, `}}],"id":"1"}`
	for _, text := range []string{`"b"`, `"\n\u00e9"`, `"a","reasoning":"b"`, `null`, `"\"`, "\"\xff\"", `""`} {
		f.Add(before+`"a"`+after, before+text+after)
	}
	f.Add(`{"content":"a",`+before[1:]+`"a"`+after, `{"content":"b",`+before[1:]+`"a"`+after)
	f.Fuzz(func(t *testing.T, first, second string) {
		var decoder openAIDecoder
		_, _ = decoder.decode([]byte(first))
		got, gotErr := decoder.decode([]byte(second))
		want, wantErr := parseOpenAIChunk([]byte(second))
		if !reflect.DeepEqual(got, want) || (gotErr == nil) != (wantErr == nil) {
			t.Errorf("%+v, %v; the parser says %+v, %v", got, gotErr, want, wantErr)
		}
	})
}

func FuzzTextPassesUnchangedUnlessItIsACall(f *testing.F) {
	for _, c := range writtenCalls {
		f.Add(c.written)
	}
	f.Fuzz(func(t *testing.T, written string) {
		text, calls, err := filterText(written, len(written)+1)
		trickledText, trickledCalls, _ := filterText(written, 1)
		if err == nil && len(calls) == 0 && text != written || text != trickledText || len(calls) != len(trickledCalls) {
			t.Errorf("%q with %d calls, but byte by byte %q with %d", text, len(calls), trickledText, len(trickledCalls))
		}
	})
}

func FuzzAssembledCallsAreWhole(f *testing.F) {
	f.Add(`[{"index":0,"function":{"name":"get_time","arguments":"{\"a\""}},{"function":{"arguments":":1}"}},{"id":"b","function":{"name":"x","arguments":{}}}]`)
	f.Fuzz(func(t *testing.T, encoded string) {
		var pieces []callPiece
		_ = json.Unmarshal([]byte(encoded), &pieces)
		assembler := callAssembler{offered: offered()}
		for _, piece := range pieces {
			assembler.add(piece)
		}
		calls, _ := assembler.finish(nil)
		spell(t, calls)
		for _, call := range calls {
			if call.Name == "" || !json.Valid(call.Arguments) {
				t.Errorf("%+v", call)
			}
		}
	})
}
