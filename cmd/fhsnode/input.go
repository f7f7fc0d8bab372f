package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fhsnode/fhsnode/proto"
)

func readQuestion(ctx context.Context, words []string) (string, error) {
	question, err := argumentOrStdin(ctx, strings.Join(words, " "))
	if err == nil && strings.TrimSpace(question) == "" {
		err = errors.New("the question is empty")
	}
	return question, err
}

// argumentOrStdin reads standard input for the argument "-".
func argumentOrStdin(ctx context.Context, argument string) (string, error) {
	if argument != "-" {
		return argument, nil
	}
	text, err := io.ReadAll(io.LimitReader(decodeText(interruptible(ctx, os.Stdin)), proto.MaxReadFrame+1))
	if len(text) > proto.MaxReadFrame {
		return "", fmt.Errorf("standard input has more than %d MiB; FHS carries less than 4", proto.MaxReadFrame>>20)
	}
	return string(text), err
}

// interruptible lets an interrupt end a read that waits for a terminal or a pipe.
// Nothing can cancel that read itself, so its goroutine may last until the process ends.
func interruptible(ctx context.Context, r io.Reader) io.Reader {
	out, in := io.Pipe()
	go func() {
		_, err := io.Copy(in, r)
		in.CloseWithError(err)
	}()
	context.AfterFunc(ctx, func() { in.CloseWithError(ctx.Err()) })
	return out
}

// decodeText reads UTF-8, or UTF-16 with a byte order mark.
func decodeText(from io.Reader) io.Reader {
	return transform.NewReader(from, unicode.BOMOverride(transform.Nop))
}
