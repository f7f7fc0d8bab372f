package entry

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/proto"
)

var parisTokens = []uint32{785, 6722, 315, 9625, 374}

func TestFingerprintMatchesSkyMesh(t *testing.T) {
	for _, c := range []struct {
		qspec  string
		tokens []uint32
		want   uint64
	}{
		{"skymesh-query/v2", parisTokens, 0x23319f784d85c261},
		{"qwen2.5-0.5b-instruct\x00skymesh-query/v1", parisTokens, 0xf28149af207da814},
		{"skymesh-query/v2", parisTokens[:1], 0xe49f7bed172a4b11},
		{"paris/v1", parisTokens, 0xd22e023c6a1404e0},
	} {
		if got := fingerprint64(queryBytes(c.qspec, c.tokens)); got != c.want {
			t.Errorf("%q: got %016x, want %016x", c.qspec, got, c.want)
		}
	}
	if got := QueryHash("paris/v1", parisTokens); got != "023c6a1404e0" {
		t.Errorf("fp48 is %s", got)
	}
}

func sealed(t testing.TB, answer string) (*Entry, Key) {
	signer, key := proto.IdentityFromSeed([32]byte{1}), DeriveKey("mesh", "paris/v1", parisTokens)
	e, err := Seal(signer, key, Draft{
		Origin:  Origin{Mesh: MeshOf("mesh"), QSpec: "paris/v1", Writer: signer.DID(), Model: "m", Params: 1},
		Created: time.Unix(1e9, 0), Expires: time.Unix(1e9+60, 0),
		Body: &pb.Body{QueryTokens: parisTokens, AnswerText: answer, FinishReason: "stop"},
	})
	if err != nil {
		t.Fatal(err)
	}
	return e, key
}

func TestOnlyTheWholeQuestionOpensAnEntry(t *testing.T) {
	e, key := sealed(t, "Paris")
	if body, err := e.Open(key); err != nil || body.GetAnswerText() != "Paris" || e.Verify() != nil {
		t.Fatalf("got %v, %v", body, err)
	}
	for name, other := range map[string]Key{
		"mesh":       DeriveKey("mesh2", "paris/v1", parisTokens),
		"qspec":      DeriveKey("mesh", "paris/v2", parisTokens),
		"tokens":     DeriveKey("mesh", "paris/v1", parisTokens[:4]),
		"the filing": {secret: key.Filing},
	} {
		if _, err := e.Open(other); !errors.Is(err, ErrUnopenable) || other.Filing == key.Filing {
			t.Errorf("with another %s: %v", name, err)
		}
	}
}

func TestNoChangeToAnEntryGoesUnnoticed(t *testing.T) {
	e, _ := sealed(t, "Paris")
	variants := [][]byte{
		append(bytes.Clone(e.Raw), 0x20, 1),  // an unknown field
		append(bytes.Clone(e.Raw), e.Raw...), // every field twice
	}
	for i := range e.Raw {
		flipped := bytes.Clone(e.Raw)
		flipped[i] ^= 1 << (i % 8)
		variants = append(variants, flipped, e.Raw[:i])
	}
	for i, raw := range variants {
		if altered, err := Parse(raw); err == nil && altered.Verify() == nil {
			t.Errorf("variant %d passed", i)
		}
	}
}

func TestLengthIsHiddenWithinAStep(t *testing.T) {
	sizes := map[int]bool{}
	for length := 1; length <= 2*paddingStep; length++ {
		e, _ := sealed(t, strings.Repeat("a", length))
		sizes[e.Size] = true
	}
	if len(sizes) != 3 {
		t.Errorf("%d answer lengths gave the sizes %v", 2*paddingStep, sizes)
	}
}

func TestIDIsAStandardCID(t *testing.T) {
	const ofNothing = "bafkreihdwdcefgh4dqkjv67uzcmw7ojee6xedzdetojuzjevtenxquvyku"
	id, err := ParseID(ofNothing)
	if err != nil || id.String() != ofNothing || !strings.HasPrefix(id.Hex(), "e3b0c44298fc") {
		t.Errorf("got %s, %v", id.Hex(), err)
	}
	if _, err := ParseID("023c6a1404e0"); err == nil {
		t.Error("a query hash passed as a CID")
	}
}

func FuzzParse(f *testing.F) {
	genuine, key := sealed(f, "Paris")
	f.Add(genuine.Raw)
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, raw []byte) {
		e, err := Parse(raw)
		if err != nil {
			return
		}
		if meta, err := ParseSummary(e.Summary()); err != nil || meta != e.Meta {
			t.Errorf("its summary reads back as %v, %v", meta, err)
		}
		if body, err := e.Open(key); err == nil && body.GetAnswerText() != "Paris" {
			t.Errorf("opened a forged answer %q", body.GetAnswerText())
		}
	})
}
