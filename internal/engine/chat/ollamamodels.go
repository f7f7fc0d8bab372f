package chat

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine"
)

// version is major, minor and patch. An Ollama that was built from source calls itself 0.0.0.
type version [3]int

func (v version) isBefore(other version) bool {
	return v != version{} && slices.Compare(v[:], other[:]) < 0
}

func (d *discovery) ollamaVersion(ctx context.Context) (version, error) {
	var server struct{ Version string }
	var v version
	err := d.ask(ctx, "/api/version", &server)
	if err == nil && server.Version == "" {
		err = errOtherEngine
	}
	_, _ = fmt.Sscanf(server.Version, "%d.%d.%d", &v[0], &v[1], &v[2]) // What is missing stays 0.
	return v, err
}

// describeOllama fails when in doubt, because Ollama taken for a generic engine would answer half a prompt.
func (d *discovery) describeOllama(ctx context.Context) ([]*Model, error) {
	v, err := d.ollamaVersion(ctx)
	if err != nil {
		return nil, err
	}
	loaded := loadedOnOllama(ctx, d.client)
	var models []*Model
	var failure error
	for _, listed := range d.listed {
		m, known := d.model(Ollama, listed.ID, fmt.Sprint(v), string(listed.Created))
		if !known {
			if err := m.show(ctx); err != nil {
				failure = cmp.Or(failure, err)
				continue // One broken model must not hide the others.
			}
			d.remember(m) // If there are too many models for one check, the next one goes on from here.
		}
		if !m.chats {
			continue
		}
		contextTokens, isLoaded := loaded[m.ID]
		m.ollamaVersion, m.Loaded = v, isLoaded
		m.ContextTokens = cmp.Or(d.config.ContextTokens, contextTokens, m.ContextTokens)
		models = append(models, m)
	}
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case len(models) == 0 && engine.KindOf(failure) == engine.NotFound:
		return nil, errOtherEngine // Others imitate /api/version.
	case v.isBefore(version{0, 12, 6}):
		return nil, &engine.Error{Kind: engine.Unavailable, Reason: "this Ollama cuts long prompts without saying so; upgrade it to 0.12.6 or later"}
	case len(models) == 0:
		return nil, failure
	}
	return models, nil
}

var contextParameter = regexp.MustCompile(`(?m)^num_ctx\s+(\d+)`)

// show learns what Ollama knows of the model without loading it.
func (m *Model) show(ctx context.Context) error {
	m.chats = true
	if strings.HasSuffix(m.ID, ":cloud") || strings.HasSuffix(m.ID, "-cloud") {
		m.Relayed = true // Ollama would pass even this question on to its cloud.
		return nil
	}
	var shown struct {
		Parameters   string
		Capabilities []string
		RemoteHost   string                     `json:"remote_host"`
		Facts        map[string]json.RawMessage `json:"model_info"`
	}
	if err := m.engine.client.Post(ctx, "/api/show", map[string]string{"model": m.ID}, &shown); err != nil {
		return err
	}
	m.Relayed = shown.RemoteHost != ""
	_ = json.Unmarshal(shown.Facts["general.parameter_count"], &m.Parameters) // Unknown stays 0.
	if match := contextParameter.FindStringSubmatch(shown.Parameters); match != nil {
		m.ContextTokens, _ = strconv.Atoi(match[1])
	}
	if shown.Capabilities == nil {
		return nil
	}
	can := func(capability string) Support { return supportIf(slices.Contains(shown.Capabilities, capability)) }
	m.Tools, m.Images, m.Reasoning = can("tools"), can("vision"), can("thinking")
	m.chats = can("completion") == Supported
	return nil
}

// loadedOnOllama gives the context of each loaded model. Ollama chooses it only when it loads one.
func loadedOnOllama(ctx context.Context, client *engine.Client) map[string]int {
	// An Ollama whose scheduler is busy loading a model is alive, so this must not use up the check's time.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	var running struct {
		Models []struct {
			Name          string
			ContextTokens int `json:"context_length"`
		}
	}
	_ = client.Get(ctx, "/api/ps", &running) // If it fails, none is known to be loaded.
	loaded := map[string]int{}
	for _, model := range running.Models {
		loaded[model.Name] = model.ContextTokens
	}
	return loaded
}
