package cacheapi

import (
	"cmp"
	"encoding/hex"
	"errors"
	"slices"

	"github.com/fhsnode/fhsnode/cachegossip"
)

// entry is SkyMesh's GlobalCacheEntry, with the fields after Tier added.
type entry struct {
	QueryHash    string           `json:"queryHash"`
	QueryTokens  []uint32         `json:"queryTokens"`
	Model        string           `json:"model"`
	QSpecID      string           `json:"qspecId"`
	AnswerTokens []uint32         `json:"answerTokens"`
	AnswerText   string           `json:"answerText"`
	Attestation  attestation      `json:"attestation"`
	TS           int64            `json:"ts"`
	Tier         cachegossip.Tier `json:"tier"`

	CID       string `json:"cid"`
	ExpiresAt int64  `json:"expiresAt"`
	// Sealed is what the signature covers. Other nodes must be able to verify it without reading the fields above.
	Sealed []byte `json:"sealed"`
}

type attestation struct {
	Gate        string  `json:"gate"`
	Pass        bool    `json:"pass"`
	Token       uint32  `json:"token"`
	Logit       float64 `json:"logit"`
	NodeID      string  `json:"nodeId"`
	Admitted    bool    `json:"admitted"`
	Sig         string  `json:"sig"`
	AttesterDID string  `json:"attesterDid"`
}

func entryOf(hit cachegossip.Hit) *entry {
	return &entry{
		QueryHash: hit.QueryHash, QueryTokens: hit.QueryTokens, Model: hit.Model.Name, QSpecID: hit.QSpec,
		AnswerTokens: append([]uint32{}, hit.Tokens...), AnswerText: hit.Text,
		Attestation: attestation{
			Gate: hit.QSpec, Pass: hit.Attestation.Pass, Token: hit.Attestation.Token, Logit: hit.Attestation.Logit,
			NodeID: string(hit.Writer), Admitted: true, Sig: hex.EncodeToString(hit.Signature), AttesterDID: string(hit.Writer),
		},
		TS: hit.Created.UnixMilli(), Tier: hit.Tier,
		CID: hit.CID, ExpiresAt: hit.Expires.UnixMilli(), Sealed: hit.Sealed,
	}
}

var errAltered = errors.New("the entry's fields differ from what its writer signed; send it as lookup returned it")

// matches checks the claims of e against what its sealed form really holds.
func (e *entry) matches(hit cachegossip.Hit) error {
	signed, claimed := entryOf(hit), e.Attestation
	claimed.AttesterDID = cmp.Or(claimed.AttesterDID, claimed.NodeID) // optional in SkyMesh's form
	if e.QueryHash != signed.QueryHash || e.Model != signed.Model || e.QSpecID != signed.QSpecID ||
		e.AnswerText != signed.AnswerText || !slices.Equal(e.AnswerTokens, signed.AnswerTokens) ||
		claimed != signed.Attestation || e.TS != signed.TS ||
		cmp.Or(e.CID, signed.CID) != signed.CID || cmp.Or(e.ExpiresAt, signed.ExpiresAt) != signed.ExpiresAt {
		return errAltered
	}
	return nil
}
