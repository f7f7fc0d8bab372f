package cachegossip

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
)

func TestAHitClimbsTheTiersAndNamesItsProducer(t *testing.T) {
	c := openCache(t, Config{})
	q := chat("Where is the café?\nTell me.")
	wantText(t, c, q, "")
	cid := put(t, c, q, "Here.")
	for _, step := range []struct {
		q    Question
		tier Tier
	}{{q, Monster196884}, {q, Fano7}, {chat("  Where is the cafe\u0301?\r\nTell me.\n"), Aeon66}} {
		hit := wantText(t, c, step.q, "Here.")
		if hit.Tier != step.tier || hit.CID != cid || hit.Writer != identity(0).DID() || hit.Model != small ||
			hit.Attestation != answer("").Attestation || !slices.Equal(hit.Tokens, answer("Here.").Tokens) {
			t.Errorf("want tier %s, got %+v", step.tier, hit)
		}
		clear(hit.Tokens) // must not reach the next hit
	}
	stats := c.Stats()
	if stats.Fano7 != (TierStats{1, 3, 1, fanoCapacity}) || stats.Monster196884 != (TierStats{1, 2, 1, DefaultMaxEntries}) || stats.Aeon66 != (TierStats{1, 1, 1, aeonCapacity}) {
		t.Errorf("%+v", stats)
	}
}

func TestQuestionsThatOnlyLookAlikeMiss(t *testing.T) {
	c := openCache(t, Config{})
	const system, turn, question = "Be brief.", "Hello.", "Is it safe to eat?"
	put(t, c, chat(system, turn, question), "Yes.")
	dated := chat(system, turn, question)
	dated.Prompt, dated.Tokens = "Today is Monday. "+dated.Prompt, append([]uint32{1}, dated.Tokens...)
	for _, q := range []Question{
		chat("Be rude.", turn, question), chat(system, "Goodbye.", question), chat(question),
		chat(system, turn, "Is it not safe to eat?"), chat(system, turn, "Is it unsafe to eat?"),
		chat(system, turn, "is it safe to eat?"), chat(system, turn, "Is it safe to eat"),
		chat(system, turn, "Is it safe  to eat?"), chat(system, turn, "Is it safe to\neat?"),
		chat(system, turn, "Is it ｓafe to eat?"), chat(system+turn, "", question), dated, {Model: small},
	} {
		wantText(t, c, q, "")
	}
}

func TestAContinuedAnswerHasNoShape(t *testing.T) {
	c := openCache(t, Config{})
	begun, spaced := chat("It is"), chat("It is ")
	begun.Messages[0].Role, spaced.Messages[0].Role = "assistant", "assistant"
	put(t, c, begun, " late.")
	wantText(t, c, spaced, "")
}

func TestWhichModelsAnswersAreServed(t *testing.T) {
	for name, c := range map[string]struct {
		asker    Model
		anyModel bool
		want     string
	}{
		"a retry on a bigger model":        {Model{"big", 7e9, "bytes"}, false, ""},
		"a bigger model of the same name":  {Model{"small", 7e9, "bytes"}, false, ""},
		"a bigger model that takes any":    {Model{"big", 7e9, "bytes"}, true, "A"},
		"a smaller model":                  {Model{"tiny", 1e6, "bytes"}, false, "A"},
		"a model of unknown size":          {Model{"other", 0, "bytes"}, false, ""},
		"the same model, of unknown size":  {Model{"small", 0, "bytes"}, false, "A"},
		"another tokenizer, whatever else": {Model{"small", 135e6, "words"}, true, ""},
	} {
		t.Run(name, func(t *testing.T) {
			cache := openCache(t, Config{AnyModel: c.anyModel})
			put(t, cache, chat("Q"), "A")
			wantText(t, cache, chat("Q"), "A") // now it is in every tier
			for _, q := range []Question{chat("Q"), chat("Q ")} {
				q.Model = c.asker
				wantText(t, cache, q, c.want)
			}
		})
	}
}

