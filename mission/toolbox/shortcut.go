package toolbox

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/google/jsonschema-go/jsonschema"
)

// shortcut passes values that surely fit a schema of the common keywords. The validator takes about a
// microsecond for each item of a list, so it gets only the rest: it alone refuses a value, and says why.
type shortcut struct {
	*jsonschema.Schema
	// unsure is set if the schema has a keyword that only the validator knows.
	unsure                 bool
	ref, items, additional *shortcut
	properties             map[string]*shortcut
	anyOf                  []*shortcut
}

func newShortcut(s, root *jsonschema.Schema, made map[*jsonschema.Schema]*shortcut) *shortcut {
	if s == nil || made[s] != nil {
		return made[s]
	}
	known := jsonschema.Schema{
		Type: s.Type, Types: s.Types, Enum: s.Enum, Ref: s.Ref, AnyOf: s.AnyOf,
		Minimum: s.Minimum, Maximum: s.Maximum, ExclusiveMinimum: s.ExclusiveMinimum, ExclusiveMaximum: s.ExclusiveMaximum,
		MinLength: s.MinLength, MaxLength: s.MaxLength, Items: s.Items, MinItems: s.MinItems, MaxItems: s.MaxItems,
		Properties: s.Properties, Required: s.Required, AdditionalProperties: s.AdditionalProperties,
		// These check nothing.
		Schema: s.Schema, Defs: s.Defs, Definitions: s.Definitions, Title: s.Title, Description: s.Description,
		Default: s.Default, Examples: s.Examples, Format: s.Format, Extra: s.Extra, PropertyOrder: s.PropertyOrder,
	}
	target := definition(root, s.Ref)
	c := &shortcut{Schema: s, unsure: !reflect.DeepEqual(&known, s) || s.Ref != "" && target == nil, properties: make(map[string]*shortcut)}
	made[s] = c
	c.ref, c.items, c.additional = newShortcut(target, root, made), newShortcut(s.Items, root, made), newShortcut(s.AdditionalProperties, root, made)
	for name, property := range s.Properties {
		c.properties[name] = newShortcut(property, root, made)
	}
	for _, branch := range s.AnyOf {
		c.anyOf = append(c.anyOf, newShortcut(branch, root, made))
	}
	return c
}

// definition follows the usual forms of $ref, and is nil for any other.
func definition(root *jsonschema.Schema, ref string) *jsonschema.Schema {
	for prefix, definitions := range map[string]map[string]*jsonschema.Schema{"#/$defs/": root.Defs, "#/definitions/": root.Definitions} {
		if name, ok := strings.CutPrefix(ref, prefix); ok && !strings.ContainsAny(name, "/~%") {
			return definitions[name]
		}
	}
	return nil
}

// passes is true of any value for a nil shortcut, which stands for an absent schema.
func (c *shortcut) passes(value any) bool {
	if c == nil {
		return true
	}
	text, isText := value.(string)
	switch {
	case c.unsure || !hasType(c.Schema, value) || !c.ref.passes(value),
		c.Enum != nil && (!isText || !slices.Contains(c.Enum, value)),
		c.AnyOf != nil && !slices.ContainsFunc(c.anyOf, func(branch *shortcut) bool { return branch.passes(value) }):
		return false
	}
	switch value := value.(type) {
	case nil, bool:
		return true
	case int64:
		return -1<<53 <= value && value <= 1<<53 && c.passesNumber(float64(value))
	case float64:
		return c.passesNumber(value)
	case string:
		return c.MinLength == nil && c.MaxLength == nil || within(utf8.RuneCountInString(text), c.MinLength, c.MaxLength)
	case []any:
		return within(len(value), c.MinItems, c.MaxItems) && !slices.ContainsFunc(value, func(item any) bool { return !c.items.passes(item) })
	case map[string]any:
		return c.passesObject(value)
	}
	return false
}

func (c *shortcut) passesNumber(n float64) bool {
	takesFractions := c.Type == "number" || c.Type == "" && (c.Types == nil || slices.Contains(c.Types, "number"))
	return (takesFractions || n == math.Trunc(n)) && within(n, c.Minimum, c.Maximum) &&
		(c.ExclusiveMinimum == nil || n > *c.ExclusiveMinimum) && (c.ExclusiveMaximum == nil || n < *c.ExclusiveMaximum)
}

func (c *shortcut) passesObject(fields map[string]any) bool {
	for key, field := range fields {
		schema, named := c.properties[key]
		if !named {
			schema = c.additional
		}
		if !schema.passes(field) {
			return false
		}
	}
	return !slices.ContainsFunc(c.Required, func(key string) bool { _, has := fields[key]; return !has })
}

func within[N int | float64](n N, least, most *N) bool {
	return (least == nil || n >= *least) && (most == nil || n <= *most)
}
