package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"
	"unicode"
)

// console is a command's hold on its user: results go to out, progress and logs to err.
type console struct {
	out, err io.Writer
	log      *slog.Logger
	verbose  bool
	// hurry ends when the user will not wait for a clean stop.
	hurry context.Context
}

func newConsole(hurry context.Context, verbose bool, level slog.Level) *console {
	if verbose {
		level = slog.LevelDebug
	}
	log := slog.New(slog.NewTextHandler(flagNamingWriter{os.Stderr}, &slog.HandlerOptions{Level: level, ReplaceAttr: shortTime}))
	return &console{out: os.Stdout, err: os.Stderr, log: log, verbose: verbose, hurry: hurry}
}

// quiet is for a command that ends with its result, and says what failed itself.
func (c *console) quiet() *console { return newConsole(c.hurry, c.verbose, slog.LevelError) }

func shortTime(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == slog.TimeKey && attr.Value.Kind() == slog.KindTime {
		return slog.String(slog.TimeKey, attr.Value.Time().Format(time.TimeOnly))
	}
	return attr
}

// say tells the user something that is not the result.
func (c *console) say(format string, args ...any) {
	_, _ = fmt.Fprintln(c.err, printable(fmt.Sprintf(format, args...)))
}

// print writes part of the result.
func (c *console) print(format string, args ...any) error {
	_, err := io.WriteString(c.out, printable(fmt.Sprintf(format, args...)))
	return err
}

// printJSON writes a result that is exact, yet safe to show: what a terminal would act on is escaped.
func (c *console) printJSON(value any) error {
	var text, escaped strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range text.String() {
		if steersTerminal(r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	_, err := io.WriteString(c.out, escaped.String())
	return err
}

func steersTerminal(r rune) bool {
	reordersText := ('\u202a' <= r && r <= '\u202e') || ('\u2066' <= r && r <= '\u2069')
	return reordersText || (unicode.IsControl(r) && r != '\n' && r != '\t')
}

// printable keeps a peer's text from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\r':
			return -1
		case steersTerminal(r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// oneLine fits a peer's text into a line of that width.
func oneLine(text string, width int) string {
	runes := []rune(strings.Join(strings.Fields(printable(text)), " "))
	if len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return string(runes)
}
