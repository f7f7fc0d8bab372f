package chat

import (
	"bytes"
	"slices"
)

// callStreamer passes tool calls on piece by piece, one call after another. What it has sent cannot be taken
// back, so it holds back whatever a later piece might still change.
type callStreamer struct {
	send func(CallDelta)
	// limit is how many calls the answer may have.
	limit int
	// ids and sent are the id and the arguments so far of each call that has begun.
	ids  []string
	sent [][]byte
}

// advance sends what has become certain of the calls so far.
func (s *callStreamer) advance(calls []*partialCall, offered []Tool) {
	for i := max(0, len(s.sent)-1); i < min(len(calls), s.limit); i++ {
		call := calls[i]
		mayBePlaceholder := string(call.arguments) == "{}" && i == len(calls)-1
		if len(call.arguments) == 0 || mayBePlaceholder || call.restated || !isOffered(offered, call.name) {
			return
		}
		if !s.extend(i, call.id, call.name, call.arguments) || i == len(calls)-1 || !call.whole() {
			return
		}
	}
}

// extend sends what is new of a call's arguments. It reports false if they contradict what was sent.
func (s *callStreamer) extend(i int, id, name string, arguments []byte) bool {
	piece := CallDelta{Index: i}
	if i == len(s.sent) {
		if id == "" || slices.Contains(s.ids, id) {
			id = NewCallID()
		}
		s.ids, s.sent = append(s.ids, id), append(s.sent, nil)
		piece.ID, piece.Name = id, name
	}
	if len(arguments) < len(s.sent[i]) {
		return false
	}
	piece.Arguments = string(arguments[len(s.sent[i]):])
	s.sent[i] = append(s.sent[i], piece.Arguments...)
	if piece.Arguments != "" {
		s.send(piece)
	}
	return true
}

// finish sends the rest of the finished calls, and gives them the ids under which they were sent.
func (s *callStreamer) finish(calls []ToolCall, streamed []*partialCall) error {
	for i, call := range calls {
		arguments := []byte(call.Arguments)
		if i < len(s.sent) { // What was sent has the engine's own white space.
			arguments = streamed[i].finalArguments()
			if !bytes.HasPrefix(arguments, s.sent[i]) {
				return errBrokenCall()
			}
		}
		s.extend(i, call.ID, call.Name, arguments)
		calls[i].ID = s.ids[i]
	}
	return nil
}
