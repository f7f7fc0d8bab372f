package search

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/toolbox"
	"github.com/fhsnode/fhsnode/proto"
)

// A Navigator waits five minutes for a call, in which a small machine embeds about this much.
const maxDocumentBytes = 1 << 20

const (
	idProperties = `"conversationId": {"type": "string", "minLength": 1, "maxLength": 256, "description": "The conversation that the text belongs to."},
		"documentId": {"type": "string", "maxLength": 256, "description": "Keeps a conversation's documents apart. It may be empty."}`
	indexSchema = `{"type": "object", "required": ["text", "conversationId"], "properties": {"text": {"type": "string"},
		"source": {"type": "string", "maxLength": 1024, "description": "Comes back with each passage of this text."}, ` + idProperties + `}}`
	querySchema = `{"type": "object", "required": ["query", "conversationId"], "properties": {` + queryProperties + `, ` + idProperties + `}}`
)

// Documents is a [mission.ToolService] that indexes the texts of conversations and searches them.
// They stay in memory only, apart for each caller, conversation and document id.
type Documents struct {
	embedder Embedder
	tools    *toolbox.Box
	encoder  atomic.Pointer[encoder]

	mu    sync.Mutex
	table collectionTable
}

// NewDocuments returns a service that holds nothing yet. The caller keeps the embedder running.
func NewDocuments(embedder Embedder) (*Documents, error) {
	d := &Documents{embedder: embedder, table: collectionTable{capacity: documentMemory}}
	tools, err := toolbox.New(slices.Concat(
		withAliases(toolbox.Tool{
			Name: IndexTool, Description: "Adds a text to what a conversation can search.", Schema: indexSchema, Call: toolbox.Func(d.index),
		}, "index_document", "document_index"),
		withAliases(toolbox.Tool{
			Name: QueryTool, Description: "Finds the passages of a conversation's texts that best answer a question.", Schema: querySchema, Call: toolbox.Func(d.query),
		}, "document_query"),
	)...)
	d.tools = tools
	return d, err
}

// Run implements [mission.Service].
func (d *Documents) Run(ctx context.Context, report func(mission.Status)) error {
	status := d.tools.Status()
	status.Slots, status.Retention = slots, proto.RetentionPolicy_RETENTION_SESSION
	report(loading(status, "the search model is loading"))
	e, err := newEncoder(ctx, d.embedder)
	if err != nil {
		return unlessStopped(ctx, err)
	}
	d.encoder.Store(e)
	report(status)
	for {
		select {
		case now := <-time.After(time.Minute):
			d.mu.Lock()
			d.table.expire(now)
			d.mu.Unlock()
		case <-ctx.Done():
			return nil
		}
	}
}

func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// CallTool implements [mission.ToolService].
func (d *Documents) CallTool(ctx context.Context, name string, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
	return d.tools.CallTool(ctx, name, arguments)
}

type indexArguments struct {
	Text           string `json:"text"`
	ConversationID string `json:"conversationId"`
	DocumentID     string `json:"documentId"`
	Source         string `json:"source"`
}

type indexResult struct {
	// Added leaves out the chunks that the collection already had.
	Added int `json:"chunksIndexed"`
}

// collectionFor copies the ids, which share their memory with the whole call's arguments.
func collectionFor(ctx context.Context, conversation, document string) collectionID {
	return collectionID{mission.RequesterOf(ctx).DID, strings.Clone(conversation), strings.Clone(document)}
}

func (d *Documents) held(id collectionID) []*document {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.table.use(id, time.Now())
}

func (d *Documents) index(ctx context.Context, in indexArguments) (indexResult, error) {
	e := d.encoder.Load()
	if e == nil {
		return indexResult{}, errLoading
	}
	if len(in.Text) > maxDocumentBytes {
		return indexResult{}, proto.Errorf(proto.InvalidArguments, "the text has %d bytes, and one call takes %d: index it in parts", len(in.Text), maxDocumentBytes)
	}
	id := collectionFor(ctx, in.ConversationID, in.DocumentID)
	chunks := newChunks(cutChunks(tidy(in.Text)), d.held(id))
	if len(chunks) == 0 {
		return indexResult{}, nil
	}
	text, parts := newDocument(strings.Clone(in.Source), chunks)
	size := memoryOf(text, e.space.Dim)
	if size > d.table.capacity/4 {
		return indexResult{}, proto.Errorf(proto.InvalidArguments, "the text has too many sections: index it in parts")
	}
	if err := e.fill(ctx, text, parts, nil, func(int) {}); err != nil {
		return indexResult{}, forCaller(err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return indexResult{len(chunks)}, d.table.add(id, text, size, time.Now())
}

// newChunks returns copies of the chunks whose text none of the documents has. A Navigator indexes
// what a knowledge base gave it at every turn, and a call that timed out may be sent again.
func newChunks(chunks []chunk, documents []*document) []chunk {
	known := make(map[string]bool)
	for _, d := range documents {
		for _, c := range d.chunks {
			known[c.text] = true
		}
	}
	var fresh []chunk
	for _, c := range chunks {
		if !known[c.text] {
			known[c.text] = true
			fresh = append(fresh, chunk{strings.Clone(c.text), strings.Clone(c.section), c.line})
		}
	}
	return fresh
}

func (d *Documents) query(ctx context.Context, in queryArguments) (Result, error) {
	return in.search(ctx, d.encoder.Load(), d.held(collectionFor(ctx, in.ConversationID, in.DocumentID)))
}
