package star

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"os"
	"strings"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/internal/engine/chat"
)

// QSpec names the gate in this file. Open the cache with it; a change to the gate takes a new name, and so a clean cache.
const QSpec = "paris/v1"

const (
	parisPrompt = "The capital of France is"
	parisAnswer = " Paris"
	// tokenizerProbe touches what tokenizers differ in: digits, white space, code, accents and other scripts.
	tokenizerProbe = "The capital of France is Paris. 1234567 + 0.89 isn't\t\tfunc main() {\r\n    return x_y;\n}\n\n" +
		"¿Dónde está el café? Größe, Привет, 你好世界, こんにちは, مرحبا, 🙂 antidisestablishmentarianism"
)

// The reasons for which the gate refuses an answer, as the cache counts them.
const (
	refusedParis         = "paris"
	refusedCutOff        = "cut_off"
	refusedEmpty         = "empty"
	refusedLoop          = "loop"
	refusedPromptCut     = "prompt_cut"
	refusedEngineChanged = "engine_changed"
	refusedEngineError   = "engine_error"
)

func hashTokens(tokens []uint32) [sha256.Size]byte {
	encoded, _ := binary.Append(nil, binary.LittleEndian, tokens) // A slice of integers always encodes.
	return sha256.Sum256(encoded)
}

// gateResult is what the cache must know of a loaded model.
type gateResult struct {
	// tokenizer is equal for engines whose token ids mean the same. It leaves out the vocabulary's
	// size, because models that share a tokenizer pad it differently.
	tokenizer string
	// pass says whether the model is sound enough for its answers to be kept, and token is the one that it passed with.
	pass    bool
	token   uint32
	weights cachegossip.Weights
}

func probeGate(ctx context.Context, model *chat.Model) (gateResult, error) {
	sample, err := model.Tokenize(ctx, tokenizerProbe)
	if err != nil {
		return gateResult{}, err
	}
	tokens, err := model.Tokenize(ctx, parisAnswer)
	if err != nil {
		return gateResult{}, err
	}
	next, err := model.NextToken(ctx, parisPrompt)
	digest := hashTokens(sample)
	return gateResult{
		tokenizer: hex.EncodeToString(digest[:16]), pass: next.Text == parisAnswer,
		token:   tokens[len(tokens)-1], // SentencePiece may put a token of its own for the space in front.
		weights: cachegossip.Weights{Fingerprint: weightsFingerprint(model), Logit: next.LogProbability},
	}, err
}

// weightsFingerprint covers the weights' size and, if the engine runs on this machine, the date of their file.
func weightsFingerprint(model *chat.Model) string {
	facts := fmt.Sprint(model.Parameters, model.Bytes)
	if file, err := os.Stat(model.File); err == nil {
		facts += fmt.Sprint(" ", file.ModTime().UnixNano())
	}
	digest := sha256.Sum256([]byte(facts))
	return hex.EncodeToString(digest[:8])
}

// judgeAnswer returns why a greedy answer must not be kept, or "" if its tokens are all that is left to check.
func judgeAnswer(answer chat.Answer, promptTokens int) string {
	switch {
	case answer.Looped:
		return refusedLoop
	case answer.FinishReason != chat.FinishStop:
		return refusedCutOff
	case strings.TrimSpace(answer.Text) == "":
		return refusedEmpty
	case answer.PromptTokens < promptTokens:
		return refusedPromptCut
	}
	return ""
}

const (
	minLoopTokens = 24
	maxLoopPeriod = 256
	phraseTokens  = 4
)

// loops reports whether the model got stuck on its way to the end.
func loops(tokens []uint32) bool { return repeatsExactly(tokens) || mostlyRepeats(tokens) }

// repeatsExactly looks for a passage that comes at least three times in a row.
func repeatsExactly(tokens []uint32) bool {
	for period := 1; period <= min(maxLoopPeriod, len(tokens)/3); period++ {
		run := 0
		for i := period; i < len(tokens); i++ {
			run++
			if tokens[i] != tokens[i-period] {
				run = 0
			}
			if run >= 2*period && run+period >= minLoopTokens {
				return true
			}
		}
	}
	return false
}

// mostlyRepeats catches loops that vary a little, such as a numbered list of one item.
func mostlyRepeats(tokens []uint32) bool {
	if len(tokens) < 2*minLoopTokens {
		return false
	}
	phrases := len(tokens) - phraseTokens + 1
	distinct := make(map[[phraseTokens]uint32]struct{}, phrases)
	for i := range phrases {
		distinct[[phraseTokens]uint32(tokens[i:])] = struct{}{}
	}
	return 2*len(distinct) < phrases
}
