package planner

import "time"

const (
	// A request takes some time however short it is. That counts as this many more bytes to read.
	overheadBytes = 512
	// Each new sample leaves the earlier ones this much of their weight.
	keep = 0.75
	// Before any provider is measured, a mission is taken to last this long.
	firstGuess = time.Second
	// An unmeasured provider is taken to need this share of the best one's time, so that it gets tried.
	optimism = 0.9
)

// speed is how fast one provider has been seen to read and to write. It keeps sums, so that a large
// mission counts for more than a small one.
type speed struct {
	reading, writing timePerByte
	samples          int
	observed         time.Time
}

type timePerByte struct{ time, bytes float64 }

func (t *timePerByte) add(took time.Duration, bytes int) {
	t.time, t.bytes = keep*t.time+float64(took), keep*t.bytes+float64(bytes)
}

func (t timePerByte) of(bytes float64) time.Duration {
	return time.Duration(bytes * t.time / max(1, t.bytes))
}

func (s *speed) observe(read, written int, reading, writing time.Duration, now time.Time) {
	if !s.holds(now) {
		s.reading, s.writing = timePerByte{}, timePerByte{}
	}
	s.reading.add(reading, max(0, read)+overheadBytes)
	if written > 0 {
		s.writing.add(writing, written)
	}
	s.samples, s.observed = s.samples+1, now
}

// holds is false once the measurement is old. One slow mission may have been a cold start, so a
// provider gets another try after a minute, and after up to an hour once it has had several.
func (s *speed) holds(now time.Time) bool {
	tries := min(s.samples, 8)
	return tries > 0 && now.Sub(s.observed) < time.Duration(tries*tries)*time.Minute
}

// duration is how long the request would hold a slot, if the choice has been measured.
func (p *Planner) duration(r *Request, c choice, now time.Time) (duration time.Duration, measured bool) {
	if !c.speed.holds(now) {
		return 0, false
	}
	duration = c.speed.reading.of(float64(max(0, r.Bytes-c.WarmBytes) + overheadBytes))
	if r.Writes {
		output := p.usualOutput
		if r.MaxOutputBytes > 0 {
			output = min(output, float64(r.MaxOutputBytes))
		}
		duration += c.speed.writing.of(output)
	}
	return duration, true
}

// guess is the duration to expect of a choice that has not been measured.
func (p *Planner) guess(r *Request, now time.Time) time.Duration {
	fastest, found, share := firstGuess, false, optimism
	for _, c := range r.choices {
		if c.WarmBytes > 0 {
			share = 1 // A conversation is not moved for the sake of trying a provider.
		}
		c.WarmBytes = 0
		if duration, measured := p.duration(r, c, now); measured && (!found || duration < fastest) {
			fastest, found = duration, true
		}
	}
	return time.Duration(share * float64(fastest))
}
