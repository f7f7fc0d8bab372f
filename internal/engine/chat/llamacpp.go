package chat

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/internal/engine"
)

// processTimeout is how long the process of one of several models may take to describe itself before it counts as hung.
const processTimeout = 6 * time.Second

func (d *discovery) describeLlamaCPP(ctx context.Context) ([]*Model, error) {
	props, err := d.client.Props(ctx)
	switch {
	case err != nil && engine.KindOf(err) != engine.NotFound:
		return nil, err
	case props.Role == "router":
		return d.describeRouter(ctx, props.Build)
	case props.Slots == 0 || len(d.listed) > 1: // A proxy shows only a part of it.
		return d.describeListed(Generic), nil
	}
	listed := d.listed[0]
	m, _ := d.model(LlamaCPP, listed.ID, fmt.Sprint(listed.Meta), props.ModelPath, props.Build, props.Template)
	m.Sole, m.Parameters, m.Bytes = true, listed.Meta.Parameters, listed.Meta.Bytes
	m.learn(props)
	return []*Model{m}, nil
}

// learn takes in what the llama-server that runs the model says of it.
func (m *Model) learn(props engine.Props) {
	m.Loaded, m.ContextTokens, m.Slots = !props.Sleeping, props.Defaults.ContextTokens, props.Slots
	m.File, m.Process, m.Images = props.ModelPath, props.MediaMarker, supportIf(props.Modalities.Vision)
	// Some builds make up for a template that has no tools, so only a probe can say no.
	if props.TemplateSupports.Tools && props.TemplateSupports.ToolCalls {
		m.Tools = Supported
	}
}

// describeRouter leaves out a model whose process is hung, so that the others are still served.
func (d *discovery) describeRouter(ctx context.Context, build string) ([]*Model, error) {
	var models []*Model
	failures := make([]error, len(d.listed))
	var asking sync.WaitGroup
	for _, listed := range d.listed {
		var status struct {
			Value, Preset string
			Args          []string
		}
		var architecture struct {
			Inputs []string `json:"input_modalities"`
		}
		_ = json.Unmarshal(listed.Status, &status) // What is not told stays unknown.
		_ = json.Unmarshal(listed.Architecture, &architecture)
		if slices.ContainsFunc(status.Args, notForChatFlag) || notForChat.MatchString(listed.ID) {
			continue
		}
		m, _ := d.model(LlamaCPP, listed.ID, build, status.Preset)
		m.Loaded, m.Parameters, m.Bytes = false, cmp.Or(listed.Meta.Parameters, m.Parameters), listed.Meta.Bytes
		if architecture.Inputs != nil {
			m.Images = supportIf(slices.Contains(architecture.Inputs, "image"))
		}
		if status.Value == "loaded" {
			at := len(models)
			asking.Go(func() { failures[at] = m.askProcess(ctx, "/props?autoload=false&model="+url.QueryEscape(m.ID)) })
		}
		models = append(models, m)
	}
	asking.Wait()
	var answering []*Model
	for at, m := range models {
		if failures[at] == nil {
			answering = append(answering, m)
		}
	}
	if len(answering) == 0 {
		return nil, cmp.Or(failures...)
	}
	return answering, nil
}

func notForChatFlag(arg string) bool {
	return slices.Contains([]string{"--embedding", "--embeddings", "--rerank", "--reranking"}, arg)
}

// askProcess learns from the /props of the model's own process. It fails only if that does not answer at all.
func (m *Model) askProcess(ctx context.Context, path string) error {
	hung := &engine.Error{Kind: engine.Timeout, Reason: "the model's process does not answer"}
	ctx, cancel := context.WithTimeoutCause(ctx, processTimeout, hung)
	defer cancel()
	var props engine.Props
	if m.engine.client.Get(ctx, path, &props) == nil && props.Slots > 0 {
		m.learn(props)
	}
	return context.Cause(ctx)
}

func (d *discovery) describeLlamaSwap(ctx context.Context) ([]*Model, error) {
	type process struct{ Model, State string }
	var processes struct{ Running []process }
	if err := d.ask(ctx, "/running", &processes); err != nil && !errors.Is(err, errOtherEngine) {
		return nil, err
	}
	var models []*Model
	for _, listed := range d.listed {
		if notForChat.MatchString(listed.ID) {
			continue
		}
		m, _ := d.model(LlamaSwap, listed.ID)
		running := slices.Contains(processes.Running, process{listed.ID, "ready"})
		// It is asked only once for each load, since every request keeps the model loaded for longer.
		if running && !m.Loaded {
			_ = m.askProcess(ctx, "/upstream/"+(&url.URL{Path: m.ID}).EscapedPath()+"/props") // It need not be a llama-server.
		}
		m.Loaded, m.Relayed = running, listed.Meta.Swap.Type == "peer"
		models = append(models, m)
	}
	return models, nil
}
