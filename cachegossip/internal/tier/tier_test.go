package tier

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	protobuf "google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a default, which the command line overrides
	m.Run()
}

type spec struct{ Question, Writer, Model, Size, Hour, Nonce int }

func (s spec) meta() entry.Meta {
	filing, id := sha256.Sum256(fmt.Append(nil, s.Question)), sha256.Sum256(fmt.Append(nil, s))
	created := int64(s.Hour+1) * time.Hour.Microseconds()
	header, _ := protobuf.Marshal(&pb.Header{
		Version: 1, Mesh: make([]byte, 16), Filing: filing[:], Writer: fmt.Sprint(s.Writer), Model: fmt.Sprint(s.Model),
		ModelParams: uint64(s.Model), CreatedMicros: created, ExpiresMicros: created + 1, GatePassed: true,
	})
	meta, err := entry.ParseSummary(&pb.Summary{Id: id[:], Size: uint32(s.Size), Header: header})
	if err != nil {
		panic(err)
	}
	return meta
}

func metas(questions int) *rapid.Generator[[]entry.Meta] {
	return rapid.SliceOf(rapid.Custom(func(t *rapid.T) entry.Meta {
		upTo := func(n int) int { return rapid.IntRange(0, n).Draw(t, "") }
		return spec{upTo(questions), upTo(1), upTo(1), 1 + upTo(1000), upTo(30), upTo(1)}.meta()
	}))
}

var roomy = Limits{Entries: 1 << 20, Bytes: 1 << 40}

func indexOf(limits Limits, sets ...[]entry.Meta) *Index {
	index := NewIndex(limits)
	for _, meta := range slices.Concat(sets...) {
		_, _ = index.Add(meta, Usage{})
	}
	return index
}

// contents lists the entries by question, and within one in read order.
func contents(index *Index) []entry.Meta {
	var filings []entry.Filing
	for filing := range index.byFiling {
		filings = append(filings, filing)
	}
	slices.SortFunc(filings, func(a, b entry.Filing) int { return slices.Compare(a[:], b[:]) })
	var all []entry.Meta
	for _, filing := range filings {
		for _, item := range index.Filed(filing) {
			all = append(all, item.Meta)
		}
	}
	return all
}

func checkMergeLaws(t *rapid.T, limits Limits, a, b, c []entry.Meta) {
	merge := func(sets ...[]entry.Meta) []entry.Meta { return contents(indexOf(limits, sets...)) }
	switch {
	case !slices.Equal(merge(a, b), merge(b, a)), indexOf(limits, a, b).Digest() != indexOf(limits, b, a).Digest():
		t.Fatal("not commutative")
	case !slices.Equal(merge(merge(a, b), c), merge(a, merge(b, c))):
		t.Fatal("not associative")
	case !slices.Equal(merge(a, a), merge(a)):
		t.Fatal("not idempotent")
	}
}

func TestMergeIsCommutativeAssociativeAndIdempotent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		checkMergeLaws(t, roomy, metas(3).Draw(t, "a"), metas(3).Draw(t, "b"), metas(3).Draw(t, "c"))
	})
}

func TestFullIndexesKeepTheSameEntries(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var pool []entry.Meta
		for i, size := range rapid.SliceOfN(rapid.IntRange(1, 5000), 60, 60).Draw(t, "sizes") {
			pool = append(pool, spec{Question: i, Size: size, Hour: size % 30}.meta())
		}
		set := rapid.SliceOfN(rapid.SampledFrom(pool), 20, 60)
		limits := Limits{Entries: rapid.IntRange(1, 32).Draw(t, "capacity"), Bytes: roomy.Bytes}
		checkMergeLaws(t, limits, set.Draw(t, "a"), set.Draw(t, "b"), set.Draw(t, "c"))
	})
}

func TestLimitsHoldAndWantsForetellsAdd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limits := Limits{Entries: rapid.IntRange(1, 24).Draw(t, "entries"), Bytes: rapid.Int64Range(500, 9000).Draw(t, "bytes")}
		index := NewIndex(limits)
		for i, meta := range slices.Concat(metas(20).Draw(t, "a"), metas(20).Draw(t, "b"), metas(20).Draw(t, "c")) {
			before := contents(index)
			foretold := index.Wants(meta)
			_, err := index.Add(meta, Usage{})
			if !errors.Is(err, foretold) || err != nil && !slices.Equal(before, contents(index)) {
				t.Fatalf("Wants said %v, Add %v", foretold, err)
			}
			if item := index.Get(meta.ID); item != nil && i%3 == 0 {
				index.Hit(item, int64(i)*time.Hour.Microseconds())
			}
			var size int64
			for _, item := range index.Since(0, 1000) {
				size += int64(item.Size)
			}
			if size != index.Bytes() || size > limits.Bytes || index.Len() > limits.Entries || len(index.arrivals) > 2*index.Len()+1 {
				t.Fatalf("%d entries, %d arrivals, %d bytes, counted as %d", index.Len(), len(index.arrivals), size, index.Bytes())
			}
		}
	})
}

func TestEvictionGoesByAgedDensity(t *testing.T) {
	index := NewIndex(Limits{Entries: 4, Bytes: roomy.Bytes})
	add := func(s spec) *Item {
		t.Helper()
		if _, err := index.Add(s.meta(), Usage{}); err != nil {
			t.Fatalf("a full cache refused the newest entry: %v", err)
		}
		return index.Get(s.meta().ID)
	}
	long, popular := add(spec{Question: 1, Size: 5000}), add(spec{Question: 2, Size: 100})
	for range 100 {
		index.Hit(popular, popular.Created)
	}
	for hour := 1; hour <= 72; hour++ {
		add(spec{Question: 2 + hour, Size: 100, Hour: hour})
		kept := []bool{index.Get(long.ID) != nil, index.Get(popular.ID) != nil}
		if hour <= 24 && slices.Contains(kept, false) || hour == 72 && slices.Contains(kept, true) {
			t.Fatalf("after %d hours, kept: %v", hour, kept)
		}
	}
}

func TestPromotionGoesByDensity(t *testing.T) {
	small := NewSmall[int, bool](2)
	for _, size := range []int{200, 300, 100, 400} {
		small.Promote(size, newItem(spec{Size: size}.meta(), Usage{}), true)
	}
	for size, want := range map[int]bool{100: false, 200: false, 300: true, 400: true} {
		if _, got := small.Get(size); got != want {
			t.Errorf("holds the entry of %d bytes: %v", size, got)
		}
	}
}