func TestANamedModelGetsOnlyItsOwnAnswers(t *testing.T) {
	for _, anyModel := range []bool{false, true} {
		c := openCache(t, Config{AnyModel: anyModel})
		coder, own := chat("Q"), chat("Q")
		coder.Model = Model{"coder-7b", 7e9, "bytes"}
		put(t, c, coder, "coder's")
		wantText(t, c, own, "coder's")
		own.Named = true
		if anyModel {
			wantText(t, c, own, "coder's")
			continue
		}
		wantText(t, c, own, "")
		put(t, c, own, "own")
		own.Model.Name = "Small:latest"
		wantText(t, c, own, "own")
	}
}

func TestOwnAnswersOfReplacedWeightsAreNotServed(t *testing.T) {
	c := openCache(t, Config{Trust: dids(1)})
	with := func(q Question, fingerprint string, logit float64) Question {
		q.Weights = &Weights{fingerprint, logit}
		return q
	}
	put(t, c, with(chat("Q"), "old", -0.73), "A")
	wantText(t, c, with(chat("Q"), "old", -0.74), "A")
	for _, q := range []Question{chat("Q"), chat("Q ")} {
		wantText(t, c, with(q, "new", -0.73), "")
		wantText(t, c, with(q, "old", -0.9), "")
	}
	must(t, replica{c}.TakeRepaired(forge(t, identity(1), chat("Q"), "a peer's", nil).Raw))
	wantText(t, c, with(chat("Q"), "new", -0.73), "a peer's")

	put(t, c, chat("first release"), "B")
	wantText(t, c, with(chat("first release"), "any", -0.73), "B")
	wantText(t, c, with(chat("first release"), "any", -0.9), "")
}

func TestABetterAnswerDisplacesAnOpenedOne(t *testing.T) {
	c := openCache(t, Config{Trust: dids(1)})
	q, big := chat("Q"), chat("Q")
	big.Model = Model{"big", 7e9, "bytes"}
	for _, text := range []string{"first", "fresh"} {
		put(t, c, q, text)
		wantText(t, c, q, text)
	}
	must(t, replica{c}.TakeGossiped(forge(t, identity(1), big, "wiser", nil).Raw))
	wantText(t, c, chat("Q\n"), "wiser")
	wantText(t, c, q, "wiser")
	must(t, c.Revoke(identity(1).DID()))
	wantText(t, c, q, "fresh")
}

func TestRivalAnswersHaveOneWinnerInAnyOrder(t *testing.T) {
	q, expires := chat("Q"), time.Now().Add(time.Hour)
	var rivals [][]byte
	for i := range 6 {
		rivals = append(rivals, forge(t, identity(1+i%3), q, strings.Repeat("A", 1+i), func(d *entry.Draft) { d.Expires = expires }).Raw)
	}
	winners := map[string]bool{}
	for seed := range 12 {
		c := openCache(t, Config{Trust: dids(1, 2, 3)})
		for _, raw := range rapid.Permutation(rivals).Example(seed) {
			_ = replica{c}.TakeGossiped(raw)
			c.Lookup(q)
		}
		hit, _ := c.Lookup(q)
		winners[hit.CID+c.Stats().Digest] = true
		if hit.Text == "" || len(winners) > 1 {
			t.Fatalf("winners: %v", winners)
		}
	}
}

// collide gives other tokens with the same fp64, by undoing in the last word of the tail a change to the one before.
func collide(t *testing.T, qspec string) (a, b []uint32) {
	const prime1, prime4, prime5 = 0x9E3779B185EBCA87, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5
	mix := func(state, word uint64) uint64 { return bits.RotateLeft64(state^word, 27)*prime1 + prime4 }
	start := mix(prime5+24, binary.LittleEndian.Uint64([]byte(qspec+"\x00")))
	last := mix(start, 1) ^ mix(start, 2)
	a, b = []uint32{1, 0, 0, 0}, []uint32{2, 0, uint32(last), uint32(last >> 32)}
	if QueryHash(qspec, a) != QueryHash(qspec, b) {
		t.Fatal("not a collision")
	}
	return a, b
}

