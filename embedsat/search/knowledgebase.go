package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/toolbox"
	"github.com/fhsnode/fhsnode/proto"
)

const maxDescriptionBytes = 1000

// KnowledgeBaseConfig describes a [KnowledgeBase].
type KnowledgeBaseConfig struct {
	// Dir is the folder of text and Markdown files.
	Dir string
	// Description says what the files are about. It goes into the Beacon, where Navigators choose by it.
	Description string
	// VectorFile keeps the vectors between runs. If it is empty, each start embeds everything.
	VectorFile string
	// Embedder is kept running by the caller.
	Embedder Embedder
	// Log names each file that is skipped. It is silent if nil.
	Log *slog.Logger
}

// KnowledgeBase is a [mission.ToolService] that searches a folder, and follows its changes.
// It answers every caller that its node serves.
type KnowledgeBase struct {
	config KnowledgeBaseConfig
	tools  *toolbox.Box
	// encoder is set once the whole folder has been read.
	encoder   atomic.Pointer[encoder]
	documents atomic.Pointer[[]*document]
}

// NewKnowledgeBase checks that the folder can be opened. Nothing is read until Run.
func NewKnowledgeBase(config KnowledgeBaseConfig) (*KnowledgeBase, error) {
	if len(config.Description) > maxDescriptionBytes || proto.CheckText(config.Description) != nil {
		return nil, fmt.Errorf("the knowledge base's description must be text of at most %d bytes", maxDescriptionBytes)
	}
	root, err := os.OpenRoot(config.Dir)
	if err != nil {
		return nil, fmt.Errorf("the knowledge base must be a folder that can be read: %w", err)
	}
	defer root.Close()
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	k := &KnowledgeBase{config: config}
	k.documents.Store(new([]*document))
	k.tools, err = toolbox.New(withAliases(toolbox.Tool{
		Name: KnowledgeBaseTool, Description: "Finds the passages of a knowledge base that best answer a question.",
		Schema: `{"type": "object", "required": ["query"], "properties": {` + queryProperties + `}}`,
		Call: toolbox.Func(func(ctx context.Context, in queryArguments) (Result, error) {
			return in.search(ctx, k.encoder.Load(), *k.documents.Load())
		}),
	}, "kb_query")...)
	return k, err
}

// Run implements [mission.Service]. It reports ready once every file is indexed, since an answer
// from a part of the folder would pass for one from all of it.
func (k *KnowledgeBase) Run(ctx context.Context, report func(mission.Status)) error {
	status := k.tools.Status()
	status.Slots, status.Description = slots, k.config.Description
	status.Capabilities = []*proto.CapabilityDescriptor{{Id: KnowledgeBaseTool, Name: KnowledgeBaseTool, Description: k.config.Description}}
	report(loading(status, "the search model is loading"))
	e, err := newEncoder(ctx, k.config.Embedder)
	if err != nil {
		return unlessStopped(ctx, err)
	}
	x := indexer{config: k.config, encoder: e, publish: func(documents []*document) { k.documents.Store(&documents) }}
	x.report = func(progress string) {
		if k.encoder.Load() == nil {
			report(loading(status, progress))
		}
	}
	var lastProblem string
	for {
		pause, err := x.update(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, errNoStore) && k.encoder.Load() == nil:
			return err
		case err == nil:
			lastProblem = ""
			if k.encoder.Swap(e) == nil {
				report(status)
			}
		case err.Error() != lastProblem:
			lastProblem = err.Error()
			k.config.Log.Warn("the knowledge base is not up to date, and will be tried again", "cause", lastProblem)
			x.report(lastProblem)
		}
		if !backoff.Sleep(ctx, pause) {
			return nil
		}
	}
}

// CallTool implements [mission.ToolService].
func (k *KnowledgeBase) CallTool(ctx context.Context, name string, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
	return k.tools.CallTool(ctx, name, arguments)
}
