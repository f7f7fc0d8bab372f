package embedsat

import (
	"context"
	"math"
	"slices"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/internal/embedder"
	"github.com/fhsnode/fhsnode/internal/model/tokenizer"
	"github.com/fhsnode/fhsnode/proto"
)

// reranker is a cross-encoder on the built-in engine.
type reranker struct {
	model     string
	window    int
	tokenizer *tokenizer.Tokenizer
	embedder  *embedder.Embedder
}

// rerank gives a document that is too long to read with the query the score of its best window.
func (r *reranker) rerank(ctx context.Context, request wire.RerankRequest) (wire.RerankReply, error) {
	query := r.tokenizer.Encode(request.Query)
	room := r.window - len(r.tokenizer.Pair(query, nil, r.window).Tokens)
	if room < r.window/8 {
		return wire.RerankReply{}, proto.Errorf(proto.InvalidArguments,
			"the query has %d tokens, which leaves no room for a document in the model's %d: shorten it", len(query), r.window)
	}
	reply := wire.RerankReply{Model: r.model, Scores: slices.Repeat([]float64{math.Inf(-1)}, len(request.Documents))}
	var pairs []tokenizer.Pair
	var documentOf []int
	for i, document := range request.Documents {
		for _, window := range equalWindows(r.tokenizer.Encode(document), room) {
			pair := r.tokenizer.Pair(query, window, r.window)
			pairs, documentOf = append(pairs, pair), append(documentOf, i)
			reply.Tokens += len(pair.Tokens)
		}
	}
	scores, err := r.embedder.Score(ctx, pairs)
	if err != nil {
		return wire.RerankReply{}, err
	}
	for i, score := range scores {
		reply.Scores[documentOf[i]] = max(reply.Scores[documentOf[i]], float64(score))
	}
	return reply, nil
}
