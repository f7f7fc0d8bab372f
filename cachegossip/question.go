package cachegossip

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math"
	"strings"
	"time"

	"golang.org/x/text/unicode/norm"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/proto"
)

// Model describes the model that asks or that answered. It is no part of the key.
type Model struct {
	Name string
	// Params counts its parameters. With zero, only a model of the same name is taken as its equal.
	Params uint64
	// Tokenizer is any fingerprint that is equal only where token ids mean the same.
	Tokenizer string
}

// Weights tells apart the weights that one node has run under one name.
type Weights struct {
	// Fingerprint is any text that changes with the weights, such as a hash of their file's size and date.
	Fingerprint string
	// Logit is the score that they give in an [Attestation]. It shows a change that the fingerprint misses.
	Logit float64
}

// logitNoise is more than batching changes the score of unchanged weights.
const logitNoise = 0.05

// wrote reports whether the weights can have written the body. Entries of the first release have no fingerprint.
func (w *Weights) wrote(body *pb.Body) bool {
	return cmp.Or(body.GetWeights(), w.Fingerprint) == w.Fingerprint && math.Abs(body.GetGateLogit()-w.Logit) <= logitNoise
}

// Message is one turn of a chat.
type Message struct{ Role, Content string }

// Question is a whole conversation, as the asking model would read it.
type Question struct {
	// Tokens is the whole templated prompt.
	Tokens []uint32
	Model  Model
	// Named is true if the user asked for Model by name, and so wants no other model's answer.
	Named bool
	// Weights, if set, keeps this node's own answers from being served once other weights have taken Model's name.
	Weights *Weights
	// Prompt is the templated text, made from Messages and nothing else that the user gave.
	// With both, a question also matches others of the same shape.
	Prompt   string
	Messages []Message
}

// Attestation is the verdict of the quality gate.
type Attestation struct {
	Pass bool
	// Token and Logit are the node's first token after the PARIS prompt, and its score.
	Token uint32
	Logit float64
}

// Answer is what a model said.
type Answer struct {
	Text   string
	Tokens []uint32
	// Reasoning is what the model thought first. Generated counts its tokens with the text's, and Took is
	// how long they took. All three may be zero.
	Reasoning string
	Generated int
	Took      time.Duration
	// FinishReason must be "stop".
	FinishReason string
	Attestation  Attestation
}

// Tier names where a hit was found.
type Tier string

// The tiers, in the order in which they are probed.
const (
	Fano7         Tier = "fano7"
	Monster196884 Tier = "monster196884"
	Aeon66        Tier = "aeon66"
)

// Hit is a verified, opened entry.
type Hit struct {
	Answer
	CID    string
	Writer proto.DID
	Model  Model
	Tier   Tier

	QSpec            string
	QueryHash        string
	QueryTokens      []uint32
	Created, Expires time.Time
	Signature        []byte
	// Sealed is the entry as it travels, which Import takes.
	Sealed []byte
}

// QueryHash is SkyMesh's 48-bit fingerprint of a question, as 12 hex digits.
func QueryHash(qspec string, tokens []uint32) string { return entry.QueryHash(qspec, tokens) }

// shape is equal for questions that differ only in Unicode composition, line ends, and white space around a message.
type shape [sha256.Size]byte

func (q Question) shape() (shape, bool) {
	// A last assistant turn is continued, so the white space that ends it matters.
	if q.Prompt == "" || len(q.Messages) == 0 || q.Messages[len(q.Messages)-1].Role == "assistant" {
		return shape{}, false
	}
	hash := sha256.New()
	field := func(text string) { fmt.Fprintf(hash, "%d:%s", len(text), text) }
	field(q.Model.Tokenizer)
	// The prompt covers what the template adds, such as today's date; the messages cover inner white space.
	field(norm.NFC.String(strings.Join(strings.Fields(q.Prompt), "")))
	for _, message := range q.Messages {
		field(message.Role)
		content := strings.ReplaceAll(strings.ReplaceAll(message.Content, "\r\n", "\n"), "\r", "\n")
		field(norm.NFC.String(strings.TrimSpace(content)))
	}
	return shape(hash.Sum(nil)), true
}
