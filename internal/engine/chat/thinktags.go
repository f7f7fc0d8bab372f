package chat

import "strings"

const (
	thinkOpener = "<think>"
	thinkCloser = "</think>"
)

type thinkPhase int

const (
	beforeThinking thinkPhase = iota
	inThinking
	afterThinking
	inAnswer
)

// thinkTagFilter takes reasoning out of an answer that begins with it in <think> tags, as it does on
// an engine that has no parser for the model. Tags anywhere else are text.
type thinkTagFilter struct {
	phase thinkPhase
	held  string
}

func (f *thinkTagFilter) push(piece string) (reasoning, text string) {
	if f.phase == inAnswer {
		return "", piece
	}
	f.held += piece
	if f.phase == beforeThinking {
		start := strings.TrimLeft(f.held, space)
		rest, opens := strings.CutPrefix(start, thinkOpener)
		switch {
		case opens:
			f.phase, f.held = inThinking, rest
		case strings.HasPrefix(thinkOpener, start) && len(f.held) < maxOpeningBytes:
			return "", ""
		default:
			return f.flush()
		}
	}
	if f.phase == inThinking {
		var closed bool
		reasoning, f.held, closed = strings.Cut(f.held, thinkCloser)
		if !closed {
			if at := strings.LastIndexByte(reasoning, '<'); at >= 0 && strings.HasPrefix(thinkCloser, reasoning[at:]) {
				reasoning, f.held = reasoning[:at], reasoning[at:]
			}
			return reasoning, ""
		}
		f.phase = afterThinking
	}
	text, f.held = strings.TrimLeft(f.held, space), ""
	if text != "" {
		f.phase = inAnswer
	}
	return reasoning, text
}

// flush returns what is held back, and lets all further pieces pass.
func (f *thinkTagFilter) flush() (reasoning, text string) {
	held, phase := f.held, f.phase
	f.held, f.phase = "", inAnswer
	if phase == inThinking {
		return held, ""
	}
	return "", held
}
