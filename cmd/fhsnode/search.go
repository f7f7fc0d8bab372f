package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/fhsnode/fhsnode/embedsat/search"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// passagesInPrompt is how many passages ask --kb gives the model. They fit a context of 2,048 tokens.
const passagesInPrompt = 3

type searchCmd struct {
	Question []string    `arg:"" help:"The question, or - to read it from standard input."`
	Top      int         `help:"How many passages to print." default:"3" placeholder:"N"`
	JSON     bool        `help:"Print the passages, with their scores and citations, as JSON."`
	Caller   callerFlags `embed:""`
}

// Validate is called by kong.
func (c *searchCmd) Validate() error {
	if c.Top < 1 || c.Top > search.MaxPassages {
		return fmt.Errorf("--top must be from 1 to %d", search.MaxPassages)
	}
	return nil
}

func (c *searchCmd) Run(ctx context.Context, console *console) error {
	question, err := readQuestion(c.Question)
	if err != nil {
		return err
	}
	n, leave, err := c.Caller.join(ctx, console)
	if err != nil {
		return err
	}
	defer leave()
	passages, err := findPassages(ctx, console, n, question, c.Top)
	if err != nil {
		return err
	}
	if c.JSON {
		return console.printJSON(search.Result{Chunks: passages})
	}
	blocks := make([]string, len(passages))
	for i, passage := range passages {
		blocks[i] = fmt.Sprintf("%s  (score %.2f)\n    %s\n", cite(passage), passage.Score, strings.ReplaceAll(passage.Text, "\n", "\n    "))
	}
	return console.print("%s", strings.Join(blocks, "\n"))
}

func readQuestion(words []string) (string, error) {
	question, err := argumentOrStdin(strings.Join(words, " "))
	if err == nil && strings.TrimSpace(question) == "" {
		err = errors.New("the question is empty")
	}
	return question, err
}

// findPassages asks every knowledge base that the caller trusts, and returns the best passages of them all.
// It fails only if none gives any.
func findPassages(ctx context.Context, console *console, n *node.Node, question string, count int) ([]search.Passage, error) {
	n.WaitRoster(ctx)
	var wants []mission.Want
	for _, peer := range n.Roster().Peers() {
		if peer.Beacon.Offers(search.KnowledgeBaseTool) && n.Caller().Trusts(peer.DID) {
			wants = append(wants, mission.Want{Providers: []proto.DID{peer.DID}})
		}
	}
	if wants == nil {
		wants = []mission.Want{{}} // The call's error says whether there is none, or only a stranger's.
	}
	arguments := proto.Object(proto.NewField("query", proto.String(question)), proto.NewField("top_k", proto.Int(int64(count))))
	found, failures := make([][]search.Passage, len(wants)), make([]error, len(wants))
	var calls sync.WaitGroup
	for i, want := range wants {
		calls.Go(func() { found[i], failures[i] = queryKnowledgeBase(ctx, n.Caller(), want, arguments) })
	}
	calls.Wait()
	passages, failure := slices.Concat(found...), errors.Join(failures...)
	switch {
	case len(passages) == 0 && errors.Is(failure, mission.ErrNoProvider):
		return nil, errors.New("the swarm has no knowledge base: start one with fhsnode --type satellite --kb DIR")
	case len(passages) == 0:
		return nil, cmp.Or(failure, errors.New("the knowledge base is empty: its Satellite's log names each file that it skipped"))
	case failure != nil:
		console.say("Not every knowledge base answered: %v", failure)
	}
	slices.SortStableFunc(passages, func(a, b search.Passage) int { return cmp.Compare(b.Score, a.Score) })
	return passages[:min(len(passages), count)], nil
}

func queryKnowledgeBase(ctx context.Context, caller *mission.Caller, want mission.Want, arguments *proto.DynamicValue) ([]search.Passage, error) {
	reply, err := caller.CallTool(ctx, want, search.KnowledgeBaseTool, arguments)
	if err != nil {
		return nil, err
	}
	var result search.Result
	if err := json.Unmarshal(reply.Value.JSON(), &result); err != nil {
		return nil, fmt.Errorf("the reply of %s is not a list of passages", reply.Provider.Short())
	}
	return result.Chunks, nil
}

// cite names a passage's place as editors and terminals read it, FILE:LINE.
func cite(passage search.Passage) string {
	place := oneLine(passage.Citation.DocumentTitle, 200)
	if passage.Citation.Line > 0 {
		place += fmt.Sprintf(":%d", passage.Citation.Line)
	}
	return place
}

// withPassages puts the passages before the question.
func withPassages(question string, passages []search.Passage) string {
	var prompt strings.Builder
	for _, passage := range passages {
		fmt.Fprintf(&prompt, "From %s:\n%s\n\n", passage.Citation.DocumentTitle, passage.Text)
	}
	return prompt.String() + "Answer this question from the passages above, in the question's language. If they do not hold the answer, say so.\n" + question
}
