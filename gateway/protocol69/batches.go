package protocol69

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
)

const (
	maxOfferItems = 100_000
	maxNameBytes  = 128
	pageRows      = 512
)

func (q *queue) offer(ctx context.Context, o offer[json.RawMessage]) (offerReply, error) {
	model := q.config.Model.ID
	switch {
	case o.BatchID == "" || len(o.BatchID) > maxNameBytes:
		return offerReply{}, refuse(http.StatusBadRequest, "batchId must have 1 to %d bytes", maxNameBytes)
	case o.Items == nil || len(o.Items) > maxOfferItems:
		return offerReply{}, refuse(http.StatusBadRequest, "items must be a list of at most %d {key, tokens}", maxOfferItems)
	case o.Model != "" && !strings.EqualFold(path.Base(o.Model), model):
		return offerReply{}, refuse(http.StatusBadRequest, "this gateway's model is %s, not %.80q: give both sides the same model", model, o.Model)
	}
	items := make([]wire.Item, len(o.Items))
	for i, raw := range o.Items {
		items[i] = parseOfferItem(raw)
	}
	// A full queue still takes an offer that adds nothing, so that a dispatcher can resume.
	if total, added := q.ledger.ListedWith(o.BatchID, items); total > q.config.MaxKeys && added > 0 {
		return offerReply{}, refuse(http.StatusInsufficientStorage,
			"the queue holds at most %d keys: collect its results, then stop the gateway and delete its queue", q.config.MaxKeys)
	}
	if dim := q.dim(ctx); o.Dim != 0 && dim != 0 && o.Dim != dim {
		return offerReply{}, refuse(http.StatusBadRequest, "this gateway's vectors have %d dimensions, not %d", dim, o.Dim)
	}
	reply := offerReply{OK: true, BatchID: o.BatchID}
	for _, item := range items {
		id, first, err := q.ledger.Add(item)
		if err != nil {
			reply.Errors = append(reply.Errors, keyError{item.Key, err.Error()})
			continue
		}
		q.ledger.Enlist(o.BatchID, id)
		if first {
			reply.Enqueued++
		}
	}
	q.pool.Wake()
	return reply, q.ledger.Sync()
}

func parseOfferItem(raw json.RawMessage) wire.Item {
	var fields struct {
		Key    string          `json:"key"`
		Tokens json.RawMessage `json:"tokens"`
	}
	err := json.Unmarshal(raw, &fields)
	item := wire.Item{Key: fields.Key}
	// A null in the list would be read as token 0.
	if err != nil || json.Unmarshal(fields.Tokens, &item.Tokens) != nil || len(item.Tokens) == 0 || bytes.Contains(fields.Tokens, []byte("null")) {
		item.Err = errors.New("an item needs key, a string, and tokens, a list of one or more token ids")
	}
	return item
}

// dim is zero if it cannot be known yet.
func (q *queue) dim(ctx context.Context) int {
	if pinned := q.ledger.Space(); pinned != nil {
		return pinned.Dim
	}
	if q.config.Model.ID == space.DefaultModel {
		return space.DefaultDim
	}
	_, dim, _ := q.leases.loadModel(ctx)
	return dim
}

func (q *queue) result(query url.Values) (resultPage, error) {
	since, err := strconv.Atoi(cmp.Or(query.Get("since"), "0"))
	if err != nil || since < 0 || query.Get("batchId") == "" {
		return resultPage{}, refuse(http.StatusBadRequest, "give batchId, and as since the number of results already read")
	}
	page, err := q.ledger.Page(query.Get("batchId"), since, pageRows)
	reply := resultPage{
		Results: make([]projection, len(page.Results)), Done: page.Done, Total: page.Total,
		Next: &page.Next, Failed: page.Failed, Problem: q.problem(),
	}
	for i, row := range page.Results {
		reply.Results[i] = project(row.Key, row.Vector)
	}
	for _, row := range page.Failures {
		reply.Errors = append(reply.Errors, keyError{row.Key, row.Failure})
	}
	if pinned := q.ledger.Space(); pinned != nil {
		reply.Space = new(pinned.Label())
	}
	return reply, err
}
