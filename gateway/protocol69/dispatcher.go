package protocol69

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fhsnode/fhsnode/embedsat/space"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/fleet"
	"github.com/fhsnode/fhsnode/fleet/job"
	"github.com/fhsnode/fhsnode/fleet/ledger"
	"github.com/fhsnode/fhsnode/internal/backoff"
)

const (
	// gatewayAuthor is the author of every vector that a Dispatcher stores.
	gatewayAuthor = "gateway"
	offerItems    = 2048
	offerBytes    = 1 << 20

	minPoll, maxPoll = 20 * time.Millisecond, time.Second
)

var errLeftOut = errors.New("the gateway has finished the batch without this key: it has failed there, or is held under another batch")

// Dispatcher does a job by offering its keys to a gateway and polling the results.
type Dispatcher struct {
	Client *Client
	Model  Model
	// Name must be the same each time that this job runs, and differ from that of other jobs.
	Name string
}

type dispatch struct {
	Dispatcher
	job.Task
	encode     func(string) []int32
	dim        int
	label      *space.Label
	giveUpTime time.Time
}

// Fill is a job.Source.
func (d Dispatcher) Fill(ctx context.Context, task job.Task) error {
	defer d.Client.http.CloseIdleConnections()
	run := &dispatch{Dispatcher: d, Task: task}
	var err error
	run.encode, run.dim, err = d.Model.Load(ctx)
	if err != nil {
		return err
	}
	run.giveUpTime = time.Now().Add(task.Patience.AtStart)
	if err := run.pinSpace(ctx); err != nil {
		return err
	}
	// Nothing here can check what an earlier run over the swarm left unchecked.
	for _, work := range task.Ledger.Works() {
		task.Ledger.Drop(work.Author, work.Checked)
	}
	batchID, due := "fhsnode-"+digest(d.Name, d.Model.ID), task.Ledger.TakeDue()
	if err := run.offerKeys(ctx, batchID, due); err != nil {
		return err
	}
	err = run.collect(ctx, batchID, run.store, func() bool { return task.Ledger.Pending() == 0 })
	if err == nil {
		for _, id := range due {
			task.Ledger.Fail(id, errLeftOut)
		}
	}
	return err
}

// pinSpace has the gateway embed the probes, under keys of their own, and judges it like any other source.
func (d *dispatch) pinSpace(ctx context.Context) error {
	// Whoever names a gateway has chosen its one space, so the defaults do not apply.
	d.Choice.SpaceOf = gatewayAuthor
	var items []offerItem
	for _, item := range d.Choice.Items() {
		tokens := tokensOf(item, d.encode)
		items = append(items, offerItem{fleet.ProbePrefix + digest(d.Model.ID, fmt.Sprint(tokens)), tokens})
	}
	reply := wire.Reply{Results: slices.Repeat([]wire.Result{{Err: errLeftOut}}, len(items))}
	take := func(key string, result wire.Result) {
		for i, item := range items {
			if item.Key == key {
				reply.Results[i] = result
			}
		}
	}
	batchID := "fhsnode-probes-" + digest(d.Model.ID)
	if err := d.offer(ctx, batchID, items, take); err != nil {
		return err
	}
	err := d.collect(ctx, batchID, take, func() bool {
		return !slices.ContainsFunc(reply.Results, func(r wire.Result) bool { return errors.Is(r.Err, errLeftOut) })
	})
	if err != nil {
		return err
	}
	reply.Space = *cmp.Or(d.label, unknownLabel(d.Model.ID, d.dim))
	found, err := d.Choice.Judge(d.Ledger.Space(), reply)
	if err != nil {
		return fmt.Errorf("the gateway's space does not fit: %s", fleet.Printable(err.Error()))
	}
	if d.Ledger.Space() != nil {
		return nil
	}
	d.Log.Info("pinned the gateway's space", "space", found.String())
	return d.Ledger.Pin(found)
}

func (d *dispatch) offerKeys(ctx context.Context, batchID string, ids []ledger.ID) error {
	for len(ids) > 0 {
		var items []offerItem
		for size := 0; len(ids) > 0 && len(items) < offerItems && size < offerBytes; ids = ids[1:] {
			item := d.Ledger.Item(ids[0])
			if tokens := tokensOf(item, d.encode); len(tokens) > 0 {
				items, size = append(items, offerItem{item.Key, tokens}), size+item.Size()
			} else {
				d.Ledger.Fail(ids[0], errors.New("the text has no tokens"))
			}
		}
		if err := d.offer(ctx, batchID, items, d.store); err != nil {
			return err
		}
	}
	return nil
}

