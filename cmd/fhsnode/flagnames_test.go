package main

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

func TestFieldsBecomeFlags(t *testing.T) {
	for text, want := range map[string]string{
		"check Config.EngineURL.":                    "check --engine-url.",
		`error="Config.CertFile and Config.KeyFile"`: `error="--tls-cert and --tls-key"`,
		"(node.Config.Home.PortMap)":                 "(--port-map)",
		"open /models/Config.Model":                  "open /models/Config.Model",
	} {
		if got := withFlagNames(text); got != want {
			t.Errorf("%s became %s", text, got)
		}
	}
}

// libraryStrings calls visit with each string literal of the libraries.
func libraryStrings(t *testing.T, visit func(path, literal string)) {
	t.Helper()
	err := filepath.WalkDir("../..", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if name := entry.Name(); name == "cmd" || name == "examples" || name == "test" || name == ".tools" {
			return fs.SkipDir
		}
		if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		source, err := os.ReadFile(path)
		var tokens scanner.Scanner
		tokens.Init(token.NewFileSet().AddFile(path, -1, len(source)), source, nil, 0)
		for _, kind, text := tokens.Scan(); kind != token.EOF; _, kind, text = tokens.Scan() {
			if kind == token.STRING {
				visit(path, text)
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachFieldThatALibraryMentionsHasAFlag(t *testing.T) {
	flags := make(map[string]bool)
	_ = kong.Visit(newParser(new(cli)).Model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok {
			flags[flag.Name] = true
		}
		return next(nil)
	})
	for field, flag := range flagOfField {
		if !flags[flag] {
			t.Errorf("%s is given the flag --%s, which does not exist", field, flag)
		}
	}
	libraryStrings(t, func(path, literal string) {
		for _, mention := range fieldMention.FindAllStringSubmatch(literal, -1) {
			if !flags[flagFor(mention[2])] {
				t.Errorf("%s mentions the field %s: add its flag to flagOfField, or describe it in words", path, mention[2])
			}
		}
	})
}
