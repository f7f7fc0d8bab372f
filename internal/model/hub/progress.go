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

// progress shows a bar on a terminal, and elsewhere a plain line for every tenth.
type progress struct {
	out    io.Writer
	label  string
	size   int64
	tenths int64
	bar    *progressbar.ProgressBar
}

func newProgress(out io.Writer, label string, done, size int64) *progress {
	p := &progress{out: out, label: label, size: size}
	if size < minShownSize {
		return p
	}
	p.tenths = done * 10 / size
	if done > 0 {
		fmt.Fprintf(out, "Resuming %s at %d of %d MB\n", label, done/1e6, size/1e6)
	} else {
		fmt.Fprintf(out, "Downloading %s (%d MB)\n", label, size/1e6)
	}
	if isTerminal(out) {
		p.bar = progressbar.NewOptions64(size, progressbar.OptionSetWriter(out), progressbar.OptionShowBytes(true),
			progressbar.OptionShowCount(), progressbar.OptionFullWidth(), progressbar.OptionThrottle(100*time.Millisecond))
	}
	return p
}

func isTerminal(out io.Writer) bool {
	if wrapper, ok := out.(interface{ Unwrap() io.Writer }); ok {
		out = wrapper.Unwrap()
	}
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (p *progress) set(done int64) {
	if p.bar != nil {
		_ = p.bar.Set64(done)
	} else if p.size >= 10*minShownSize && done*10/p.size > p.tenths {
		p.tenths = done * 10 / p.size
		fmt.Fprintf(p.out, "Downloading %s: %d%%\n", p.label, p.tenths*10)
	}
}

func (p *progress) end() {
	if p.bar != nil {
		fmt.Fprintln(p.out)
	}
}
