package hub

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// Smaller files arrive too fast to be worth a line.
const minShownSize = 1 << 20

// Progress is where news of slow work goes. The zero value is silent.
type Progress struct {
	Out io.Writer
	// Watch is given every line, including those that a terminal's bar stands in for.
	Watch func(line string)
}

// Sayf reports one line.
func (p Progress) Sayf(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if p.Watch != nil {
		p.Watch(line)
	}
	if p.Out != nil {
		fmt.Fprintln(p.Out, line)
	}
}

// meter follows one download. It shows a bar on a terminal, and elsewhere a plain line for every tenth.
type meter struct {
	lines    Progress
	label    string
	size     int64
	tenths   int64
	bar      *progressbar.ProgressBar
	terminal *os.File
}

func newMeter(progress Progress, label string, done, size int64) *meter {
	m := &meter{lines: progress, label: label, size: size}
	if size < minShownSize {
		return m
	}
	m.tenths = done * 10 / size
	if done > 0 {
		progress.Sayf("Resuming %s at %d of %d MB", label, done/1e6, size/1e6)
	} else {
		progress.Sayf("Downloading %s (%d MB)", label, size/1e6)
	}
	if file, ok := progress.Out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		m.terminal, m.lines.Out = file, nil
		m.bar = progressbar.NewOptions64(size, progressbar.OptionSetWriter(file), progressbar.OptionShowBytes(true),
			progressbar.OptionShowCount(), progressbar.OptionFullWidth(), progressbar.OptionThrottle(100*time.Millisecond))
	}
	return m
}

func (m *meter) set(done int64) {
	if m.bar != nil {
		_ = m.bar.Set64(done)
	}
	if m.size >= 10*minShownSize && done*10/m.size > m.tenths {
		m.tenths = done * 10 / m.size
		m.lines.Sayf("Downloading %s: %d%%", m.label, m.tenths*10)
	}
}

func (m *meter) end() {
	if m.bar != nil {
		fmt.Fprintln(m.terminal)
	}
}
