package search

import (
	"cmp"
	"context"
	"strings"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/toolbox"
	"github.com/fhsnode/fhsnode/proto"
)

// The tools. Each name is its capability id too.
const (
	IndexTool         = "document.index"
	QueryTool         = "document.query"
	KnowledgeBaseTool = "kb.query"
)

// MaxPassages is the most that one query returns.
const MaxPassages = 50

const (
	defaultPassages = 3
	maxQueryBytes   = 16 << 10
	// Indexing a long text holds a slot for a while, and questions must still get one.
	slots = 16
)

var errLoading = proto.Errorf(proto.UpstreamUnavailable, "the search index is not ready")

// Passage is a chunk that a query found.
type Passage struct {
	Text string `json:"text"`
	// Score is higher for a better match. Meaning adds up to 1, and the question's words about as much.
	Score float64 `json:"score"`
	// Source is the file's path in the knowledge base, or the source that a document was indexed with.
	Source   string   `json:"source"`
	Citation Citation `json:"citation"`
}

// Citation says where a passage stands.
type Citation struct {
	DocumentTitle string `json:"documentTitle"`
	Section       string `json:"section,omitempty"`
	Line          int    `json:"line"`
}

// Result is the result of either query tool, best first.
type Result struct {
	Chunks []Passage `json:"chunks"`
}

// queryArguments are those of both query tools. Navigators spell the count in two ways.
type queryArguments struct {
	Query          string `json:"query"`
	ConversationID string `json:"conversationId"`
	DocumentID     string `json:"documentId"`
	Count          int    `json:"top_k"`
	CountInCamel   int    `json:"topK"`
}

const queryProperties = `"query": {"type": "string", "description": "The question."},
	"top_k": {"type": "integer", "minimum": 0, "description": "How many passages to return: 3 by default, and at most 50."},
	"topK": {"type": "integer", "minimum": 0, "description": "Another name for top_k."}`

// search answers a query from the documents. The encoder is nil while the model loads.
func (a queryArguments) search(ctx context.Context, e *encoder, documents []*document) (Result, error) {
	switch {
	case strings.TrimSpace(tidy(a.Query)) == "" || len(a.Query) > maxQueryBytes:
		return Result{}, proto.Errorf(proto.InvalidArguments, "the query must be text of 1 to %d bytes", maxQueryBytes)
	case e == nil:
		return Result{}, errLoading
	case len(documents) == 0:
		return Result{Chunks: []Passage{}}, nil
	}
	q, err := e.question(ctx, a.Query)
	if err != nil {
		return Result{}, err
	}
	return Result{rank(documents, q, min(cmp.Or(a.Count, a.CountInCamel, defaultPassages), MaxPassages))}, nil
}

// withAliases returns the tool under its name, and under those that galaxIA's own nodes use for it.
func withAliases(tool toolbox.Tool, aliases ...string) []toolbox.Tool {
	tool.Capability = tool.Name
	tools := []toolbox.Tool{tool}
	for _, alias := range aliases {
		tool.Name = alias
		tools = append(tools, tool)
	}
	return tools
}

// loading returns status as it is while the service cannot answer yet.
func loading(status mission.Status, problem string) mission.Status {
	status.Ready, status.State, status.Problem = false, beacon.Loading, problem
	return status
}
