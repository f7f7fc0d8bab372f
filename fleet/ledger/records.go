package ledger

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/maphash"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// A record's body is its kind, two little-endian u32 numbers, and data.
const (
	kindSpace   = 's' // -, -, JSON
	kindItem    = 'i' // key length, form, key and input
	kindAuthor  = 'a' // -, -, name
	kindVector  = 'v' // id, author, f32 values
	kindChecked = 'c' // author, count
	kindConfirm = 'w' // author, count
	kindDrop    = 'd' // author, count to keep
	kindList    = 'l' // -, -, name
	kindMember  = 'm' // id, list

	dataStart = 9
)

// The forms of an item's input.
const (
	formKey = iota
	formText
	formTokens
)

var errRecord = errors.New("a record makes no sense")

// begin starts a record's body in the scratch buffer.
func (l *Ledger) begin(kind byte, first, second int) []byte {
	body := binary.LittleEndian.AppendUint32(append(l.scratch[:0], kind), uint32(first))
	return binary.LittleEndian.AppendUint32(body, uint32(second))
}

// record makes a change by the same path that replays it, so memory and disk cannot differ.
func (l *Ledger) record(body []byte) {
	l.scratch = body
	err := l.apply(l.journal.append(body), body)
	l.journal.err = cmp.Or(l.journal.err, err)
}

func splitBody(body []byte) (first, second int, data []byte, ok bool) {
	if len(body) < dataStart {
		return 0, 0, nil, false
	}
	first, second = int(int32(binary.LittleEndian.Uint32(body[1:]))), int(int32(binary.LittleEndian.Uint32(body[5:])))
	return first, second, body[dataStart:], first >= 0 && second >= 0
}

func (l *Ledger) apply(at int64, body []byte) error {
	first, second, data, ok := splitBody(body)
	if !ok {
		return errRecord
	}
	onWork := first < len(l.authors) && second <= l.authors[first].Made
	switch kind := body[0]; {
	case kind == kindSpace && l.space == nil:
		l.space = new(space.Space)
		return errors.Join(json.Unmarshal(data, l.space), l.space.Validate())
	case kind == kindItem && first <= len(data) && second <= formTokens:
		l.applyItem(at, body, data[:first])
	case kind == kindAuthor:
		l.authorIndex[string(data)] = len(l.authors)
		l.authors = append(l.authors, &author{Work: Work{Author: string(data)}})
	case kind == kindVector && first < len(l.entries) && second < len(l.authors) && l.space != nil && len(data) == 4*l.space.Dim:
		l.applyVector(ID(first), second, at)
	case kind == kindChecked && onWork:
		l.markChecked(first, second)
	case kind == kindConfirm && onWork:
		l.markChecked(first, second)
		l.authors[first].Confirmed = max(l.authors[first].Confirmed, second)
	case kind == kindDrop && onWork:
		l.applyDrop(first, second)
	case kind == kindList:
		l.listIndex[string(data)] = len(l.lists)
		l.lists = append(l.lists, &list{failed: map[ID]bool{}})
	case kind == kindMember && first < len(l.entries) && second < len(l.lists):
		l.applyMember(ID(first), second)
	default:
		return errRecord
	}
	return nil
}

// keyDigest stands for a key in memory, so that long keys cost no more than short ones.
type keyDigest [12]byte

func digestOf(key []byte) keyDigest {
	sum := sha256.Sum256(key)
	return keyDigest(sum[:12])
}

func (l *Ledger) itemBody(item wire.Item) []byte {
	form, input := formText, []byte(item.Text)
	if len(item.Tokens) > 0 {
		form = formTokens
		input, _ = binary.Append(nil, binary.LittleEndian, item.Tokens) // It cannot fail on integers.
	} else if item.Text == item.Key {
		form, input = formKey, nil
	}
	return append(append(l.begin(kindItem, len(item.Key), form), item.Key...), input...)
}

// parseItem reads a body that apply has accepted, or nil.
func parseItem(body []byte) wire.Item {
	keyBytes, form, data, _ := splitBody(body)
	item, input := wire.Item{Key: string(data[:keyBytes])}, data[keyBytes:]
	switch form {
	case formKey:
		item.Text = item.Key
	case formText:
		item.Text = string(input)
	default:
		item.Tokens = make([]int32, len(input)/4)
		_, _ = binary.Decode(input, binary.LittleEndian, item.Tokens) // The input is long enough.
	}
	return item
}

func (l *Ledger) applyItem(at int64, body, key []byte) {
	digest := digestOf(key)
	id, known := l.ids[digest]
	if !known {
		id = ID(len(l.entries))
		l.ids[digest] = id
		l.entries = append(l.entries, entry{})
	}
	l.forget(id)
	inputBytes := cmp.Or(len(body)-dataStart-len(key), len(key)) // A key with no input is its own text.
	e := &l.entries[id]
	e.itemAt, e.itemBytes, e.itemSum, e.weight = at, int32(len(body)), maphash.Bytes(l.seed, body), weightOf(inputBytes)
}

// Weight estimates what an item costs an engine, in tokens.
func Weight(item wire.Item) int { return int(weightOf(len(item.Text) + 4*len(item.Tokens))) }

// A token takes four bytes as an id, and about four as text.
func weightOf(inputBytes int) int32 { return int32(1 + inputBytes/4) }
