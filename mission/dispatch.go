package mission

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/internal/wake"
	"github.com/fhsnode/fhsnode/mission/internal/planner"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// A mission waits this long for a provider that is loading, is down or has just left.
	returnWait = 30 * time.Second
	// The advert that says that an engine is down may come this long after the failure of its missions.
	advertLag = 500 * time.Millisecond
	// A provider whose connection is lost is dialled this often while a mission waits for it.
	redialPause = 2 * time.Second
	// A mission goes back to providers that failed it only this many times, since it may be what breaks them.
	maxReturns = 3
	// A provider answers a handshake at once. If it takes this long and there is another, the mission moves.
	handshakePatience = 2 * time.Second
	recheckInterval   = time.Second
)

// dispatch takes one mission from provider to provider until one has served it.
type dispatch struct {
	caller  *Caller
	terms   terms
	request planner.Request
	// submitted are the options with which the planner holds the request, and nil if it does not.
	submitted []planner.Option
	// wake is signalled when the planner binds the request or recalls it.
	wake    chan struct{}
	auction *auction

	failed  map[proto.DID]setback
	failure error
	returns int
	// minContext is more than the context of every model that has refused the prompt.
	minContext int32
	// Open auctions go on until offerUntil. It is zero before the first.
	offerUntil time.Time
	// awaySince is when the mission was left with only absent providers, and settleUntil is how long
	// one that has just failed it may take to show that it is absent.
	awaySince, settleUntil time.Time
	askedCache             bool
}

// setback is a provider's failure of the mission.
type setback struct {
	at time.Time
	// passing is true if the provider may have the mission again once it is back. servingSince tells when it is.
	passing      bool
	servingSince time.Time
}

// dispatch runs a mission on the best provider, and on the next if that one fails before any output.
func (c *Caller) dispatch(ctx context.Context, t terms, run func(*attempt) error) error {
	t.trusts = c.Trusts
	d := &dispatch{caller: c, terms: t, wake: make(chan struct{}, 1)}
	d.request = planner.Request{Line: t.line(), Bytes: t.textBytes, MaxOutputBytes: t.maxOutputBytes, Writes: t.missionType == TypeChat, Notify: d.notify}
	if err := c.enter(t.bytes); err != nil {
		return err
	}
	defer d.close()
	for {
		try, err := d.next(ctx)
		if err != nil {
			return err
		}
		failure := d.attempt(ctx, try, run)
		d.submitted = nil // The end of an attempt takes the request out of the planner.
		if failure == nil || ctx.Err() != nil || try.committed || !d.mayMove(try, failure) {
			return failure
		}
	}
}

func (d *dispatch) notify() { wake.Signal(d.wake) }

func (d *dispatch) close() {
	if d.auction != nil {
		d.auction.close()
	}
	d.leavePlanner()
	d.caller.leave(d.terms.bytes)
}

func (d *dispatch) leavePlanner() {
	if d.submitted != nil {
		d.submitted = nil
		d.caller.plan(func(p *planner.Planner, _ time.Time) { p.Remove(&d.request) })
	}
}

// next waits until the mission can be sent to a provider.
func (d *dispatch) next(ctx context.Context) (try *attempt, err error) {
	for try == nil && err == nil {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		s := d.caller.survey(d.terms, d.request.Line)
		best := d.best(s.serving)
		absent := slices.IndexFunc(s.away, d.awaits)
		if len(best) > 0 && !best[0].peer.Lost {
			d.awaySince = time.Time{}
			d.tellWaiting()
		} else if absent >= 0 {
			d.awaySince = cmp.Or(d.awaySince, time.Now())
			if time.Since(d.awaySince) >= returnWait || (d.terms.FailFast && len(best) == 0) {
				return nil, d.terms.unavailable(s.away[absent], d.failure)
			}
		}
		if len(best) > 0 && d.terms.Watch == nil {
			try, err = d.awaitSlot(ctx, s, best)
			continue
		}
		d.leavePlanner()
		switch {
		case len(best) == 0 && absent >= 0:
			d.pause(ctx, s, min(recheckInterval, returnWait-time.Since(d.awaySince)))
		case d.offerUntil.IsZero() || time.Now().Before(d.offerUntil):
			try, err = d.offerToAll(ctx)
		case time.Now().Before(d.settleUntil):
			d.pause(ctx, s, time.Until(d.settleUntil))
		case d.failure != nil:
			return nil, d.failure
		default:
			return nil, d.terms.unmet(d.caller.config.Roster.Peers(), d.auction.untrustedBidders())
		}
	}
	return try, err
}

func (d *dispatch) tellWaiting() {
	if waiting := d.terms.Waiting; waiting != nil {
		d.terms.Waiting = nil
		waiting()
	}
}

