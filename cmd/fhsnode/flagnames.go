package main

import (
	"regexp"
	"strings"
)

// The libraries know no flags, so their errors and logs name a setting by its Go field, as in
// "check Config.EngineURL". The command shows its user the flag instead.

var (
	fieldMention = regexp.MustCompile(`(^|[\s("])(?:[a-z]+\.)?(?:Config|Options|Want)\.((?:Home\.)?[A-Z]\w*)`)
	wordStart    = regexp.MustCompile(`([a-z])([A-Z])`)
)

// flagOfField holds the flags that are not their field's name in kebab case.
var flagOfField = map[string]string{
	"CAFile": "tls-ca", "CertFile": "tls-cert", "KeyFile": "tls-key", "Providers": "provider",
	"ModelFile": "model", "ContextTokens": "context", "EngineArgs": "llama-flags",
	"Trust": "cache-trust", "AnyModel": "cache-any-model", "Lifetime": "cache-lifetime",
	"Addr": "http", "Origins": "http-origin",
}

func flagFor(field string) string {
	field = strings.TrimPrefix(field, "Home.")
	if flag, ok := flagOfField[field]; ok {
		return flag
	}
	return strings.ToLower(wordStart.ReplaceAllString(field, "$1-$2"))
}

// withFlagNames replaces each field that text mentions by its flag.
func withFlagNames(text string) string {
	return fieldMention.ReplaceAllStringFunc(text, func(mention string) string {
		parts := fieldMention.FindStringSubmatch(mention)
		return parts[1] + "--" + flagFor(parts[2])
	})
}
