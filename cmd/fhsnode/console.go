package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"time"
)

// console is how a command speaks to its user: results go to out, progress and logs to err.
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
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level, ReplaceAttr: forOperator}))
	return &console{out: os.Stdout, err: os.Stderr, log: log, verbose: verbose, hurry: hurry}
}

// quiet is for a command that ends with its result, and says what failed itself.
func (c *console) quiet() *console { return newConsole(c.hurry, c.verbose, slog.LevelError) }

// forOperator shortens a log line's time, and names flags in its text.
func forOperator(_ []string, attr slog.Attr) slog.Attr {
	switch value := attr.Value.Any().(type) {
	case time.Time:
		if attr.Key == slog.TimeKey {
			return slog.String(attr.Key, value.Format(time.TimeOnly))
		}
	case string, error:
		return slog.String(attr.Key, withFlagNames(fmt.Sprint(value)))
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
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	escape := func(char string) string { return fmt.Sprintf(`\u%04x`, []rune(char)[0]) }
	return c.print("%s", terminalControls.ReplaceAllStringFunc(text.String(), escape))
}

// terminalControls matches the control characters but for tab and line feed, and those that reorder text.
var terminalControls = regexp.MustCompile(`[\x00-\x08\x0b-\x1f\x7f-\x9f\x{202a}-\x{202e}\x{2066}-\x{2069}]`)

// printable keeps a peer's text from steering the terminal.
func printable(text string) string {
	const replacement = "\uFFFD"
	return terminalControls.ReplaceAllString(strings.ToValidUTF8(strings.ReplaceAll(text, "\r", ""), replacement), replacement)
}

// oneLine fits a peer's text into a line of that width.
func oneLine(text string, width int) string {
	runes := []rune(strings.Join(strings.Fields(printable(text)), " "))
	if len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return string(runes)
}