func (d *dispatch) pause(ctx context.Context, s *survey, limit time.Duration) {
	select {
	case <-s.changed:
	case <-time.After(limit):
	case <-ctx.Done():
	}
}

// best returns the candidates among which only time decides.
func (d *dispatch) best(serving []candidate) []ranked {
	best, now := make([]ranked, 0, len(serving)), time.Now()
	d.caller.mu.Lock()
	for _, c := range serving {
		if d.mayTry(c.peer) && c.model.GetContextWindow() >= d.minContext {
			known, ok := d.caller.standings.Peek(c.peer.DID)
			best = append(best, ranked{c, ok && known.suspect(now) && known.failedAt.After(c.peer.ServingSince)})
		}
	}
	d.caller.mu.Unlock()
	if len(best) < 2 {
		return best
	}
	top := slices.MinFunc(best, d.terms.compare)
	return slices.DeleteFunc(best, func(c ranked) bool { return d.terms.compare(c, top) > 0 })
}

// mayTry is false of a provider that has failed the mission, until it is back from being away.
func (d *dispatch) mayTry(peer *beacon.Peer) bool {
	last, failed := d.failed[peer.DID]
	return !failed || (last.passing && (!peer.ServingSince.Equal(last.servingSince) || (peer.Lost && time.Since(last.at) >= redialPause)))
}

// awaits reports whether the mission would go to an absent provider if it came back.
func (d *dispatch) awaits(peer beacon.Peer) bool {
	last, failed := d.failed[peer.DID]
	return (!failed || last.passing) && d.terms.contextOf(peer) >= d.minContext
}

// awaitSlot waits in the caller's queue. It returns no attempt if the candidates must be looked at again.
func (d *dispatch) awaitSlot(ctx context.Context, s *survey, best []ranked) (*attempt, error) {
	options := make([]planner.Option, len(best))
	for i, c := range best {
		options[i] = d.terms.option(c.candidate)
	}
	if !slices.Equal(options, d.submitted) {
		d.submitted = options
		d.caller.plan(func(p *planner.Planner, _ time.Time) {
			if d.request.State() > planner.Waiting && !slices.Contains(options, d.request.Bound()) {
				p.Remove(&d.request) // The roster has changed since the request was bound.
			}
			p.Submit(&d.request, options)
		})
	}
	bound, state := d.binding()
	if state == planner.Waiting {
		return d.awaitBinding(ctx, s, best), nil
	}
	chosen := best[slices.Index(options, bound)].candidate
	hasRival := slices.ContainsFunc(s.serving, func(c candidate) bool { return c.peer != chosen.peer && !c.peer.Lost && d.mayTry(c.peer) })
	if !chosen.peer.Direct {
		return d.offerTo(ctx, chosen.peer, hasRival)
	}
	try := d.direct(chosen, &proto.SlotNote{Queued: state != planner.Running})
	if try != nil && hasRival {
		try.patience = handshakePatience
	}
	return try, nil
}

// binding returns where the planner has put the request. After it, wake is signalled only for what is new.
func (d *dispatch) binding() (planner.Option, planner.State) {
	d.caller.mu.Lock()
	defer d.caller.mu.Unlock()
	select {
	case <-d.wake:
	default:
	}
	if d.request.State() == planner.Recalled {
		d.notify()
	}
	return d.request.Bound(), d.request.State()
}

// awaitBinding returns when something has changed. A cached answer and a count of tokens need no slot,
// so while it waits it may return an attempt that the Star refuses if it does need one.
func (d *dispatch) awaitBinding(ctx context.Context, s *survey, best []ranked) *attempt {
	var probes chan struct{}
	caching := slices.IndexFunc(best, func(c ranked) bool { return c.peer.Direct && (d.terms.slotless || (d.terms.cacheable && c.hasCache())) })
	if caching >= 0 && !d.askedCache {
		probes = d.caller.cacheProbes
	}
	select {
	case probes <- struct{}{}:
		d.askedCache = true
		d.leavePlanner()
		d.binding()
		try := d.direct(best[caching].candidate, &proto.SlotNote{Withdraw: true})
		if try == nil {
			<-probes
			return nil
		}
		try.probe, try.patience = true, handshakePatience
		return try
	case <-d.wake:
	case <-s.changed:
	case <-time.After(recheckInterval):
	case <-ctx.Done():
	}
	return nil
}

// direct returns an attempt that needs no auction, or nil if the provider has just lost the caller's trust.
func (d *dispatch) direct(to candidate, note *proto.SlotNote) *attempt {
	if !d.caller.Trusts(to.peer.DID) {
		d.caller.surveys.Purge()
		return nil
	}
	try := &attempt{id: uuid.NewString(), peer: *to.peer, model: to.model, asked: to.model.GetId(), note: note, scope: d.terms.Scope, recall: d.wake}
	t := d.terms // The invitation may outlast the attempt.
	try.invite = func(ctx context.Context) bool { return d.caller.invite(ctx, t, *to.peer) }
	if anyModel(d.terms.Model) && to.first {
		try.asked = autoModel // The Star may then answer from its cache with a larger model's text.
	}
	return try
}

