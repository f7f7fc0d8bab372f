package cachegossip

import (
	"bytes"
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/cachegossip/internal/tier"
)

const (
	fanoCapacity = 16
	aeonCapacity = 512
)

// openedTiers is all that the node remembers of questions that it was asked. None of it reaches the disk.
//
// A lookup always picks its entry from the index, so these tiers can make a hit faster or
// lead to another question's key, but can never serve what the index would not.
type openedTiers struct {
	fano   *tier.Small[entry.ID, *opened]
	aeon   *tier.Small[shape, entry.Key]
	byHash map[string][]entry.Key
	hashOf map[entry.Filing]string
}

func newOpenedTiers() *openedTiers {
	return &openedTiers{
		fano:   tier.NewSmall[entry.ID, *opened](fanoCapacity),
		aeon:   tier.NewSmall[shape, entry.Key](aeonCapacity),
		byHash: map[string][]entry.Key{},
		hashOf: map[entry.Filing]string{},
	}
}

func (o *openedTiers) knows(filing entry.Filing) bool {
	_, known := o.hashOf[filing]
	return known
}

func (o *openedTiers) learn(queryHash string, key entry.Key) {
	if !o.knows(key.Filing) {
		o.hashOf[key.Filing] = queryHash
		o.byHash[queryHash] = append(o.byHash[queryHash], key)
	}
}

// keyOf finds nothing for a hash that two known questions share.
func (o *openedTiers) keyOf(queryHash string) (entry.Key, bool) {
	if keys := o.byHash[queryHash]; len(keys) == 1 {
		return keys[0], true
	}
	return entry.Key{}, false
}

// drop forgets an item that has left the index, and its question if it was the last answer to it.
func (o *openedTiers) drop(item *tier.Item, last bool) {
	queryHash, known := o.hashOf[item.Filing]
	if !known {
		return
	}
	o.fano.Drop(item)
	o.aeon.Drop(item)
	if !last {
		return
	}
	delete(o.hashOf, item.Filing)
	o.byHash[queryHash] = slices.DeleteFunc(o.byHash[queryHash], func(key entry.Key) bool { return key.Filing == item.Filing })
	if len(o.byHash[queryHash]) == 0 {
		delete(o.byHash, queryHash)
	}
}

// opened is an entry that has been verified and decrypted.
type opened struct {
	entry     *entry.Entry
	body      *pb.Body
	queryHash string
}

// hit copies what it hands out, because the original may stay in fano7.
func (o *opened) hit(from Tier) Hit {
	origin := o.entry.Origin()
	return Hit{
		Answer: Answer{
			Text: o.body.GetAnswerText(), Tokens: slices.Clone(o.body.GetAnswerTokens()), FinishReason: o.body.GetFinishReason(),
			Reasoning: o.body.GetReasoning(), Generated: int(o.body.GetGeneratedTokens()), Took: time.Duration(o.body.GetTookMillis()) * time.Millisecond,
			Attestation: Attestation{Pass: true, Token: o.body.GetGateToken(), Logit: o.body.GetGateLogit()},
		},
		CID: o.entry.ID.String(), Writer: origin.Writer, Tier: from,
		Model: Model{Name: origin.Model, Params: origin.Params, Tokenizer: origin.Tokenizer},
		QSpec: origin.QSpec, QueryHash: o.queryHash, QueryTokens: slices.Clone(o.body.GetQueryTokens()),
		Created: time.UnixMicro(o.entry.Created), Expires: time.UnixMicro(o.entry.Expires),
		Signature: bytes.Clone(o.entry.Signature()), Sealed: bytes.Clone(o.entry.Raw),
	}
}
