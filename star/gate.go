package star

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strings"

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

// tokenizerFingerprint is equal for engines whose token ids mean the same. It leaves out the vocabulary's
// size, because models that share a tokenizer pad it differently.
func tokenizerFingerprint(ctx context.Context, engine *chat.Engine) (string, error) {
	tokens, err := engine.Tokenize(ctx, tokenizerProbe)
	if err != nil {
		return "", err
	}
	digest := hashTokens(tokens)
	return hex.EncodeToString(digest[:16]), nil
}

func hashTokens(tokens []uint32) [sha256.Size]byte {
	encoded, _ := binary.Append(nil, binary.LittleEndian, tokens) // A slice of integers always encodes.
	return sha256.Sum256(encoded)
}

// parisResult says whether the model is sound enough for its answers to be kept.
type parisResult struct {
	pass           bool
	token          uint32
	logProbability float64
}

func probeParis(ctx context.Context, engine *chat.Engine) (parisResult, error) {
	next, err := engine.NextToken(ctx, parisPrompt)
	if err != nil || next.Text != parisAnswer {
		return parisResult{}, err
	}
	tokens, err := engine.Tokenize(ctx, parisAnswer)
	if err != nil {
		return parisResult{}, err
	}
	// SentencePiece may put a token of its own for the space in front.
	return parisResult{pass: true, token: tokens[len(tokens)-1], logProbability: next.LogProbability}, nil
}

// judgeAnswer returns why a greedy answer must not be kept, or "" if its tokens are all that is left to check.
func judgeAnswer(answer chat.Answer, promptTokens int) string {
	switch {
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
			if run++; tokens[i] != tokens[i-period] {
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
