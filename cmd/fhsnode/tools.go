package main

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/pelletier/go-toml/v2"

	"github.com/fhsnode/fhsnode/cmd/fhsnode/internal/mcpbridge"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/toolbox"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

type toolFlags struct {
	MCP     mcpServers  `name:"mcp" hidden:"" env:"-"`
	MCPOpen bool        `name:"mcp-open" help:"Share the config file's [mcp.NAME] tools with anyone that the node serves, instead of only members and those given to --allow."`
	Search  searchFlags `embed:""`
}

// mcpServers are the config file's [mcp.NAME] tables.
type mcpServers struct {
	byName map[string]mcpbridge.Config
}

// Decode implements kong.MapperValue.
func (m *mcpServers) Decode(ctx *kong.DecodeContext) error {
	errNoTable := errors.New("name each MCP server in a table of the --config file, as [mcp.NAME]")
	tables, ok := ctx.Scan.Pop().Value.(map[string]any)
	if !ok {
		return errNoTable
	}
	m.byName = make(map[string]mcpbridge.Config)
	for name, table := range tables {
		settings, ok := table.(map[string]any)
		if !ok {
			return errNoTable
		}
		var config mcpbridge.Config
		for _, key := range slices.Sorted(maps.Keys(settings)) {
			if err := setMCPKey(&config, key, settings[key]); err != nil {
				return fmt.Errorf("[mcp.%s]: %w", name, err)
			}
		}
		m.byName[name] = config
	}
	return nil
}

func setMCPKey(config *mcpbridge.Config, key string, value any) error {
	const text, list, table, number = `"TEXT"`, `["TEXT", "TEXT"]`, `{ NAME = "TEXT" }`, "NUMBER"
	forms := map[string]string{
		"command": list, "env": table, "pass-env": list, "url": text, "headers": table,
		"tools": list, "prefix": text, "slots": number, "timeout-seconds": number,
	}
	if forms[key] == "" {
		return fmt.Errorf("unknown key %q: the keys are %s", key, strings.Join(slices.Sorted(maps.Keys(forms)), ", "))
	}
	line, err := toml.Marshal(map[string]any{key: value})
	if err != nil || toml.NewDecoder(bytes.NewReader(line)).DisallowUnknownFields().Decode(config) != nil {
		return fmt.Errorf("write %s = %s", key, forms[key])
	}
	return nil
}

// provide adds search and MCP tools to a Satellite, which then embeds only if it was given a model or an engine.
func (f toolFlags) provide(a *assembly, givenModelOrEngine bool) error {
	if len(f.MCP.byName) == 0 && !f.Search.wanted() {
		return nil
	}
	if !givenModelOrEngine {
		a.satellite = nil
	}
	services, err := f.mcpServices(a)
	if err != nil {
		return err
	}
	if f.Search.wanted() {
		searches, err := f.Search.service(a)
		if err != nil {
			return err
		}
		services = append(services, searches)
	}
	if a.satellite != nil {
		services = append(services, a.satellite)
	}
	a.config.Service = toolbox.Join(services...)
	return nil
}

// keepFromStrangers closes a node that has a swarm to all but its members, unless --allow says who may call.
// It returns false if strangers can still call.
func (a *assembly) keepFromStrangers() bool {
	if len(a.config.Allow) == 0 && a.config.Token != nil {
		a.config.Allow = []proto.DID{node.Members} // This also holds with --bootstrap, and after fhsnode leave.
	}
	return len(a.config.Allow) > 0 && !slices.Contains(a.config.Allow, node.Anyone)
}

func errWhoMayCall(risk, openFlag string) error {
	return fmt.Errorf("%s, so say who may call: run fhsnode invite to share with your own swarm, "+
		"or give --allow DID for each caller (fhsnode id --type caller prints one), or %s for anyone who can reach the node", risk, openFlag)
}

func (f toolFlags) mcpServices(a *assembly) ([]mission.ToolService, error) {
	switch {
	case len(f.MCP.byName) == 0:
		return nil, nil
	case !f.MCPOpen && !a.keepFromStrangers():
		return nil, errWhoMayCall("MCP tools act on this machine", "--mcp-open")
	}
	var services []mission.ToolService
	taken := []string{wire.Tool}
	for _, name := range slices.Sorted(maps.Keys(f.MCP.byName)) {
		config := f.MCP.byName[name]
		for _, tool := range config.SharedNames() {
			if slices.Contains(taken, tool) {
				return nil, fmt.Errorf("[mcp.%s]: the name %s is taken: list each tool once, or set prefix = \"%s_\"", name, tool, name)
			}
			taken = append(taken, tool)
		}
		bridge, err := mcpbridge.New(name, config, a.config.Log)
		if err != nil {
			return nil, err
		}
		services = append(services, bridge)
	}
	a.tools = slices.Sorted(slices.Values(taken[1:]))
	return services, nil
}
