package toolbox

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/proto"
)

// compare reports whether the shortcut passes a value, and fails if the validator then does not.
func compare(t *testing.T, schema, text string) bool {
	c, err := compile(schema)
	value, valueErr := proto.ValueFromJSON([]byte(text))
	if err != nil || valueErr != nil {
		return false
	}
	instance, err := instanceOf(value)
	if m := (meter{c.refs, maxCost >> 8}); err != nil || !m.affords(c.schema.Schema(), instance, 0) || !c.shortcut.passes(instance) {
		return false
	}
	if err := c.schema.Validate(instance); err != nil {
		t.Errorf("%s passes the shortcut of %s, but: %v", text, schema, err)
	}
	return true
}

// grow fills each @ of a pattern with more of its kind.
func grow(random *rand.Rand, patterns []string, leaf string, depth int) string {
	text := patterns[random.IntN(len(patterns))]
	for strings.Contains(text, "@") {
		inner := leaf
		if depth > 0 {
			inner = grow(random, patterns, leaf, depth-1)
		}
		text = strings.Replace(text, "@", inner, 1)
	}
	return text
}

func TestTheShortcutPassesNothingThatTheValidatorRefuses(t *testing.T) {
	keywords := strings.Fields(`@,@ @,@ @,@ @,@ "type":"integer" "type":"number" "type":"string" "type":["integer","null"] "type":["array","object"] "type":[]
		"enum":["a",1] "enum":[] "const":1 "minimum":1 "maximum":1.5 "maximum":9007199254740992 "exclusiveMinimum":1 "exclusiveMaximum":2 "multipleOf":2
		"minLength":2 "maxLength":1 "pattern":"a" "minItems":2 "maxItems":1 "uniqueItems":true "items":{@} "items":false "items":[{@}] "prefixItems":[{@}]
		"properties":{"a":{@}} "properties":{"a":false} "required":["a"] "additionalProperties":false "additionalProperties":{@} "patternProperties":{"b":{@}}
		"anyOf":[{@},{@}] "anyOf":[] "oneOf":[{@},{@}] "not":{@} "$ref":"#/$defs/d" "items":{"$ref":"#"} "dependentRequired":{"a":["b"]} "minProperties":1`)
	values := strings.Fields(`null true 0 1 1.0 1.5 2 9007199254740993 1e300 "" "a" "é" "bb" [] [@] [@,@] {} {"a":@} {"b":@} {"a":@,"b":@}`)
	random, passed := rand.New(rand.NewPCG(1, 2)), 0
	const rounds = 3000
	for range rounds {
		schema := `{"$defs":{"d":{` + grow(random, keywords, `"title":""`, 1) + `}},` + grow(random, keywords, `"title":""`, 3) + `}`
		if compare(t, schema, grow(random, values, "1", 2)) {
			passed++
		}
	}
	if passed < rounds/5 {
		t.Errorf("the shortcut passed only %d of %d", passed, rounds)
	}
}

func FuzzShortcut(f *testing.F) {
	f.Add(`{"properties":{"n":{"anyOf":[{"type":"array","items":{"$ref":"#/$defs/n"}},{"type":"null"}]}},"$defs":{"n":{"type":"integer","maximum":9}}}`, `{"n":[1,9]}`)
	f.Fuzz(func(t *testing.T, schema, text string) { compare(t, schema, text) })
}

func BenchmarkCheckOfALongList(b *testing.B) {
	c, _ := compile(`{"properties": {"numbers": {"type": "array", "items": {"type": "integer", "maximum": 100}}}}`)
	arguments, _ := proto.ValueFromJSON([]byte(`{"numbers":[` + strings.Repeat("1,", 19_999) + `1]}`))
	instance, _ := instanceOf(arguments)
	var ours, validator time.Duration
	for b.Loop() {
		start := time.Now()
		err := c.check(arguments)
		between := time.Now()
		if err := errors.Join(err, c.schema.Validate(instance)); err != nil {
			b.Fatal(err)
		}
		ours, validator = ours+between.Sub(start), validator+time.Since(between)
	}
	b.ReportMetric(ours.Seconds()*1000/float64(b.N), "check-ms")
	b.ReportMetric(float64(validator)/float64(ours), "x-validator")
}
