package mcpbridge

import (
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"slices"
	"time"
)

const (
	defaultSlots = 4
	// A Navigator gives up after 310 s.
	defaultTimeout = 5 * time.Minute
	// Each tool is named twice in every advert.
	maxTools = 100
)

// Config names an MCP server, by Command or URL, and the tools of it to share.
type Config struct {
	// Command is a program and its arguments. It speaks MCP on standard input and output.
	Command []string `toml:"command"`
	// Env is added to the few variables that the command inherits, and PassEnv names more to inherit.
	Env     map[string]string `toml:"env"`
	PassEnv []string          `toml:"pass-env"`

	// URL is a running server's streamable HTTP endpoint, and Headers go with each request to it.
	URL     string            `toml:"url"`
	Headers map[string]string `toml:"headers"`

	// Tools are shared, each with Prefix before its name. No other tool can be called or seen.
	Tools  []string `toml:"tools"`
	Prefix string   `toml:"prefix"`
	// Slots is how many calls run at once, and TimeoutSeconds how long each may take.
	Slots          int   `toml:"slots"`
	TimeoutSeconds int32 `toml:"timeout-seconds"`
}

func (c Config) validate() error {
	switch hasCommand := len(c.Command) > 0; {
	case hasCommand == (c.URL != ""):
		return errors.New(`give either command = ["PROGRAM", "ARGUMENT"] or url = "http://…"`)
	case hasCommand && len(c.Headers) > 0, !hasCommand && len(c.Env)+len(c.PassEnv) > 0:
		return errors.New("env and pass-env go with a command, and headers with a url")
	case len(c.Tools) == 0 || len(c.Tools) > maxTools || slices.Contains(c.Tools, "*"):
		return fmt.Errorf(`list the tools to share by name, 1 to %d of them: tools = ["NAME"]`, maxTools)
	case c.Slots < 0 || c.TimeoutSeconds < 0:
		return errors.New("slots and timeout-seconds cannot be negative")
	case hasCommand:
		if _, err := exec.LookPath(c.Command[0]); err != nil {
			return fmt.Errorf("%w; install it or give its full path, with each argument as an item of its own", err)
		}
		return nil
	}
	if endpoint, err := url.Parse(c.URL); err != nil || endpoint.Host == "" || (endpoint.Scheme != "http" && endpoint.Scheme != "https") {
		return errors.New("the url must start with http:// or https:// and name a host")
	}
	return nil
}

// SharedNames are the tools' names in the swarm.
func (c Config) SharedNames() []string {
	names := make([]string, len(c.Tools))
	for i, name := range c.Tools {
		names[i] = c.Prefix + name
	}
	return names
}
