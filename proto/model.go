package proto

import (
	"regexp"
	"strings"
)

// packaging is what the end of a model's name says about its file and not about the model. Its group holds the quantisation.
var packaging = regexp.MustCompile(`(?:[-_]gguf)?(?:[-._:]((?:ud-)?[it]?q\d(?:_[a-z0-9]{1,3})*|bf16|fp?16|fp?32))?(?:-\d{5}-of-\d{5})?(?:\.gguf)?$`)

// modelName is a model's name in lower case, split into its parts. The owner and the quantisation may be empty.
type modelName struct{ owner, key, quantisation string }

func parseModelName(name string) modelName {
	name = strings.TrimSuffix(strings.ToLower(strings.ReplaceAll(name, `\`, "/")), ":latest")
	parts := strings.Split(name, "/")
	parsed := modelName{key: parts[len(parts)-1]}
	if len(parts) > 1 && parts[0] != "" && !strings.HasSuffix(name, ".gguf") { // The folder of a file is no owner.
		parsed.owner = parts[len(parts)-2]
	}
	if match := packaging.FindStringSubmatch(parsed.key); len(match[0]) < len(parsed.key) {
		parsed.key, parsed.quantisation = strings.TrimSuffix(parsed.key, match[0]), match[1]
	}
	return parsed
}

// ModelKey is the short name that a model has however it is run: in lower case, and without its
// owner, folder, quantisation, ".gguf" or ":latest".
func ModelKey(name string) string { return parseModelName(name).key }

// SameModel reports whether two names can mean one model. They must have the same [ModelKey],
// and must not name two different owners or quantisations.
func SameModel(a, b string) bool {
	if strings.EqualFold(a, b) {
		return true
	}
	agree := func(x, y string) bool { return x == y || x == "" || y == "" }
	x, y := parseModelName(a), parseModelName(b)
	return x.key == y.key && agree(x.owner, y.owner) && agree(x.quantisation, y.quantisation)
}
