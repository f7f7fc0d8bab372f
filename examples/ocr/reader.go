package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/proto"
)

const (
	// A Navigator gives up after 310 s.
	timeLimit = 5 * time.Minute
	// A page is drawn with this many pixels on its longer side, which is about 250 dpi for A4.
	pagePixels = "3000"
	// A small PDF can hold any amount of compressed text. A page's picture takes at most 9 MB.
	maxOutput = 16 << 20
)

type request struct {
	File struct {
		Transport string `json:"transport"`
		Data      []byte `json:"base64"`
	} `json:"file"`
	Language string `json:"lang"`
}

// reader hands files to Tesseract and Poppler through pipes, so that none of them rests on disk.
type reader struct {
	language  string
	installed []string
}

func newReader(ctx context.Context, language string) (*reader, error) {
	listing, err := exec.CommandContext(ctx, "tesseract", "--list-langs").Output()
	if err != nil {
		return nil, fmt.Errorf("install Tesseract (Debian: tesseract-ocr): %w", err)
	}
	_, names, _ := strings.Cut(string(listing), "\n")
	r := &reader{language: language, installed: strings.Fields(names)}
	return r, r.checkLanguage(language)
}

func (r *reader) checkLanguage(language string) error {
	for name := range strings.SplitSeq(language, "+") {
		if !slices.Contains(r.installed, name) {
			return proto.Errorf(proto.UnsupportedCapability, "the language %q is not installed; there are %s", name, strings.Join(r.installed, ", "))
		}
	}
	return nil
}

func (r *reader) extractText(ctx context.Context, in request) (text string, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	language := cmp.Or(in.Language, r.language)
	if err := r.checkLanguage(language); err != nil {
		return "", err
	}
	switch data := in.File.Data; {
	case in.File.Transport != "inline":
		// Its gateway URL is the caller's choice, and could name any machine on this network.
		err = proto.Errorf(proto.InvalidArguments, "this Satellite fetches nothing: send the file inline, not by IPFS")
	case isImage(data):
		text, err = readImage(ctx, data, language)
	case bytes.HasPrefix(data, []byte("%PDF-")):
		text, err = readPDF(ctx, data, language)
	default:
		err = proto.Errorf(proto.InvalidArguments, "the file is not a PDF, or a PNG, JPEG, TIFF, GIF, BMP or WebP image")
	}
	return strings.TrimSpace(text), err
}

// isImage guards Tesseract, which takes input of any other kind for a list of local files and URLs to read.
func isImage(data []byte) bool {
	const signatureLength = 12
	formats := []string{"image/png", "image/jpeg", "image/gif", "image/bmp", "image/webp"}
	isTIFF := bytes.HasPrefix(data, []byte("II*\x00")) || bytes.HasPrefix(data, []byte("MM\x00*"))
	return len(data) > signatureLength && (isTIFF || slices.Contains(formats, http.DetectContentType(data)))
}

func readImage(ctx context.Context, image []byte, language string) (string, error) {
	text, err := pipe(ctx, image, "tesseract", "stdin", "stdout", "-l", language)
	return string(text), err
}

// readPDF takes each page's own text, and reads the picture of a page that has none.
func readPDF(ctx context.Context, pdf []byte, language string) (string, error) {
	text, err := pipe(ctx, pdf, "pdftotext", "-layout", "-enc", "UTF-8", "-", "-")
	if err != nil {
		return "", err
	}
	pages := strings.Split(strings.TrimSuffix(string(text), "\f"), "\f")
	for i, page := range pages {
		if strings.TrimSpace(page) != "" {
			continue
		}
		number := strconv.Itoa(i + 1)
		image, err := pipe(ctx, pdf, "pdftoppm", "-f", number, "-l", number, "-gray", "-scale-to", pagePixels, "-")
		if err != nil {
			return "", err
		}
		pages[i], err = readImage(ctx, image, language)
		if err != nil {
			return "", err
		}
	}
	return strings.Join(pages, "\n"), nil
}

func pipe(ctx context.Context, input []byte, program string, args ...string) ([]byte, error) {
	command := exec.CommandContext(ctx, program, args...)
	command.Stdin = bytes.NewReader(input)
	command.Env = append(os.Environ(), "OMP_THREAD_LIMIT=1") // The node already runs one call on each core.
	var output cappedBuffer
	command.Stdout = &output
	err := command.Run()
	switch _, failed := errors.AsType[*exec.ExitError](err); {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case output.overflowed:
		return nil, proto.Errorf(proto.InvalidArguments, "the file unpacks to more than %d MiB: split it", maxOutput>>20)
	case errors.Is(err, exec.ErrNotFound):
		return nil, proto.Errorf(proto.UnsupportedCapability, "this Satellite lacks %s, which that kind of file needs", program)
	case failed:
		return nil, proto.Errorf(proto.InvalidArguments, "the file is damaged or locked: %s cannot read it", program)
	}
	return output.data, err
}

// cappedBuffer fails a write past maxOutput, which closes the program's pipe.
type cappedBuffer struct {
	data       []byte
	overflowed bool
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	b.overflowed = len(b.data)+len(p) > maxOutput
	if b.overflowed {
		return 0, io.ErrShortWrite
	}
	b.data = append(b.data, p...)
	return len(p), nil
}
