package trust

import (
	"errors"
	"flag"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/proto"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a default, which the command line overrides
	m.Run()
}

func node(n int) *proto.Identity { return proto.IdentityFromSeed([32]byte{byte(n), byte(n >> 8)}) }

const self, listed, alsoListed, writer, stranger = 0, 1, 2, 3, 4

func newTable() *Table {
	return NewTable(node(self).DID(), []proto.DID{node(listed).DID(), node(alsoListed).DID()})
}

func record(admitter, subject int, number uint64, admitted bool) *Record {
	r, err := Sign(node(admitter), Decision{Admitter: node(admitter).DID(), Writer: node(subject).DID(), Number: number, Admitted: admitted})
	if err != nil {
		panic(err)
	}
	return r
}

func TestRules(t *testing.T) {
	admit := func(admitter, subject int) *Record { return record(admitter, subject, 1, true) }
	revoke := func(admitter, subject int) *Record { return record(admitter, subject, 1, false) }
	for name, c := range map[string]struct {
		records []*Record
		subject int
		want    error
	}{
		"a node trusts itself":                  {[]*Record{revoke(listed, self)}, self, nil},
		"and its list":                          {nil, listed, nil},
		"and nobody else":                       {nil, writer, entry.ErrUnadmitted},
		"the listed may admit":                  {[]*Record{admit(listed, writer)}, writer, nil},
		"nobody admits themselves":              {[]*Record{admit(writer, writer)}, writer, entry.ErrUnadmitted},
		"the admitted may not admit":            {[]*Record{admit(listed, writer), admit(writer, stranger)}, stranger, entry.ErrUnadmitted},
		"a stranger may not revoke":             {[]*Record{admit(listed, writer), revoke(stranger, writer)}, writer, nil},
		"a replayed admission stays revoked":    {[]*Record{record(listed, writer, 2, false), admit(listed, writer)}, writer, entry.ErrRevoked},
		"a later admission restores":            {[]*Record{revoke(listed, writer), record(listed, writer, 2, true)}, writer, nil},
		"a tie revokes":                         {[]*Record{revoke(listed, writer), admit(listed, writer)}, writer, entry.ErrRevoked},
		"one revocation outweighs an admission": {[]*Record{admit(listed, writer), revoke(alsoListed, writer)}, writer, entry.ErrRevoked},
		"the operator's admission comes first":  {[]*Record{admit(self, writer), revoke(listed, writer)}, writer, nil},
		"the operator may revoke the listed":    {[]*Record{revoke(self, listed)}, listed, entry.ErrRevoked},
		"which voids its admissions":            {[]*Record{admit(listed, writer), revoke(self, listed)}, writer, entry.ErrUnadmitted},
		"the listed cannot overrule the list":   {[]*Record{revoke(alsoListed, listed)}, listed, nil},
	} {
		table := newTable()
		for _, r := range c.records {
			_ = table.Merge(r)
		}
		if got := table.Check(node(c.subject).DID()); !errors.Is(got, c.want) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestMergeIsCommutativeAssociativeAndIdempotent(t *testing.T) {
	var pool []*Record
	for i := range 36 {
		pool = append(pool, record(i%3, writer+i/3%2, uint64(i/6%3), i/18 == 0))
	}
	merge := func(sets ...[]*Record) []*Record {
		table := newTable()
		for _, r := range slices.Concat(sets...) {
			_ = table.Merge(r)
		}
		return table.Records()
	}
	rapid.Check(t, func(t *rapid.T) {
		set := rapid.SliceOf(rapid.SampledFrom(pool))
		a, b, c := set.Draw(t, "a"), set.Draw(t, "b"), set.Draw(t, "c")
		if !slices.Equal(merge(a, b), merge(b, a)) || !slices.Equal(merge(merge(a, b), c), merge(a, merge(b, c))) || !slices.Equal(merge(a, a), merge(a)) {
			t.Fatal("the order of delivery matters")
		}
	})
}

func TestAnAdmitterCannotGrowTheTableForEver(t *testing.T) {
	table := newTable()
	for i := range MaxWriters {
		if err := table.Merge(record(listed, 10+i, 1, true)); err != nil {
			t.Fatal(err)
		}
	}
	if err := table.Merge(record(listed, writer, 1, true)); !errors.Is(err, entry.ErrFull) {
		t.Errorf("one more writer: %v", err)
	}
	if err := table.Merge(record(listed, 10, 2, false)); err != nil {
		t.Errorf("a full table must still take a revocation: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	genuine := record(listed, writer, 1, false)
	f.Add(genuine.Raw)
	f.Add(genuine.Raw[:40])
	f.Fuzz(func(t *testing.T, raw []byte) {
		if r, err := Parse(raw); err == nil && r.Verify() == nil && r.Admitter == genuine.Admitter && r.Decision != genuine.Decision {
			t.Errorf("forged %+v", r.Decision)
		}
	})
}
