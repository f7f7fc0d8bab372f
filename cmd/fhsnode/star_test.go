package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAChatTemplateReadsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "{{a}}\nb"
	for saved, want := range map[string]string{
		clean: clean, "\ufeff{{a}}\r\nb": clean, "\xff\xfe{\x00{\x00a\x00}\x00}\x00\n\x00b\x00": clean, "{{a}} caf\xe9": "", "": "",
	} {
		path := filepath.Join(t.TempDir(), "template.jinja")
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := readChatTemplate(path); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q gave %q, %v", saved, got, err)
		}
	}
}
