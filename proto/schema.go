package proto

// SchemaFromJSON keeps as much of a JSON Schema as FHS can say: types, descriptions, properties,
// required names and string enums.
func SchemaFromJSON(text []byte) (*ToolInputSchema, error) {
	value, err := ValueFromJSON(text)
	if err != nil {
		return nil, err
	}
	if value.GetObjectValue() == nil {
		return nil, Errorf(InvalidArguments, "a tool's schema must be a JSON object")
	}
	return schemaFromValue(value), nil
}

func schemaFromValue(value *DynamicValue) *ToolInputSchema {
	schema := &ToolInputSchema{
		Type:        value.Get("type").GetStringValue(),
		Description: value.Get("description").GetStringValue(),
		Required:    stringsOf(value.Get("required")),
		EnumValues:  stringsOf(value.Get("enum")),
	}
	for _, name := range stringsOf(value.Get("type")) {
		if schema.Type == "" && name != "null" {
			schema.Type = name
		}
	}
	for _, field := range value.Get("properties").GetObjectValue().GetFields() {
		schema.Properties = append(schema.Properties, &Property{Key: field.Key, Value: schemaFromValue(field.Value)})
	}
	return schema
}

func stringsOf(list *DynamicValue) []string {
	var texts []string
	for _, item := range list.GetListValue().GetValues() {
		if text, ok := item.GetKind().(*DynamicValue_StringValue); ok {
			texts = append(texts, text.StringValue)
		}
	}
	return texts
}

// JSON spells the schema as JSON Schema. A missing schema is that of any object.
func (s *ToolInputSchema) JSON() []byte {
	if s == nil {
		s = &ToolInputSchema{Type: "object"}
	}
	return s.asValue().JSON()
}

func (s *ToolInputSchema) asValue() *DynamicValue {
	var fields, properties []*Field
	addText := func(key, text string) {
		if text != "" {
			fields = append(fields, NewField(key, String(text)))
		}
	}
	addList := func(key string, texts []string) {
		var values []*DynamicValue
		for _, text := range texts {
			values = append(values, String(text))
		}
		if values != nil {
			fields = append(fields, NewField(key, List(values...)))
		}
	}
	addText("type", s.GetType())
	addText("description", s.GetDescription())
	for _, property := range s.GetProperties() {
		properties = append(properties, NewField(property.GetKey(), property.GetValue().asValue()))
	}
	if properties != nil || s.GetType() == "object" {
		fields = append(fields, NewField("properties", Object(properties...)))
	}
	addList("required", s.GetRequired())
	addList("enum", s.GetEnumValues())
	return Object(fields...)
}
