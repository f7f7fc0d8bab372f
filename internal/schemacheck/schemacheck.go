// Package schemacheck validates JSON against a schema when neither can be trusted: it fetches nothing,
// and refuses what would make the validator loop or run for too long.
package schemacheck

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// Checker is a schema that is safe to run on any value.
type Checker struct {
	schema *jsonschema.Resolved
	refs   map[string]*jsonschema.Schema
}

// Compile reads a schema of draft 2020-12 or draft-07, whose references must stay within it.
func Compile(text string) (*Checker, error) {
	var schema jsonschema.Schema
	if err := json.Unmarshal([]byte(text), &schema); err != nil {
		return nil, fmt.Errorf("its schema is not JSON Schema: %w", err)
	}
	// The validator knows each draft by one spelling, and would refuse any other only when it is called.
	switch draft := schema.Schema; {
	case draft == "" || strings.Contains(draft, "/2020-12/"):
		schema.Schema = ""
	case strings.Contains(draft, "/draft-07/"):
		schema.Schema = "http://json-schema.org/draft-07/schema#"
	default:
		return nil, fmt.Errorf("its schema is %.80q; use draft 2020-12 or draft-07", draft)
	}
	refs, err := checkRefs(&schema)
	if err != nil {
		return nil, fmt.Errorf("its schema cannot be used: %w", err)
	}
	resolved, err := schema.Resolve(nil) // With no loader, nothing is opened.
	if err != nil {
		return nil, fmt.Errorf("its schema cannot be used: %w", err)
	}
	return &Checker{resolved, refs}, nil
}

// Check validates a decoded JSON value.
func (c *Checker) Check(value any) error {
	cost := meter{c.refs, maxCost}
	if !cost.affords(c.schema.Schema(), value, 0) {
		return errTooCostly
	}
	return c.schema.Validate(value)
}
