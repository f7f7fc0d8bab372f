package job

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/fhsnode/fhsnode/fleet/ledger"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	redrawEvery = 250 * time.Millisecond
	lineEvery   = 5 * time.Second
	syncEvery   = 10 * time.Second
	// rateWindow is how far back the rate is measured.
	rateWindow = 20 * time.Second
)

// watch shows progress and syncs the journal until ctx ends.
func watch(ctx context.Context, m *meter, out io.Writer) {
	every, show := lineEvery, func(now time.Time, _ bool) { fmt.Fprintln(out, m.line(now)) }
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		every, show = redrawEvery, func(now time.Time, last bool) {
			width, _, _ := term.GetSize(int(file.Fd()))
			line := m.bar() + " " + m.line(now)
			if last {
				fmt.Fprintf(out, "\x1b[K%s\n", line)
				return
			}
			// The cursor returns to the start, where a log line can overwrite the bar.
			fmt.Fprintf(out, "\x1b[K%.*s\r", cmp.Or(width, 80)-1, line)
		}
	}
	shows, syncs := time.Tick(every), time.Tick(syncEvery)
	for {
		select {
		case now := <-shows:
			show(now, false)
		case <-syncs:
			_ = m.ledger.Sync() // The ledger keeps the error for its next flush.
		case <-ctx.Done():
			show(time.Now(), true)
			return
		}
	}
}

type reading struct {
	at   time.Time
	done int
}

// meter describes the progress of this run.
type meter struct {
	ledger   *ledger.Ledger
	before   map[string]int
	readings []reading
}

func newMeter(l *ledger.Ledger, now time.Time) *meter {
	m := &meter{ledger: l, before: map[string]int{}, readings: []reading{{now, l.Tally().Stored}}}
	for _, work := range l.Works() {
		m.before[work.Author] = work.Made
	}
	return m
}

func (m *meter) bar() string {
	const width = 16
	tally := m.ledger.Tally()
	full := width * (tally.Stored + tally.Failed) / tally.Keys
	return "[" + strings.Repeat("#", full) + strings.Repeat("-", width-full) + "]"
}

func (m *meter) line(now time.Time) string {
	tally := m.ledger.Tally()
	done := tally.Stored + tally.Failed
	m.readings = append(m.readings, reading{now, done})
	// Time before the first vector is not the workers' speed.
	for len(m.readings) > 2 && (now.Sub(m.readings[1].at) > rateWindow || m.readings[1].done <= m.readings[0].done) {
		m.readings = m.readings[1:]
	}
	line := fmt.Sprintf("%d/%d keys", done, tally.Keys)
	if first := m.readings[0]; done > first.done && now.After(first.at) {
		rate := float64(done-first.done) / now.Sub(first.at).Seconds()
		line += fmt.Sprintf(", %.0f/s, %v left", rate, time.Duration(float64(tally.Keys-done)/rate+0.5)*time.Second)
	}
	return line + m.shares()
}

// shares names each worker with its part of this run's vectors, the largest first.
func (m *meter) shares() (text string) {
	works, total := m.ledger.Works(), 0
	for i, work := range works {
		m.before[work.Author] = min(m.before[work.Author], work.Made)
		works[i].Made -= m.before[work.Author]
		total += works[i].Made
	}
	slices.SortStableFunc(works, func(a, b ledger.Work) int { return b.Made - a.Made })
	for _, work := range slices.DeleteFunc(works, func(work ledger.Work) bool { return work.Made == 0 }) {
		text += fmt.Sprintf(" | %s %.0f%%", proto.DID(work.Author).Short(), 100*float64(work.Made)/float64(total))
	}
	return text
}
