package search

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fhsnode/fhsnode/embedsat"
	"github.com/fhsnode/fhsnode/internal/model/modeltest"
	"github.com/fhsnode/fhsnode/proto"
)

func startDocuments(t *testing.T, embedder Embedder) *Documents {
	d, err := NewDocuments(embedder)
	if err != nil {
		t.Fatal(err)
	}
	run(t, d)
	return d
}

func mustCall(t *testing.T, d *Documents, caller proto.DID, tool string, pairs ...string) []Passage {
	t.Helper()
	passages, err := call(t, d, caller, tool, pairs...)
	if err != nil {
		t.Fatal(err)
	}
	return passages
}

func TestAQuestionFindsItsPassageByMeaningOrByWords(t *testing.T) {
	satellite, err := embedsat.New(embedsat.Config{Model: modeltest.Multilingual(t)})
	if err != nil {
		t.Fatal(err)
	}
	run(t, satellite)
	d := startDocuments(t, satellite.Model(DefaultModel))
	for source, text := range map[string]string{
		"boiler": "If the heating stops, press the red reset button for five seconds.",
		"dog":    "Our dog eats twice a day and must be walked every morning.",
		"first":  "Invoice KX-4417 was paid by bank transfer.",
		"second": "Invoice KX-9052 was paid by bank transfer.",
	} {
		mustCall(t, d, "a", IndexTool, "conversationId", "c", "text", text, "source", source)
	}
	for question, want := range map[string]string{"¿Cuándo come el perro?": "dog", "my radiators are cold": "boiler", "kx-9052": "second", "kx-4417": "first"} {
		if got := mustCall(t, d, "a", QueryTool, "conversationId", "c", "query", question); len(got) != 3 || got[0].Source != want {
			t.Errorf("%q finds %+v", question, got)
		}
	}
}

func TestNoQueryGetsTheChunksOfAnotherCallerOrConversation(t *testing.T) {
	d := startDocuments(t, &wordEmbedder{})
	ids := []collectionID{{"a", "c", ""}, {"b", "c", ""}, {"a", "d", ""}, {"a", "c", "d"}, {"a", "cd", ""}}
	for _, id := range ids {
		for _, tool := range []string{IndexTool, "index_document", "document_index"} {
			mustCall(t, d, id.caller, tool, "conversationId", id.conversation, "documentId", id.document, "text", fmt.Sprint("secret of ", id))
		}
	}
	for _, id := range ids {
		got := mustCall(t, d, id.caller, "document_query", "conversationId", id.conversation, "documentId", id.document, "query", "secret")
		if len(got) != 1 || got[0].Text != fmt.Sprint("secret of ", id) {
			t.Errorf("%v gets %+v", id, got)
		}
	}
	if got := mustCall(t, d, "stranger", QueryTool, "conversationId", "c", "query", "secret"); got == nil || len(got) > 0 {
		t.Errorf("a stranger gets %#v, want an empty list", got)
	}
}

func TestBadCallsAreRefused(t *testing.T) {
	e := &wordEmbedder{}
	d := startDocuments(t, e)
	for _, c := range [][]string{
		{IndexTool, "text", "no conversation"},
		{IndexTool, "text", "a", "conversationId", ""},
		{IndexTool, "text", strings.Repeat("a ", maxDocumentBytes), "conversationId", "c"},
		{QueryTool, "query", " ", "conversationId", "c"},
		{QueryTool, "query", "a", "conversationId", "c", "top_k", "three"},
	} {
		if _, err := call(t, d, "a", c[0], c[1:]...); proto.CodeOf(err) != proto.InvalidArguments || e.embedded.Load() > 0 {
			t.Errorf("%.40q: error %v", c, err)
		}
	}
	e.shift.Store(1)
	if _, err := call(t, d, "a", IndexTool, "text", "a", "conversationId", "c"); proto.CodeOf(err) != proto.UpstreamUnavailable {
		t.Errorf("with the model swapped: error %v", err)
	}
}

func TestDocumentsExpireWhenUnused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDocuments(t, &wordEmbedder{})
		mustCall(t, d, "a", IndexTool, "conversationId", "c", "text", "water")
		for i, idle := range []time.Duration{collectionLifetime - time.Minute, collectionLifetime - time.Minute, collectionLifetime + 2*time.Minute} {
			time.Sleep(idle)
			if got := mustCall(t, d, "a", QueryTool, "conversationId", "c", "query", "water"); (len(got) == 1) != (i < 2) {
				t.Errorf("query %d gets %v", i, got)
			}
		}
	})
}

func TestACallerThatFillsTheMemoryLosesOnlyItsOwnOldestDocuments(t *testing.T) {
	table, now := collectionTable{capacity: 100}, time.Now()
	add := func(caller proto.DID, conversation string, size int) error {
		now = now.Add(time.Second)
		return table.add(collectionID{caller, conversation, ""}, &document{}, size, now)
	}
	holds := func(caller proto.DID, conversation string) bool {
		return table.collections[collectionID{caller, conversation, ""}] != nil
	}
	if add("modest", "c", 30) != nil || add("modest", "c", 21) == nil {
		t.Error("one conversation may have half of the memory, and no more")
	}
	for i := range 20 {
		if err := add("greedy", fmt.Sprint(i), 10); err != nil || table.held.Used() > table.capacity {
			t.Fatalf("%d bytes are held, error %v", table.held.Used(), err)
		}
	}
	if !holds("modest", "c") || holds("greedy", "12") || !holds("greedy", "13") {
		t.Errorf("held: %v", table.collections)
	}
	if add("new", "c", 20) != nil || !holds("modest", "c") || holds("greedy", "14") || !holds("greedy", "15") {
		t.Errorf("held: %v", table.collections)
	}
}
