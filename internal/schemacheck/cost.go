package schemacheck

import (
	"errors"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
)

// Costs are in about the time that the validator takes to write one byte of an error.
const (
	maxCost   = 64 << 20
	visitCost = 10
)

var errTooCostly = errors.New("they are too large or too deeply nested to check against its schema: send less in one call")

// meter goes where the validator could, and adds up what that would cost. The validator cannot be
// interrupted, and tries each branch of a recursive anyOf at each level: with four, 10^12 steps for 20 nested lists.
type meter struct {
	refs map[string]*jsonschema.Schema
	left int64
}

// affords is false once the cost has passed the limit. depth counts the schemas above s, each of which copies its error.
func (m *meter) affords(s *jsonschema.Schema, value any, depth int64) bool {
	if s == nil {
		return true
	}
	depth++
	m.left -= visitCost*depth + int64(len(s.Enum)+len(s.Properties))
	wrongType := !hasType(s, value)
	if wrongType || s.Enum != nil || s.Const != nil || s.Pattern != "" || s.MinLength != nil || s.MaxLength != nil || s.Contains != nil || s.UniqueItems {
		m.left -= textSize(value) * depth // These read the whole value, or quote it.
	}
	here := func(next *jsonschema.Schema) bool { return m.affords(next, value, depth) }
	if m.left < 0 || s.Ref != "" && !here(m.refs[s.Ref]) {
		return false
	}
	if wrongType {
		return true
	}
	if !all(s.AllOf, here) || !all(s.AnyOf, here) || !all(s.OneOf, here) || !here(s.Not) || !here(s.If) || !here(s.Then) || !here(s.Else) {
		return false
	}
	switch value := value.(type) {
	case []any:
		return m.affordsItems(s, value, depth)
	case map[string]any:
		for key := range value {
			if !here(s.DependentSchemas[key]) || !here(s.DependencySchemas[key]) {
				return false
			}
		}
		return m.affordsFields(s, value, depth)
	}
	return true
}

func (m *meter) affordsItems(s *jsonschema.Schema, items []any, depth int64) bool {
	for i, item := range items {
		m.left--
		applying := [...]*jsonschema.Schema{s.Contains, s.Items, s.AdditionalItems, s.UnevaluatedItems}
		if i < len(s.PrefixItems) {
			applying[3] = s.PrefixItems[i]
		}
		if i < len(s.ItemsArray) {
			applying[2] = s.ItemsArray[i]
		}
		for _, next := range applying {
			if next != nil && !m.affords(next, item, depth) {
				return false
			}
		}
	}
	return m.left >= 0
}

func (m *meter) affordsFields(s *jsonschema.Schema, fields map[string]any, depth int64) bool {
	for key, field := range fields {
		m.left -= visitCost + int64(len(key))*depth
		inField := func(next *jsonschema.Schema) bool { return m.affords(next, field, depth) }
		named := s.Properties[key]
		if !m.affords(s.PropertyNames, key, depth) || !inField(named) || named == nil && (!inField(s.AdditionalProperties) || !inField(s.UnevaluatedProperties)) {
			return false
		}
		for _, next := range s.PatternProperties {
			if !inField(next) {
				return false
			}
		}
	}
	return m.left >= 0
}

func all(schemas []*jsonschema.Schema, holds func(*jsonschema.Schema) bool) bool {
	return !slices.ContainsFunc(schemas, func(s *jsonschema.Schema) bool { return !holds(s) })
}

// hasType is false only where the validator is sure to go no further.
func hasType(s *jsonschema.Schema, value any) bool {
	allows := func(name string) bool { return s.Type == name || slices.Contains(s.Types, name) }
	if s.Type == "" && s.Types == nil {
		return true
	}
	switch value.(type) {
	case nil:
		return allows("null")
	case bool:
		return allows("boolean")
	case string:
		return allows("string")
	case []any:
		return allows("array")
	case map[string]any:
		return allows("object")
	}
	return allows("number") || allows("integer")
}

func textSize(value any) int64 {
	size := int64(visitCost)
	switch value := value.(type) {
	case string:
		size += int64(len(value))
	case []any:
		for _, item := range value {
			size += textSize(item)
		}
	case map[string]any:
		for key, field := range value {
			size += int64(len(key)) + textSize(field)
		}
	}
	return size
}
