package mission

import (
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/proto"
)

const (
	// Deltas that come within this of the last frame share the next one: a signature costs both ends.
	deltaGap = 2 * time.Millisecond
	// The completion repeats the whole answer, and must fit in a frame.
	maxAnswer = proto.MaxSendFrame - 64<<10
)

// deltaWriter sends an answer's pieces without ever making the engine wait for the caller.
type deltaWriter struct {
	link      *link
	missionID string

	mu       sync.Mutex
	pending  []byte
	total    int
	flushing bool
	finished chan struct{}
	flusher  sync.WaitGroup
}

// add reports whether text is the answer's first.
func (w *deltaWriter) add(text string) (first bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	first = w.total == 0
	if w.total += len(text); w.total > maxAnswer {
		w.link.abort(proto.Errorf(proto.InternalError, "the answer has passed the 4 MiB that FHS can carry"))
		return false
	}
	w.pending = append(w.pending, text...)
	if !w.flushing {
		if w.finished == nil {
			w.finished = make(chan struct{})
		}
		w.flushing = true
		w.flusher.Go(w.flush)
	}
	return first
}

func (w *deltaWriter) flush() {
	for {
		frames := w.take(false)
		if frames == nil {
			return
		}
		if err := w.link.send(frames...); err != nil {
			w.link.abort(err)
			return
		}
		select {
		case <-time.After(deltaGap):
		case <-w.finished:
			return
		}
	}
}

// take returns the frame for what is waiting, if anything is. The start of a character waits for
// its end, unless the answer is over.
func (w *deltaWriter) take(over bool) []pb.Message {
	w.mu.Lock()
	defer w.mu.Unlock()
	whole := len(w.pending)
	for start := whole - 1; !over && start >= max(0, len(w.pending)-utf8.UTFMax+1); start-- {
		if !utf8.FullRune(w.pending[start:]) {
			whole = start
		}
	}
	text := proto.CleanText(string(w.pending[:whole]))
	w.pending = slices.Delete(w.pending, 0, whole)
	if text == "" {
		w.flushing = false
		return nil
	}
	return []pb.Message{&proto.ChatDeltaMessage{MissionId: w.missionID, Delta: text}}
}

// finish stops the writer, and returns what it has not sent so that it can go with the final frame.
func (w *deltaWriter) finish() []pb.Message {
	if w.finished != nil {
		close(w.finished)
	}
	w.flusher.Wait()
	return w.take(true)
}
