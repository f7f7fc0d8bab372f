package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/embedsat"
	"github.com/fhsnode/fhsnode/embedsat/search"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/toolbox"
)

// searchFlags make a Satellite search documents or a folder.
type searchFlags struct {
	Documents     bool   `help:"Index and search the documents that Navigators' users attach. They stay in memory."`
	KB            string `name:"kb" help:"Serve a folder of text and Markdown as a knowledge base." placeholder:"DIR" type:"path" env:"FHSNODE_KB,KB_CONTENT_DIR"`
	KBDescription string `name:"kb-description" help:"What the knowledge base is about. Navigators choose by it." placeholder:"TEXT" env:"FHSNODE_KB_DESCRIPTION,KB_DESCRIPTION"`
	KBOpen        bool   `name:"kb-open" help:"Share the knowledge base with anyone that the node serves, instead of only members and those given to --allow."`
	SearchModel   string `help:"The embedding model for --documents and --kb (default: paraphrase-multilingual-MiniLM-L12-v2)." placeholder:"PATH|REPO"`
}

func (f searchFlags) wanted() bool { return f.Documents || f.KB != "" }

// service shares the search model with a.satellite, if that runs it.
func (f searchFlags) service(a *assembly) (mission.ToolService, error) {
	ref := cmp.Or(expandHome(f.SearchModel), search.DefaultModel)
	if a.satellite != nil && a.satellite.Model(ref) != nil {
		return f.serviceOn(a, a.satellite.Model(ref))
	}
	own, err := embedsat.New(embedsat.Config{Model: ref, Progress: a.console.err, Log: a.console.log})
	if err != nil {
		return nil, err
	}
	tools, err := f.serviceOn(a, own.Model(ref))
	return withOwnModel{tools, own}, err
}

func (f searchFlags) serviceOn(a *assembly, embedder search.Embedder) (mission.ToolService, error) {
	var services []mission.ToolService
	if f.Documents {
		documents, err := search.NewDocuments(embedder)
		if err != nil {
			return nil, err
		}
		services = append(services, documents)
	}
	if f.KB != "" {
		kb, err := search.NewKnowledgeBase(search.KnowledgeBaseConfig{
			Dir: f.KB, Description: f.KBDescription, VectorFile: filepath.Join(a.dataDir, "kb-vectors.db"), Embedder: embedder, Log: a.console.log,
		})
		if err != nil {
			return nil, fmt.Errorf("--kb: %w", err)
		}
		if !f.KBOpen && !a.keepFromStrangers() {
			return nil, errWhoMayCall("--kb shares the text of your files", "--kb-open")
		}
		services = append(services, kb)
	}
	return toolbox.Join(services...), nil
}

// withOwnModel runs a model for the search tools alone. Offering it for runHiddenEmbed too would
// add a vector space to the swarm, and embedding jobs that name no model would then stop to ask.
type withOwnModel struct {
	mission.ToolService
	model *embedsat.Satellite
}

func (s withOwnModel) Run(ctx context.Context, report func(mission.Status)) error {
	group, ctx := errgroup.WithContext(ctx)
	var latest atomic.Pointer[mission.Status]
	showDownload := func(model mission.Status) {
		if tools := latest.Load(); tools != nil && model.State == beacon.Loading {
			status := *tools
			status.Problem = model.Problem
			report(status)
		}
	}
	group.Go(func() error {
		if err := s.model.Run(ctx, showDownload); err != nil {
			return fmt.Errorf("the search model (--search-model): %w", err)
		}
		return nil
	})
	group.Go(func() error {
		return s.ToolService.Run(ctx, func(status mission.Status) {
			latest.Store(&status)
			report(status)
		})
	})
	return group.Wait()
}
