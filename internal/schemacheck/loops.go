package schemacheck

import (
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

var errForeignRef = errors.New(`a $ref may point only within the schema, as "#/$defs/NAME" does, with no $dynamicRef or inner $id`)

// checkRefs refuses a schema that comes back to itself without going deeper into the arguments: the validator
// would follow it until the stack overflows, which ends the process. It returns each $ref's target.
func checkRefs(root *jsonschema.Schema) (map[string]*jsonschema.Schema, error) {
	text, err := json.Marshal(root)
	if err != nil {
		return nil, err
	}
	w := refWalk{root: root, byRef: map[string]*jsonschema.Schema{"#": root}, open: make(map[*jsonschema.Schema]bool)}
	if err := json.Unmarshal(text, &w.document); err != nil {
		return nil, err
	}
	for w.deeper = append(w.deeper, root); len(w.deeper) > 0; w.deeper = w.deeper[1:] {
		if err := w.visit(w.deeper[0]); err != nil {
			return nil, err
		}
	}
	return w.byRef, nil
}

type refWalk struct {
	root     *jsonschema.Schema
	document any
	byRef    map[string]*jsonschema.Schema
	// open is true for the schemas being visited, and false for those that have been.
	open map[*jsonschema.Schema]bool
	// deeper waits with the schemas that apply to a part of the value.
	deeper []*jsonschema.Schema
}

func (w *refWalk) visit(s *jsonschema.Schema) error {
	switch open, seen := w.open[s]; {
	case open:
		return errors.New("a $ref leads back to itself")
	case seen || s == nil:
		return nil
	case s.DynamicRef != "" || (s.ID != "" && s != w.root):
		return errForeignRef
	}
	type schemas = []*jsonschema.Schema
	values := func(byName map[string]*jsonschema.Schema) schemas { return slices.Collect(maps.Values(byName)) }
	w.deeper = append(w.deeper, slices.Concat(values(s.Properties), values(s.PatternProperties), s.PrefixItems, s.ItemsArray, schemas{
		s.AdditionalProperties, s.PropertyNames, s.UnevaluatedProperties, s.Items, s.AdditionalItems, s.Contains, s.UnevaluatedItems,
	})...)
	target, err := w.follow(s.Ref)
	if err != nil {
		return err
	}
	w.open[s] = true
	for _, next := range slices.Concat(s.AllOf, s.AnyOf, s.OneOf, values(s.DependentSchemas), values(s.DependencySchemas), schemas{target, s.Not, s.If, s.Then, s.Else}) {
		if err := w.visit(next); err != nil {
			return err
		}
	}
	w.open[s] = false
	return nil
}

// follow returns a copy of the schema that a JSON Pointer names, the same each time.
func (w *refWalk) follow(ref string) (*jsonschema.Schema, error) {
	if target, known := w.byRef[ref]; known || ref == "" {
		return target, nil
	}
	path, err := url.PathUnescape(ref)
	if err != nil || !strings.HasPrefix(ref, "#/") {
		return nil, errForeignRef
	}
	part := w.document
	for _, step := range strings.Split(path, "/")[1:] {
		fields, _ := part.(map[string]any)
		items, _ := part.([]any)
		if _, hasID := fields["$id"].(string); hasID && w.root.ID != fields["$id"] {
			return nil, errForeignRef
		}
		part = fields[strings.NewReplacer("~1", "/", "~0", "~").Replace(step)]
		if index, err := strconv.Atoi(step); err == nil && 0 <= index && index < len(items) {
			part = items[index]
		}
	}
	text, _ := json.Marshal(part) // It came from JSON.
	target := new(jsonschema.Schema)
	if part == nil || json.Unmarshal(text, target) != nil {
		return nil, errForeignRef
	}
	w.byRef[ref] = target
	return target, nil
}