// offerTo auctions the mission for a provider that takes no direct missions, and takes only its bid.
func (d *dispatch) offerTo(ctx context.Context, chosen *beacon.Peer, hasRival bool) (*attempt, error) {
	patience := bidDeadline
	if hasRival {
		patience = reofferAfter
	}
	try, err := d.offer(ctx, chosen.DID, time.Now().Add(patience))
	if try == nil && err == nil {
		d.leavePlanner()
		d.caller.observe(chosen.DID, ErrNoProvider)
		d.offerUntil = time.Now()
		d.noteSetback(*chosen, true)
	}
	return try, err
}

// offerToAll is for providers that the roster does not show, as just after joining, and for a mission
// that is watched. It makes one offer, so that the roster is read again before the next.
func (d *dispatch) offerToAll(ctx context.Context) (*attempt, error) {
	if d.offerUntil.IsZero() {
		d.offerUntil = time.Now().Add(bidDeadline)
		if d.terms.lacking(d.caller.config.Roster.Peers()) != nil {
			d.offerUntil = time.Now().Add(reofferAfter) // The roster says that no one can. One offer allows for its being behind.
		}
	}
	try, err := d.offer(ctx, "", time.Now().Add(min(reofferAfter, time.Until(d.offerUntil))))
	if try != nil {
		try.open = true
		d.tellWaiting()
	}
	return try, err
}

// offer returns an attempt for the best bid. If only is set, no other provider's bid counts.
func (d *dispatch) offer(ctx context.Context, only proto.DID, deadline time.Time) (*attempt, error) {
	if d.auction == nil {
		d.auction = d.caller.newAuction(d.terms)
	}
	d.caller.mu.Lock() // A late bid for an earlier offer may be reading the terms.
	d.auction.terms.Prefer = cmp.Or(only, d.terms.Prefer)
	d.caller.mu.Unlock()
	bid, err := d.auction.next(ctx, deadline, func(peer beacon.Peer) bool {
		return (only == "" || only == peer.DID) && d.mayTry(&peer) && d.terms.contextOf(peer) >= d.minContext && d.caller.Trusts(peer.DID)
	})
	if bid == nil {
		return nil, err
	}
	peer := d.caller.peer(bid.Signer())
	model := &proto.ModelDescriptor{Id: bid.OfferedModel, ContextWindow: d.terms.contextOf(peer)}
	asked := bid.OfferedModel // The provider may know the model by no other spelling.
	if anyModel(d.terms.Model) {
		asked = autoModel
	}
	return &attempt{id: bid.MissionId, peer: peer, model: beacon.Model{ModelDescriptor: model}, asked: asked, bid: bid}, nil
}

// mayMove takes note of a failure before any output, and reports whether to go on to another provider.
func (d *dispatch) mayMove(try *attempt, failure error) bool {
	code := proto.CodeOf(failure)
	switch {
	case try.probe:
		return true // The mission still has its place in the queue.
	case code == proto.Overloaded && (!try.open || time.Now().Before(d.offerUntil)):
		return true // The planner, or the provider's next bid, says when there is room.
	case try.bid == nil && errors.Is(failure, errLinkBroken) && d.returns < maxReturns:
		d.returns++
		return true // A provider that has too many streams resets some.
	}
	d.failure, d.offerUntil = failure, time.Now()
	if try.open {
		d.offerUntil = time.Now().Add(bidGrace)
	}
	if code == proto.InvalidArguments {
		// A prompt that does not fit has no error code of its own, so a larger context gets a try.
		d.minContext = try.model.GetContextWindow() + 1
		roomier := func(c candidate) bool { return c.model.GetContextWindow() >= d.minContext }
		return d.minContext > 1 && slices.ContainsFunc(d.caller.survey(d.terms, d.request.Line).serving, roomier)
	}
	d.noteSetback(try.peer, code == proto.UpstreamUnavailable || code == proto.PeerUnreachable)
	return true
}

func (d *dispatch) noteSetback(peer beacon.Peer, passing bool) {
	if passing && !peer.Lost {
		d.returns++
	}
	passing = passing && d.returns <= maxReturns && !d.terms.FailFast
	if passing && peer.Beacon != nil {
		d.settleUntil = time.Now().Add(advertLag)
	}
	if d.failed == nil {
		d.failed = make(map[proto.DID]setback)
	}
	d.failed[peer.DID] = setback{time.Now(), passing, peer.ServingSince}
}
