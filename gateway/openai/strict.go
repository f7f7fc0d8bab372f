package openai

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"github.com/google/jsonschema-go/jsonschema"
)

const maxSchemaParts = 10_000

var localDefinition = regexp.MustCompile(`^#/(\$defs|definitions)/([^/%~]+)$`)

// strictTools holds, by name, the schemas that a call's arguments are promised to fit.
// Not every engine constrains its model, so the gateway checks.
type strictTools map[string]*jsonschema.Resolved

func (s strictTools) add(name string, parameters []byte) error {
	var schema jsonschema.Schema
	if err := json.Unmarshal(parameters, &schema); err != nil {
		return err
	}
	asRead, err := json.Marshal(&schema)
	if err != nil {
		return err
	}
	var walk expansion
	_ = json.Unmarshal(asRead, &walk.root) // A schema that is not an object has no parts.
	if err := walk.visit(walk.root); err != nil {
		return err
	}
	s[name], err = schema.Resolve(nil) // With no loader, nothing is fetched.
	return err
}

func (s strictTools) check(name, arguments string) error {
	schema := s[name]
	if schema == nil {
		return nil
	}
	var value any
	if err := json.Unmarshal([]byte(arguments), &value); err != nil {
		return err
	}
	return schema.Validate(value)
}

// expansion bounds a schema with its references written out. The validator follows a loop until the stack overflows.
type expansion struct {
	root  map[string]any
	parts int
}

func (e *expansion) visit(part any) error {
	if e.parts++; e.parts > maxSchemaParts {
		return fmt.Errorf("it refers to itself, or has more than %d parts", maxSchemaParts)
	}
	children, _ := part.([]any)
	fields, _ := part.(map[string]any)
	for key, child := range fields {
		if target, isText := child.(string); isText && (key == "$ref" || key == "$dynamicRef" || key == "$id") {
			path := localDefinition.FindStringSubmatch(target)
			if path == nil || key != "$ref" {
				return errors.New("it may have no $id, and no reference but a $ref into its own $defs")
			}
			definitions, _ := e.root[path[1]].(map[string]any)
			child = definitions[path[2]]
		}
		children = append(children, child)
	}
	for _, child := range children {
		if err := e.visit(child); err != nil {
			return err
		}
	}
	return nil
}
