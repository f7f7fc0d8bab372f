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
	// A piece that comes within deltaPause of the last is hurried, and waits until the last frame is deltaHold old.
	// No one reads that fast, and each frame takes CPU from the engine and from the caller.
	deltaPause = 16 * time.Millisecond
	deltaHold  = 50 * time.Millisecond
	// The completion repeats the whole text, and must fit in a frame. So must the pieces that wait to be sent.
	maxAnswer = proto.MaxSendFrame - 64<<10
)

// deltaWriter sends an answer's pieces without ever making the engine wait for the caller.
type deltaWriter struct {
	link      *link
	missionID string
	note      func() *proto.SlotNote

	mu      sync.Mutex
	pending []byte
	details proto.DetailsBuffer
	// total counts the bytes added, textBytes those of them that are text, and offered those that a flush has seen.
	total, textBytes, offered int
	added, sent               time.Time
	// ackDue is set while a new note must go out even with no delta.
	ackDue  bool
	hurried bool
	// next is the flush that is due or under way.
	next    *time.Timer
	over    bool
	flushes sync.WaitGroup
}

// add reports whether the piece is the answer's first.
func (w *deltaWriter) add(text string, details *proto.DeltaDetails) (first bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.over {
		return false
	}
	first = w.total == 0
	w.total += len(text) + w.details.Add(details)
	w.textBytes += len(text)
	if max(w.textBytes, w.total-w.offered) > maxAnswer {
		w.over = true
		w.link.abort(proto.Errorf(proto.InternalError, "the answer has passed the 4 MiB that FHS can carry"))
		return false
	}
	now := time.Now()
	w.pending, w.hurried, w.added = append(w.pending, text...), now.Sub(w.added) < deltaPause, now
	w.schedule()
	return first
}

// acknowledge sends the note soon, with a delta or else with a dispatch_ack.
func (w *deltaWriter) acknowledge() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ackDue = true
	w.schedule()
}

// schedule needs the lock.
func (w *deltaWriter) schedule() {
	if w.next != nil || w.over || (w.total == w.offered && !w.ackDue) {
		return
	}
	wait := time.Duration(0)
	if w.hurried {
		wait = deltaHold - time.Since(w.sent)
	}
	w.flushes.Add(1)
	w.next = time.AfterFunc(wait, w.flush)
}

func (w *deltaWriter) flush() {
	defer w.flushes.Done()
	frames := w.take()
	if frames != nil {
		if err := w.link.send(w.note(), frames...); err != nil {
			w.link.abort(err)
			return
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.next = nil
	w.schedule()
}

// take returns the frame for what is waiting, if anything is. The start of a character waits for
// its end, unless the answer is over.
func (w *deltaWriter) take() []pb.Message {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.offered = w.total
	whole := len(w.pending)
	for start := whole - 1; !w.over && start >= max(0, len(w.pending)-utf8.UTFMax+1); start-- {
		if !utf8.FullRune(w.pending[start:]) {
			whole = start
		}
	}
	text := proto.CleanText(string(w.pending[:whole]))
	w.pending, w.sent = slices.Delete(w.pending, 0, whole), time.Now()
	details, ackDue := w.details.Take(), w.ackDue
	w.ackDue = false
	switch {
	case text != "" || details != nil:
		return []pb.Message{&proto.ChatDeltaMessage{MissionId: w.missionID, Delta: text, Details: details}}
	case ackDue && !w.over:
		return []pb.Message{&proto.DispatchAckMessage{MissionId: w.missionID, QueuedAt: time.Now().UnixMilli()}}
	}
	return nil
}

// finish stops the writer, and returns what it has not sent so that it can go with the final frame.
func (w *deltaWriter) finish() []pb.Message {
	w.mu.Lock()
	w.over = true
	if w.next != nil && w.next.Stop() {
		w.flushes.Done()
	}
	w.mu.Unlock()
	w.flushes.Wait()
	return w.take()
}
