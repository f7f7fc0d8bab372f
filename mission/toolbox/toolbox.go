// Package toolbox makes Go functions into a Satellite's tools.
//
// Make a tool of each function with [NewTool], and give what [New] returns to a node as its Service. A call reaches a
// function only if its arguments fit the tool's JSON Schema. [Join] puts several services in one Satellite.
package toolbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"

	"github.com/fhsnode/fhsnode/internal/schemacheck"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// Tool is one function that a Satellite serves.
type Tool struct {
	Name, Description string
	// Capability is what Navigators know the tool as, such as "document.ocr". The default is Name.
	Capability string
	// Schema is the JSON Schema of the arguments, in draft 2020-12 or draft-07. A $ref may point only within it.
	Schema string
	// Call gets an object that fits Schema, and may be called from several goroutines at once. The text of a
	// *proto.Error goes to the caller. Any other error is logged instead, so it must not quote the arguments.
	Call func(ctx context.Context, arguments *proto.DynamicValue) (*proto.DynamicValue, error)

	// schemaErr is why NewTool could not infer Schema.
	schemaErr error
}

// Box is a fixed set of tools, and a [mission.ToolService].
type Box struct {
	tools  map[string]checkedTool
	status mission.Status
}

type checkedTool struct {
	Tool
	schema *schemacheck.Checker
}

// New checks the tools and their schemas. The Box runs as many calls at once as there are cores;
// node.Config.Slots changes that.
func New(tools ...Tool) (*Box, error) {
	if len(tools) == 0 {
		return nil, errors.New("a Satellite needs at least one tool")
	}
	b := &Box{tools: make(map[string]checkedTool), status: mission.Status{Ready: true, Slots: runtime.GOMAXPROCS(0)}}
	for _, tool := range tools {
		if err := b.add(tool); err != nil {
			return nil, fmt.Errorf("tool %.80q: %w", tool.Name, err)
		}
	}
	return b, nil
}

func (b *Box) add(tool Tool) error {
	// Bids join names with commas, and Navigators trim them.
	validName := regexp.MustCompile(`^[\w./-]{1,128}$`).MatchString
	capability := cmp.Or(tool.Capability, tool.Name)
	switch _, repeated := b.tools[tool.Name]; {
	case !validName(tool.Name) || !validName(capability):
		return errors.New("a name or capability is 1 to 128 letters, digits and the signs _ . / -")
	case repeated:
		return errors.New("two tools have this name")
	case tool.schemaErr != nil && tool.Schema == "":
		return fmt.Errorf("its schema cannot be inferred, so set Tool.Schema: %w", tool.schemaErr)
	case tool.Call == nil:
		return errors.New("it has no function")
	}
	schema, err := schemacheck.Compile(tool.Schema)
	if err != nil {
		return err
	}
	outline, err := proto.SchemaFromJSON([]byte(tool.Schema))
	if err != nil {
		return err
	}
	b.tools[tool.Name] = checkedTool{tool, schema}
	b.status.Tools = append(b.status.Tools, &proto.ToolDefinition{Name: tool.Name, Description: proto.CleanText(tool.Description), InputSchema: outline})
	b.status.Capabilities = addCapabilities(b.status.Capabilities, &proto.CapabilityDescriptor{Id: capability, Name: tool.Name})
	return nil
}

// Status is what the Box reports, for a service that holds one.
func (b *Box) Status() mission.Status { return b.status }

// Run implements [mission.Service].
func (b *Box) Run(ctx context.Context, report func(mission.Status)) error {
	report(b.status)
	<-ctx.Done()
	return nil
}

// CallTool implements [mission.ToolService].
func (b *Box) CallTool(ctx context.Context, name string, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
	tool, ok := b.tools[name]
	if !ok {
		return nil, errNoTool(name)
	}
	if arguments.GetKind() == nil {
		arguments = proto.Object()
	}
	if err := checkArguments(tool.schema, arguments); err != nil {
		return nil, invalidArguments(err)
	}
	return tool.Call(ctx, arguments)
}

func errNoTool(name string) error {
	return proto.Errorf(proto.UnsupportedCapability, "this Satellite has no tool %.80q", name)
}
