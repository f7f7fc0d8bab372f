package chat

import (
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"
)

// keepAliveAfter is well below the 60 s of silence after which nginx cuts a stream by default.
const keepAliveAfter = 10 * time.Second

// LineFormat is a Format that streams one JSON value a line, and not server-sent events.
type LineFormat interface {
	Format
	// KeepAlive writes a value that adds nothing to the answer, since such a stream has no comments.
	KeepAlive(*Stream)
}

// Stream is the body of a streamed reply. It writes nothing before the first output or keep-alive, so
// that until then a failure still has its own status, and the headers can name the Star that took over.
//
// Its writes report no errors: a client that has left shows in the next flush.
type Stream struct {
	w     http.ResponseWriter
	lines LineFormat

	// mu is held for each batch of writes, since keep-alives come from a timer.
	mu         sync.Mutex
	lastWrite  time.Time
	timer      *time.Timer
	open, over bool
}

func newStream(w http.ResponseWriter, format Format) *Stream {
	lines, _ := format.(LineFormat)
	return &Stream{w: w, lines: lines, lastWrite: time.Now()}
}

func (s *Stream) write(text string) {
	if !s.open {
		s.open = true
		header := s.w.Header()
		header.Set("Content-Type", "text/event-stream")
		if s.lines != nil {
			header.Set("Content-Type", "application/x-ndjson")
		}
		header.Set("X-Accel-Buffering", "no") // Or nginx would hold the events back.
	}
	_, _ = io.WriteString(s.w, text)
}

// Line writes a value and a line feed.
func (s *Stream) Line(value any) {
	s.write("")
	_ = json.NewEncoder(s.w).Encode(value)
}

// Event writes a server-sent event, whose name may be empty.
func (s *Stream) Event(name string, value any) {
	if name != "" {
		s.write("event: " + name + "\n")
	}
	s.write("data: ")
	s.Line(value)
	s.write("\n")
}

// Done writes the event that ends OpenAI's older streams.
func (s *Stream) Done() { s.write("data: [DONE]\n\n") }

// flush needs the lock.
func (s *Stream) flush() error {
	s.lastWrite = time.Now()
	return http.NewResponseController(s.w).Flush()
}

// batch sends what write writes, and keeps the stream alive from then on.
func (s *Stream) batch(write func() error) error {
	s.keepAlive()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := write(); err != nil || !s.open {
		return err
	}
	return s.flush()
}

// keepAlive makes sure that the stream is never silent for long, until it is stopped.
func (s *Stream) keepAlive() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer == nil {
		s.timer = time.AfterFunc(keepAliveAfter-time.Since(s.lastWrite), s.breakSilence)
	}
}

func (s *Stream) breakSilence() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over {
		return
	}
	if time.Since(s.lastWrite) >= keepAliveAfter {
		if s.lines != nil {
			s.lines.KeepAlive(s)
		} else {
			s.write(": keep-alive\n\n")
		}
		_ = s.flush() // The request's context ends if the client has left.
	}
	s.timer.Reset(keepAliveAfter - time.Since(s.lastWrite))
}

// stopKeepAlive leaves the stream to its handler alone.
func (s *Stream) stopKeepAlive() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.over = true
	if s.timer != nil {
		s.timer.Stop()
	}
}
