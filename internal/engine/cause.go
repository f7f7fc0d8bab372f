package engine

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"
	"unicode"
)

const maxCauseRunes = 300

// addressPattern matches URLs, IP addresses, host names with a port, and file paths.
var addressPattern = regexp.MustCompile(`[a-z]+://[^\s"']+|\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?|\[[0-9a-fA-F:%.]*:[0-9a-fA-F:%.]*\](?::\d+)?|` +
	`\b[a-zA-Z][\w.-]*:\d{2,5}\b|(?:\b[A-Z]:\\|\B/)[^\s"']+[/\\][^\s"']+`)

// causeIn returns the message in an engine's error object on one short line, without addresses or paths.
func causeIn(body []byte) string {
	var outer struct {
		Error   json.RawMessage `json:"error"`
		Message string          `json:"message"`
	}
	var plain string
	_ = json.Unmarshal(body, &outer) // What is not understood has no cause.
	if json.Unmarshal(outer.Error, &plain) != nil {
		_ = json.Unmarshal(outer.Error, &outer)
	}
	words := strings.FieldsFunc(cmp.Or(plain, outer.Message), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	cause := []rune(addressPattern.ReplaceAllString(strings.Join(words, " "), "…"))
	return string(cause[:min(len(cause), maxCauseRunes)])
}
