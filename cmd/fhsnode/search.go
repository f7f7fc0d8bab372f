package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/fhsnode/fhsnode/embedsat/search"
	"github.com/fhsnode/fhsnode/node"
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
	question, err := readQuestion(ctx, c.Question)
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

// findPassages fails only if no knowledge base gives any passage.
func findPassages(ctx context.Context, console *console, n *node.Node, question string, count int) (passages []search.Passage, err error) {
	n.WaitRoster(ctx)
	found, err := search.Query(ctx, n.Caller(), n.Roster(), question, count)
	switch {
	case errors.Is(err, search.ErrNoKnowledgeBase):
		return nil, fmt.Errorf("%w: start one with fhsnode --type satellite --kb DIR", err)
	case len(found) == 0:
		return nil, err
	case err != nil:
		console.say("Not every knowledge base answered: %v", err)
	}
	for _, each := range found {
		passages = append(passages, each.Passage)
	}
	return passages, nil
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
