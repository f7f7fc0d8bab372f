// Command ocr is a Satellite that reads images and PDFs, which a galaxIA Navigator uses as document.ocr.
// It needs tesseract on PATH, and Poppler's pdftotext and pdftoppm for PDFs.
//
//	go run ./examples/ocr -listen /ip4/0.0.0.0/tcp/4003/ws BOOTSTRAP_MULTIADDR
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/fhsnode/fhsnode/mission/toolbox"
	"github.com/fhsnode/fhsnode/node"
)

const schema = `{
	"type": "object",
	"properties": {
		"file": {
			"type": "object",
			"description": "An inline artifact that holds a PDF, or a PNG, JPEG, TIFF, GIF, BMP or WebP image.",
			"properties": {"transport": {"type": "string"}, "base64": {"type": "string"}, "filename": {"type": "string"}},
			"required": ["transport"]
		},
		"lang": {"type": "string", "description": "Tesseract's languages joined by +, such as spa+eng.", "maxLength": 100}
	},
	"required": ["file"]
}`

func main() {
	listen := flag.String("listen", "/ip4/127.0.0.1/tcp/0/ws", "the multiaddr to listen on; /ip4/0.0.0.0/tcp/4003/ws serves other machines")
	identity := flag.String("identity", "ocr-identity.json", "the key file, made if it is missing")
	language := flag.String("lang", "eng", "the languages to read unless a call names others, such as spa+eng")
	flag.Parse()
	if err := run(*identity, *language, node.Config{Name: "Tesseract OCR", Listen: []string{*listen}, Bootstrap: flag.Args(), Log: slog.Default()}); err != nil {
		log.Fatal(err)
	}
}

func run(identityFile, language string, config node.Config) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ocr, err := newReader(ctx, language)
	if err != nil {
		return err
	}
	config.Service, err = toolbox.New(toolbox.Tool{
		Name: "extract_text", Capability: "document.ocr", Description: "Reads the text of an image or a PDF.",
		Schema: schema, Call: toolbox.Func(ocr.extractText),
	})
	if err != nil {
		return err
	}
	if config.Identity, err = node.LoadIdentity(identityFile); err != nil {
		return err
	}
	n, err := node.New(config)
	if err != nil {
		return err
	}
	fmt.Println("Join through it with: --bootstrap", n.Addrs()[0])
	return n.Run(ctx)
}
