package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/pelletier/go-toml/v2"
)

const maxConfigFile = 1 << 20

// configFile holds the settings of --config, whose keys are the flags of a node.
type configFile map[string]any

// BeforeResolve loads the file, so that a fault in it is not blamed on whichever flag comes first.
func (c *cli) BeforeResolve(parsed *kong.Context) error {
	var path string
	for _, flag := range parsed.Flags() {
		if flag.Name == "config" {
			path, _ = parsed.FlagValue(flag).(string)
		}
	}
	if path == "" {
		return nil
	}
	c.readsFile = true
	settings, err := readSettings(path, parsed.Model)
	if err != nil {
		return fmt.Errorf("config file %s: %w", path, err)
	}
	parsed.AddResolver(kong.ResolverFunc(settings.resolve))
	return nil
}

func readSettings(path string, app *kong.Application) (configFile, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(decodeText(io.LimitReader(file, maxConfigFile+1)))
	if err != nil {
		return nil, err
	}
	if len(text) > maxConfigFile/2 { // UTF-16 halves in the reading.
		return nil, fmt.Errorf("it is larger than %d KiB", maxConfigFile>>11)
	}
	var settings configFile
	if err := toml.Unmarshal(text, &settings); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		return nil, err
	}
	known := []string{"verbose"}
	for _, flag := range app.DefaultCmd.Flags {
		known = append(known, flag.Name)
	}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if slices.Contains(known, key) {
			continue
		}
		if dashed := strings.ToLower(strings.ReplaceAll(key, "_", "-")); slices.Contains(known, dashed) {
			return nil, fmt.Errorf("unknown key %q: write %q", key, dashed)
		}
		return nil, fmt.Errorf("unknown key %q: the keys are the flags of fhsnode run --help", key)
	}
	return settings, nil
}

// resolve gives a flag its value from the file, if neither the command line nor the environment has.
func (f configFile) resolve(parsed *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	inEnvironment := slices.ContainsFunc(flag.Envs, func(name string) bool { _, set := os.LookupEnv(name); return set })
	if inEnvironment || !takesSetting(parsed.Selected(), flag.Name) {
		return nil, nil
	}
	// Values go on as the command line would give them: kong takes a bare number for nanoseconds, and rounds a fraction.
	var text string
	switch value := f[flag.Name].(type) {
	case nil, map[string]any:
		return value, nil
	case []any:
		if !flag.IsSlice() {
			return nil, fmt.Errorf("the config file's %s takes one value, not a list", flag.Name)
		}
		if flag.Tag.Sep == -1 { // Its values may hold commas, so it has no separator to join them with.
			return value, nil
		}
		items := make([]string, len(value))
		for i, item := range value {
			items[i] = fmt.Sprint(item)
		}
		text = kong.JoinEscaped(items, flag.Tag.Sep)
	default:
		text = fmt.Sprint(value)
	}
	switch {
	case flag.Enum != "" && !flag.EnumMap()[text]:
		return nil, fmt.Errorf("the config file's %s = %q is not one of %s", flag.Name, text, strings.ReplaceAll(strings.Trim(flag.Enum, ","), ",", ", "))
	case text == "" && flag.Tag.Type == "path" && flag.Name != "swarm-token-file":
		return nil, nil // It would mean the working folder.
	}
	return text, nil
}

// AfterApply is called by kong.
func (*cli) AfterApply(parsed *kong.Context) error {
	for _, step := range parsed.Path {
		// An unset shell variable must not open a node, or send a prompt, to everyone.
		if flag := step.Flag; flag != nil && (flag.Name == "allow" || flag.Name == "provider") && flag.Target.Len() == 0 {
			return fmt.Errorf("--%s is empty: give a DID, members or any, or leave the setting out", flag.Name)
		}
	}
	for _, flag := range parsed.Flags() {
		if flag.Name == "model" && !flag.IsSlice() {
			flag.Target.SetString(expandHome(flag.Target.String()))
		}
	}
	return nil
}

// decodePath refuses the empty path of an unset shell variable, which would put a node's key in the working folder.
func decodePath(ctx *kong.DecodeContext, target reflect.Value) error {
	var path string
	if err := ctx.Scan.PopValueInto("path", &path); err != nil {
		return err
	}
	if path == "" {
		return errors.New("it is empty: give a path, or leave the flag out")
	}
	target.SetString(kong.ExpandPath(path))
	return nil
}

// takesSetting lets a caller find the swarm by a node's file, without taking the node's key or model for its own.
func takesSetting(command *kong.Node, key string) bool {
	if command != nil && slices.Contains([]string{"ask", "search", "call", "peers", "embed"}, command.Name) {
		return slices.Contains([]string{"swarm-token", "swarm-token-file", "bootstrap", "provider", "tls-ca", "data-dir", "verbose"}, key)
	}
	return true
}

// forgetEmptyVariables makes an empty variable count as unset, as a compose file leaves them.
// An empty lead is a choice, and an empty mesh or token must not make a private node public.
func forgetEmptyVariables(command *kong.Node) {
	for _, flag := range command.Flags {
		for _, name := range flag.Envs {
			if os.Getenv(name) == "" && !slices.Contains([]string{"lead", "mesh", "swarm-token", "swarm-token-file"}, flag.Name) {
				_ = os.Unsetenv(name)
			}
		}
	}
	for _, child := range command.Children {
		forgetEmptyVariables(child)
	}
}

// expandHome is for a setting that may name a repo, which kong must not take for a path.
func expandHome(ref string) string {
	if strings.HasPrefix(ref, "~/") {
		return kong.ExpandPath(ref)
	}
	return ref
}
