// Command ocr is a Satellite that reads images and PDFs, which a galaxIA Navigator uses as document.ocr.
// It needs tesseract on PATH, and Poppler's pdftotext and pdftoppm for PDFs.
//
//	go run ./examples/ocr -listen /ip4/0.0.0.0/tcp/4003/ws BOOTSTRAP_MULTIADDR
//
// It reads the variables of galaxIA's own providers, so it starts in their lab with no flags.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"strings"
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
	config := node.Config{Name: cmp.Or(os.Getenv("PROVIDER_NAME"), "Tesseract OCR"), Log: slog.Default()}
	listen := flag.String("listen", cmp.Or(os.Getenv("FHS_LISTEN_ADDRS"), "/ip4/127.0.0.1/tcp/0/ws"),
		"the multiaddrs to listen on, with commas between; /ip4/0.0.0.0/tcp/4003/ws serves other machines")
	announce := flag.String("announce", os.Getenv("FHS_ANNOUNCE_ADDRS"), "the multiaddrs to tell others instead")
	identity := flag.String("identity", cmp.Or(os.Getenv("IDENTITY_KEY_PATH"), "ocr-identity.json"), "the key file, made if it is missing")
	language := flag.String("lang", "eng", "the languages to read unless a call names others, such as spa+eng")
	flag.StringVar(&config.CAFile, "tls-ca", os.Getenv("NODE_EXTRA_CA_CERTS"), "a PEM file of certificates to trust for /tls/ws")
	flag.StringVar(&config.CertFile, "tls-cert", os.Getenv("TLS_CERT_PATH"), "a PEM certificate, to serve /tls/ws")
	flag.StringVar(&config.KeyFile, "tls-key", os.Getenv("TLS_KEY_PATH"), "its PEM key")
	flag.Parse()
	config.Listen, config.Announce, config.Bootstrap = commaList(*listen), commaList(*announce), flag.Args()
	if len(config.Bootstrap) == 0 {
		config.Bootstrap = commaList(os.Getenv("FHS_BOOTSTRAP_ADDRS"))
	}
	if err := run(*identity, *language, config); err != nil {
		log.Fatal(err)
	}
}

func commaList(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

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
	config.Identity, err = node.LoadIdentity(identityFile)
	if err != nil {
		return err
	}
	n, err := node.New(config)
	if err != nil {
		return err
	}
	fmt.Println("Join through it with: --bootstrap", n.Addrs()[0])
	return n.Run(ctx)
}
