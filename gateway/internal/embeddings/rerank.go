package embeddings

import (
	"cmp"
	"crypto/rand"
	"errors"
	"math"
	"net/http"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/gateway/internal/body"
	"github.com/fhsnode/fhsnode/gateway/internal/catalog"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// maxDocuments is Cohere's own limit.
const maxDocuments = 10_000

type rankedDocument struct {
	Index    int           `json:"index"`
	Score    float64       `json:"relevance_score"`
	Document *documentText `json:"document,omitempty"`
}

type documentText struct {
	Text string `json:"text"`
}

// ranking is the reply of Cohere, Jina, vLLM and llama.cpp. Cohere's clients read the count of tokens in Meta.
type ranking struct {
	ID      string           `json:"id"`
	Object  string           `json:"object"`
	Model   string           `json:"model"`
	Results []rankedDocument `json:"results"`
	Usage   usage            `json:"usage"`
	Meta    struct {
		Tokens struct {
			Input int `json:"input_tokens"`
		} `json:"tokens"`
	} `json:"meta"`
}

// readDocuments takes strings, and objects with a text.
func readDocuments(list body.Value) (documents []string) {
	if !list.Given() {
		list.Invalid("must be a list of texts")
	}
	for item := range list.Items(maxDocuments) {
		text := gjson.ParseBytes(item.JSON())
		if text.IsObject() {
			text = text.Get("text")
		}
		if text.Type != gjson.String || len(text.Str) > wire.MaxTextBytes {
			item.Invalid("must be a string of at most %d bytes, or an object with such a text", wire.MaxTextBytes)
		}
		documents = append(documents, text.Str)
	}
	return documents
}

// rerankerFor returns the swarm's name for a model. A request that names none gets the swarm's only reranker.
func (s *Service) rerankerFor(name string) (string, error) {
	name, known := s.catalog.Resolve(name), s.catalog.Names(wire.RerankTool)
	if name != "" && name != catalog.Auto {
		return name, nil
	} else if len(known) != 1 {
		return "", reply.NoSuchModel(name, "reranking", known)
	}
	return known[0], nil
}

func (s *Service) serveRerank(w http.ResponseWriter, r *http.Request) error {
	var request wire.RerankRequest
	var top int
	var withDocuments bool
	err := body.Read(w, r, func(fields *body.Object) {
		request.Model, request.Query = fields.Get("model").Text(), fields.Get("query").Required()
		request.Documents = readDocuments(fields.Get("documents"))
		top, withDocuments = int(fields.Get("top_n").Int32()), fields.Get("return_documents").Bool()
		if top < 0 {
			fields.Get("top_n").Invalid("must not be negative")
		}
	})
	if err != nil {
		return err
	}
	record := reply.RecordOf(w)
	record.Model = request.Model
	request.Model, err = s.rerankerFor(request.Model)
	if err != nil {
		return err
	}
	scored, satellite, err := s.pool.Rerank(r.Context(), request)
	if errors.Is(err, mission.ErrNoProvider) || proto.CodeOf(err) == proto.UnsupportedCapability {
		return reply.NoSuchModel(request.Model, "reranking", s.catalog.Names(wire.RerankTool))
	} else if err != nil {
		return err
	}
	ranked := ranking{ID: "rerank-" + rand.Text(), Object: "list", Model: request.Model, Results: make([]rankedDocument, len(scored.Scores))}
	for i, logit := range scored.Scores {
		ranked.Results[i] = rankedDocument{Index: i, Score: 1 / (1 + math.Exp(-logit))}
		if withDocuments {
			ranked.Results[i].Document = &documentText{request.Documents[i]}
		}
	}
	slices.SortStableFunc(ranked.Results, func(a, b rankedDocument) int { return cmp.Compare(scored.Scores[b.Index], scored.Scores[a.Index]) })
	ranked.Results = ranked.Results[:min(len(ranked.Results), cmp.Or(top, maxDocuments))]
	ranked.Usage, ranked.Meta.Tokens.Input = usage{scored.Tokens, scored.Tokens}, scored.Tokens
	record.CreditSatellites(scored.Tokens, satellite)
	reply.JSON(w, http.StatusOK, ranked)
	return nil
}
