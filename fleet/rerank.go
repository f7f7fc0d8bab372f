package fleet

import (
	"context"
	"slices"

	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// maxRerankBytes of documents leave room in a frame for the longest query.
const maxRerankBytes = 2 << 20

// Rerank scores any number of documents against a query, and names the Satellite that did it.
// One Satellite scores them all, since a model's name does not prove that two give the same scores.
func (s *Models) Rerank(ctx context.Context, request wire.RerankRequest) (whole wire.RerankReply, satellite proto.DID, err error) {
	size := len(request.Query)
	for _, document := range request.Documents {
		size += len(document) + itemOverhead
	}
	release, err := s.takeRoom(size)
	if err != nil {
		return whole, "", err
	}
	defer release()
	want, swarm, rest := mission.Want{Model: request.Model}, s.config.Swarm, request.Documents
	for len(rest) > 0 {
		count := fittingDocuments(rest)
		request.Documents, rest = rest[:count], rest[count:]
		result, err := swarm.Caller.CallTool(ctx, want, wire.RerankTool, request.Value())
		if err != nil {
			return whole, "", err
		}
		part, err := wire.ParseRerankReply(result.Value, request)
		if err != nil {
			return whole, "", proto.Errorf(proto.InternalError, "Satellite %s sent a bad reply: %v", result.Provider.Short(), err)
		}
		whole = wire.RerankReply{Model: part.Model, Scores: slices.Concat(whole.Scores, part.Scores), Tokens: whole.Tokens + part.Tokens}
		satellite, want.Providers = result.Provider, []proto.DID{result.Provider}
	}
	return whole, satellite, nil
}

// fittingDocuments counts the first documents that one call can hold, and is at least one.
func fittingDocuments(documents []string) int {
	size := 0
	for i, document := range documents {
		size += len(document)
		if i == wire.MaxItems || i > 0 && size > maxRerankBytes {
			return i
		}
	}
	return len(documents)
}
