// Package protocol69 speaks SkyMesh's protocol69 for runHiddenEmbed, in all three roles: the
// [Gateway] with its queue, the [Agent] that claims work from a gateway, and the [Dispatcher] that
// sends a job to one.
package protocol69

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
)

// Prefix is the path under which a Gateway's routes lie.
const Prefix = "/protocol69/"

const (
	offerPath  = Prefix + "embed/offer"
	claimPath  = Prefix + "work/claim"
	ackPath    = Prefix + "work/ack"
	resultPath = Prefix + "embed/result"

	executor      = "nativeEmbed"
	ackKind       = "legAck"
	ackSchema     = "gnosis.protocol69.workflow-leg-ack.v1"
	ackContract   = "gnosis.protocol69.universe-cache.workflow-leg-ack.v1"
	statusClaimed = "claimed"
	statusIdle    = "idle"
	statusOK      = "accepted"

	// certificate is our own constant: SkyMesh's is not public.
	certificate = `{"kind":"antiqueue-control-plane","issuer":"fhsnode","version":1}`
	// oursHeader marks the replies of a gateway that probes its agents, and takes our extra fields.
	oursHeader = "Fhsnode-Protocol69"

	maxBodyBytes = 16 << 20
)

// Model is the model whose token ids a queue holds.
type Model struct {
	ID string
	// Load returns its tokenizer and dimension. It is called only when they are needed.
	Load func(context.Context) (encode func(string) []int32, dim int, err error)
}

type offerItem struct {
	Key    string  `json:"key"`
	Tokens []int32 `json:"tokens"`
}

// offer has items of type offerItem when it is sent, and raw ones when it is read, so that a bad one costs no other.
type offer[Item any] struct {
	BatchID string `json:"batchId"`
	Items   []Item `json:"items"`
	Model   string `json:"model"`
	Dim     int    `json:"dim"`
}

type keyError struct {
	Key   string `json:"key"`
	Error string `json:"error"`
}

type offerReply struct {
	OK       bool       `json:"ok"`
	BatchID  string     `json:"batchId"`
	Enqueued int        `json:"enqueued"`
	Errors   []keyError `json:"errors,omitempty"`
}

type claim struct {
	AgentID  string       `json:"agentId"`
	Skills   []string     `json:"skills"`
	Executor string       `json:"executor"`
	Space    *space.Label `json:"space,omitempty"`
}

// legIDs name one lease on one key. An agent returns them, and the certificate, untouched.
type legIDs struct {
	WorkflowID string `json:"workflowId"`
	DispatchID string `json:"dispatchId"`
	LegID      string `json:"legId"`
	CacheKey   string `json:"cacheKey"`
	WorkKind   string `json:"workKind"`
}

type work struct {
	legIDs
	offerItem
	Model       string          `json:"model"`
	Dim         int             `json:"dim"`
	Executor    string          `json:"executor"`
	Certificate json.RawMessage `json:"certificate"`
}

type claimReply struct {
	Status string `json:"status"`
	Work   *work  `json:"work"`
	// Reason says why this agent gets no work.
	Reason string `json:"reason,omitempty"`
}

// projection keeps embedB64 as text, so that one bad vector does not spoil a page.
type projection struct {
	Key      string `json:"key"`
	Dim      int    `json:"dim"`
	EmbedB64 string `json:"embedB64"`
}

func project(key string, v space.Vector) projection { return projection{key, len(v), v.Base64()} }

func (p projection) result(dim int) wire.Result {
	v, err := space.FromBase64(p.EmbedB64)
	if err := cmp.Or(err, v.Check(dim)); err != nil || p.Dim != dim {
		return wire.Result{Err: cmp.Or(err, fmt.Errorf("dim is %d instead of %d", p.Dim, dim))}
	}
	return wire.Result{Vector: v}
}

type legAck struct {
	legIDs
	SchemaVersion string          `json:"schemaVersion"`
	ContractID    string          `json:"contractId"`
	Certificate   json.RawMessage `json:"certificate"`
	Executor      string          `json:"executor"`
	ResultHash    string          `json:"resultHash"`
	Provenance    string          `json:"provenance"`
	Projection    projection      `json:"projection"`
	// Error gives up on the key at once, where other agents can only let the lease lapse.
	Error string `json:"error,omitempty"`
}

type ack struct {
	AckKind string `json:"ackKind"`
	LegAck  legAck `json:"legAck"`
}

// outcome is the reply to an ack, and to any request that fails.
type outcome struct {
	OK     bool   `json:"ok"`
	Status string `json:"status,omitempty"`
	Error  string `json:"error,omitempty"`
}

type resultPage struct {
	Results []projection `json:"results"`
	Done    int          `json:"done"`
	Total   int          `json:"total"`

	Next    *int         `json:"next,omitempty"`
	Failed  int          `json:"failed"`
	Errors  []keyError   `json:"errors,omitempty"`
	Space   *space.Label `json:"space,omitempty"`
	Problem string       `json:"problem,omitempty"`
}

// unknownLabel stands for a source that says nothing of its space.
func unknownLabel(model string, dim int) *space.Label {
	return &space.Label{Settings: space.Settings{Model: model, Dim: dim, Pooling: space.Unknown, Raw: true}}
}

func tokensOf(item wire.Item, encode func(string) []int32) []int32 {
	if item.Text == "" {
		return item.Tokens
	}
	return encode(item.Text)
}

func digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:12])
}