func TestAQueryHashCollisionIsNeverServed(t *testing.T) {
	c := openCache(t, Config{QSpec: "test/v1"})
	a, b := collide(t, c.QSpec())
	queryHash := QueryHash(c.QSpec(), a)
	put(t, c, Question{Tokens: a}, "A")
	if hit, _ := c.LookupHash(queryHash); hit.Text != "A" {
		t.Errorf("by hash: %q", hit.Text)
	}
	wantText(t, c, Question{Tokens: b}, "")
	if _, ok := c.LookupTokens(b); ok {
		t.Error("served for the colliding tokens")
	}
	put(t, c, Question{Tokens: b}, "B")
	wantText(t, c, Question{Tokens: a}, "A")
	wantText(t, c, Question{Tokens: b}, "B")
	if hit, ok := c.LookupHash(queryHash); ok {
		t.Errorf("guessed %q for a hash of two questions", hit.Text)
	}
}

func TestAnOpenedEntryStillExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := openCache(t, Config{})
		put(t, c, chat("Q"), "A")
		time.Sleep(DefaultLifetime - time.Second)
		queryHash := wantText(t, c, chat("Q"), "A").QueryHash
		time.Sleep(time.Second)
		wantText(t, c, chat("Q"), "")
		wantText(t, c, chat("Q "), "")
		if _, ok := c.LookupHash(queryHash); ok {
			t.Error("served by hash")
		}
		c.sweep(time.Now(), false)
		if s := c.Stats(); s.Monster196884.Entries+s.Fano7.Entries+s.Aeon66.Entries+len(c.opened.byHash) > 0 {
			t.Errorf("left after the sweep: %+v", s)
		}
	})
}

func TestPutRefusesWhatMustNotBeServed(t *testing.T) {
	c := openCache(t, Config{})
	failed, cut := answer("A"), answer("A")
	failed.Attestation.Pass, cut.FinishReason = false, "length"
	for _, bad := range []struct {
		q    Question
		a    Answer
		want entry.Refusal
	}{
		{chat("Q"), failed, entry.ErrGateFailed}, {chat("Q"), cut, entry.ErrCutOff}, {chat("Q"), answer(" \n"), entry.ErrCutOff},
		{Question{}, answer("A"), entry.ErrMalformed}, {chat("Q"), answer("\xff"), entry.ErrMalformed},
		{chat("Q"), answer(strings.Repeat("A", MaxEntrySize)), entry.ErrTooLarge},
	} {
		before := c.Stats().Refused[string(bad.want)]
		if _, err := c.Put(bad.q, bad.a); !errors.Is(err, bad.want) || c.Stats().Refused[string(bad.want)] != before+1 {
			t.Errorf("got %v, want %s to be counted", err, bad.want)
		}
		wantText(t, c, bad.q, "")
	}
}

func TestAHitWritesNothing(t *testing.T) {
	c := openCache(t, Config{})
	for i := range 100 {
		put(t, c, numbered(i), "A")
	}
	must(t, c.flush())
	before, err := os.ReadFile(storePath(c))
	must(t, err)
	for i := range 1000 {
		wantText(t, c, numbered(i%100), "A")
	}
	must(t, c.flush())
	if after, _ := os.ReadFile(storePath(c)); !bytes.Equal(before, after) {
		t.Error("the store changed")
	}
}

func TestConcurrentUseGivesOnlyRightAnswers(t *testing.T) {
	c := openCache(t, Config{MaxEntries: 16})
	var users sync.WaitGroup
	for user := range 8 {
		users.Go(func() {
			for i := range 200 {
				q := numbered((i + user) % 24)
				hit, ok := c.Lookup(q)
				switch {
				case !ok:
					_, _ = c.Put(q, answer(q.Prompt))
				case hit.Text != q.Prompt:
					t.Errorf("%q got %q", q.Prompt, hit.Text)
				case i%50 == 0:
					_, _ = c.Forget(hit.CID)
				}
			}
		})
	}
	users.Wait()
}