// taker is told what became of a key.
type taker func(key string, result wire.Result)

func (d *dispatch) offer(ctx context.Context, batchID string, items []offerItem, take taker) error {
	if len(items) == 0 {
		return nil
	}
	reply, err := retrying(ctx, d, func() (offerReply, bool, error) {
		return send[offerReply](ctx, d.Client, offerPath, offer[offerItem]{batchID, items, d.Model.ID, d.dim})
	})
	if err == nil && !reply.OK {
		err = errors.New("the gateway did not accept the offer")
	}
	takeErrors(reply.Errors, take)
	return err
}

func takeErrors(failures []keyError, take taker) {
	for _, failure := range failures {
		take(failure.Key, wire.Result{Err: errors.New(cmp.Or(failure.Error, "the gateway gave no reason"))})
	}
}

// collect reads a batch's results until the gateway has finished it. Another gateway's counts are
// trusted less: there it ends as soon as complete reports that every key has come.
func (d *dispatch) collect(ctx context.Context, batchID string, take taker, complete func() bool) error {
	for since, lastResult := 0, time.Now(); ; {
		page, err := retrying(ctx, d, func() (resultPage, bool, error) { return d.Client.page(ctx, batchID, since) })
		if err != nil {
			return err
		}
		if d.label != nil && (page.Space == nil || *page.Space != *d.label) {
			return errors.New("the gateway has started a new queue: run the same command again")
		}
		d.label = page.Space
		for _, p := range page.Results {
			take(p.Key, p.result(d.dim))
		}
		takeErrors(page.Errors, take)
		if err := d.Ledger.Flush(); err != nil {
			return err
		}
		since = *cmp.Or(page.Next, new(since+len(page.Results)))
		switch {
		case page.Next == nil && complete(), len(page.Results) == 0 && page.Done+page.Failed >= page.Total:
			return nil
		case page.Next == nil && since > 2*page.Total+pageRows:
			return errors.New("the gateway repeats its results: it does not take since as the number already read")
		case len(page.Results) > 0:
			lastResult, d.giveUpTime = time.Now(), time.Now().Add(d.Patience.Midway)
		case time.Now().After(d.giveUpTime):
			return fmt.Errorf("the gateway has done %d of %d keys and gives no more: %s", page.Done, page.Total,
				fleet.Printable(cmp.Or(page.Problem, "does it have a Satellite or an agent of its space?")))
		case !backoff.Sleep(ctx, min(minPoll+time.Since(lastResult)/4, maxPoll)):
			return ctx.Err()
		}
	}
}

// retrying repeats a request while the gateway is down or busy, for as long as the job's patience lasts.
func retrying[Reply any](ctx context.Context, d *dispatch, request func() (Reply, bool, error)) (Reply, error) {
	for warned := false; ; warned = true {
		reply, _, err := request()
		if err == nil || ctx.Err() != nil || isPermanent(err) || time.Now().After(d.giveUpTime) {
			return reply, err
		}
		if !warned {
			d.Log.Warn("waiting for the gateway", "cause", err)
		}
		backoff.Sleep(ctx, maxPoll)
	}
}

// store takes a result. A later one for a key replaces the earlier: the gateway has dropped its author.
func (d *dispatch) store(key string, result wire.Result) {
	id, known := d.Ledger.Find(key)
	if !known || d.Ledger.Failure(id) != "" {
		return
	}
	if held := d.Ledger.Vector(id); held != nil && slices.Equal(held, result.Vector) {
		return
	}
	d.Ledger.Redo(id)
	if err := cmp.Or(result.Err, fleet.CheckVector(d.Ledger.Space(), result.Vector)); err != nil {
		d.Ledger.Fail(id, errors.New(fleet.Printable(err.Error())))
	} else if d.Ledger.Put(gatewayAuthor, id, result) {
		d.Ledger.Confirm(gatewayAuthor, d.Ledger.Work(gatewayAuthor).Made)
	}
}
