package proto

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	// CapabilityChat is what every Star declares.
	CapabilityChat = "chat"
	// CapabilityChatOptions is declared by a Star that reads ChatOptions and writes a ChatReport.
	CapabilityChatOptions = "chat.options"
	// CapabilityChatTools is declared by a Star whose model has been seen to call a tool.
	CapabilityChatTools = "chat.tools"
	// CapabilityChatImages is declared by a Star with a model that reads images.
	CapabilityChatImages = "chat.images"
	// ToolTagPrefix starts the Beacon tags from which Navigators learn tool names.
	ToolTagPrefix = "tool:"
	// CacheTagPrefix starts the Beacon tag of a node that has an answer cache.
	CacheTagPrefix = "cache:"

	// From this field of ChatOptions on, a Star that ignores the option still answers rightly.
	firstAdvisoryOption = 100
)

// OptionCapability is the capability of a Star that honours the ChatOptions field with that name,
// such as "temperature".
func OptionCapability(name string) string { return "chat." + name }

// Names lists, sorted, the options that are set and would change the answer.
func (o *ChatOptions) Names() []string {
	var names []string
	o.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		if field.Number() < firstAdvisoryOption {
			names = append(names, string(field.Name()))
		}
		return true
	})
	slices.Sort(names)
	return names
}

// Offers reports whether the Beacon declares a capability, or a tool of that name.
func (b *Beacon) Offers(capability string) bool {
	return slices.ContainsFunc(b.GetCapabilities(), func(c *CapabilityDescriptor) bool { return c.GetId() == capability }) ||
		slices.ContainsFunc(b.GetAgentCapabilities(), func(c *AgentCapability) bool { return c.GetId() == capability }) ||
		slices.Contains(b.GetProvider().GetTags(), ToolTagPrefix+capability)
}

// Label is the type as FHS writes it in text: "star", "satellite".
func (t ProviderType) Label() string {
	return strings.ToLower(strings.TrimPrefix(cmp.Or(ProviderType_name[int32(t)], "unspecified"), "PROVIDER_TYPE_"))
}

// ToolNames lists the tools that the Beacon's tags name.
func (b *Beacon) ToolNames() []string {
	var names []string
	for _, tag := range b.GetProvider().GetTags() {
		if name, ok := strings.CutPrefix(tag, ToolTagPrefix); ok {
			names = append(names, name)
		}
	}
	return names
}
