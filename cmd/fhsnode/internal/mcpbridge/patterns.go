package mcpbridge

import (
	"encoding/json"
	"regexp"
	"slices"
)

// checkableSchema returns a copy of a tool's schema without the patterns that Go cannot compile, such as
// the look-ahead that zod writes for an e-mail address. The server checks those itself.
func checkableSchema(schema any) (relaxed any) {
	text, _ := json.Marshal(schema) // It came from JSON.
	_ = json.Unmarshal(text, &relaxed)
	dropForeignPatterns(relaxed)
	return relaxed
}

// dropForeignPatterns changes a schema, or a list of them, in place, and reports whether it did.
// It also drops the keywords that a looser part would make stricter.
func dropForeignPatterns(part any) (dropped bool) {
	list, _ := part.([]any)
	for _, item := range list {
		dropped = dropForeignPatterns(item) || dropped
	}
	schema, _ := part.(map[string]any)
	for keyword, value := range schema {
		switch keyword {
		case "const", "enum", "default", "examples": // These hold data, not schemas.
		case "pattern":
			if pattern, ok := value.(string); ok && !compiles(pattern) {
				delete(schema, keyword)
				dropped = true
			}
		case "properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions":
			byName, _ := value.(map[string]any)
			for name, inner := range byName {
				dropped = dropForeignPatterns(inner) || dropped
				if keyword == "patternProperties" && !compiles(name) {
					delete(byName, name)
					delete(schema, "additionalProperties")
					delete(schema, "unevaluatedProperties")
					dropped = true
				}
			}
		default:
			if !dropForeignPatterns(value) {
				continue
			}
			dropped = true
			if slices.Contains([]string{"not", "oneOf", "if", "contains"}, keyword) {
				delete(schema, keyword)
			}
		}
	}
	return dropped
}

func compiles(pattern string) bool {
	_, err := regexp.Compile(pattern)
	return err == nil
}
