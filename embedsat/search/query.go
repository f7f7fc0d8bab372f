package search

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// ErrNoKnowledgeBase means that no Satellite in the swarm serves a folder.
var ErrNoKnowledgeBase = errors.New("the swarm has no knowledge base")

// Found is a passage, and the Satellite that holds it.
type Found struct {
	Passage
	Provider proto.DID `json:"provider"`
}

// Query asks every knowledge base that the caller trusts, and returns the best count passages of them all.
// count is from 1 to [MaxPassages]. If only some answer, it returns their passages together with the others' errors.
func Query(ctx context.Context, caller *mission.Caller, roster *beacon.Roster, question string, count int) ([]Found, error) {
	var wants []mission.Want
	for _, peer := range roster.Peers() {
		if peer.Beacon.Offers(KnowledgeBaseTool) && caller.Trusts(peer.DID) {
			wants = append(wants, mission.Want{Providers: []proto.DID{peer.DID}})
		}
	}
	if wants == nil {
		wants = []mission.Want{{}} // The call's error says whether there is none, or only a stranger's.
	}
	arguments := proto.Object(proto.NewField("query", proto.String(question)), proto.NewField("top_k", proto.Int(int64(count))))
	results, failures := make([][]Found, len(wants)), make([]error, len(wants))
	var calls sync.WaitGroup
	for i, want := range wants {
		calls.Go(func() { results[i], failures[i] = queryOne(ctx, caller, want, arguments) })
	}
	calls.Wait()
	found, failure := slices.Concat(results...), errors.Join(failures...)
	switch {
	case len(found) == 0 && errors.Is(failure, mission.ErrNoProvider):
		return nil, ErrNoKnowledgeBase
	case len(found) == 0:
		return nil, cmp.Or(failure, errors.New("the knowledge base is empty: its Satellite's log names each file that it skipped"))
	}
	slices.SortStableFunc(found, func(a, b Found) int { return cmp.Compare(b.Score, a.Score) })
	return found[:min(len(found), count)], failure
}

func queryOne(ctx context.Context, caller *mission.Caller, want mission.Want, arguments *proto.DynamicValue) (found []Found, err error) {
	reply, err := caller.CallTool(ctx, want, KnowledgeBaseTool, arguments)
	if err != nil {
		return nil, err
	}
	var result Result
	if err := json.Unmarshal(reply.Value.JSON(), &result); err != nil {
		return nil, fmt.Errorf("the reply of %s is not a list of passages", reply.Provider.Short())
	}
	for _, passage := range result.Chunks {
		found = append(found, Found{passage, reply.Provider})
	}
	return found, nil
}
