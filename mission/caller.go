package mission

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/proto"
)

const rememberedProviders = 4096

// CallerConfig sets up a Caller.
type CallerConfig struct {
	Identity *proto.Identity
	Swarm    Swarm
	Roster   *beacon.Roster
	// Providers, if set, are the only ones that any mission goes to.
	Providers []proto.DID
	// Trusts, if set, says which providers may be sent a mission. It is asked anew before each one is
	// sent, so its answers may change. It must not block or call the Caller.
	Trusts func(proto.DID) bool
}

// Caller offers missions to a swarm and collects their results. It is safe for concurrent use.
// Its errors are *proto.Error, or the cause of a context that has ended.
type Caller struct {
	config CallerConfig
	// offers stays below what the swarm takes from one caller.
	offers *rate.Limiter

	mu        sync.Mutex
	auctions  map[string]*auction
	standings *simplelru.LRU[proto.DID, *standing]
	// silent holds providers in the roster that let an auction pass: the next does not wait for them.
	// Adverts of made-up providers can fill it, so it is apart from standings.
	silent *simplelru.LRU[proto.DID, struct{}]
	ledger ledger
}

// NewCaller returns a Caller.
func NewCaller(config CallerConfig) *Caller {
	standings, _ := simplelru.NewLRU[proto.DID, *standing](rememberedProviders, nil) // It fails only for a size below one.
	silent, _ := simplelru.NewLRU[proto.DID, struct{}](rememberedProviders, nil)
	return &Caller{
		config: config, offers: rate.NewLimiter(OffersPerSecond*0.9, OfferBurst/8),
		auctions: make(map[string]*auction), standings: standings, silent: silent, ledger: newLedger(),
	}
}

// Trusts reports whether the caller may send a mission to the provider.
func (c *Caller) Trusts(provider proto.DID) bool {
	named := len(c.config.Providers) == 0 || slices.Contains(c.config.Providers, provider)
	return named && (c.config.Trusts == nil || c.config.Trusts(provider))
}

// Activity returns what the caller is doing and has done. Each provider that a mission was tried on counts once.
func (c *Caller) Activity() Activity {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ledger.activity()
}

// Offered reports whether the caller is taking bids for that mission.
func (c *Caller) Offered(missionID string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.auctions[missionID] != nil
}

// OnBid takes a bid, which must be known to come from its signer.
func (c *Caller) OnBid(bid *proto.MissionBidMessage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.silent.Remove(bid.Signer())
	if a := c.auctions[bid.MissionId]; a != nil && a.terms.metBy(bid) {
		select {
		case a.inbox <- bid:
		default:
		}
	}
}

// OnReputation takes another caller's report, which must be known to come from its signer.
func (c *Caller) OnReputation(update *proto.ReputationUpdateMessage) {
	provider := proto.DID(update.ProviderDid)
	if reporter := update.Signer(); reporter == provider || reporter == c.config.Identity.DID() {
		return
	}
	if _, listed := c.config.Roster.Peer(provider); !listed {
		return // Or reports of made-up providers would push out what is known of real ones.
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if update.Success {
		c.standing(provider).reportedGood++
	} else if isProvidersFault(proto.ParseError(update.ErrorCode)) {
		c.standing(provider).reportedBad++
	}
}

// standing needs the lock.
func (c *Caller) standing(provider proto.DID) *standing {
	known, ok := c.standings.Get(provider)
	if !ok {
		known = &standing{}
		c.standings.Add(provider, known)
	}
	return known
}

func (c *Caller) suspects(provider proto.DID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	known, ok := c.standings.Peek(provider)
	return ok && known.suspect(time.Now())
}

func (c *Caller) markSilent(providers []proto.DID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, provider := range providers {
		c.silent.Add(provider, struct{}{})
	}
}

// choose ranks the bids and counts the mission against the winner in one step, so that missions
// that start together spread out.
func (c *Caller) choose(t terms, bids []*proto.MissionBidMessage) *proto.MissionBidMessage {
	c.mu.Lock()
	defer c.mu.Unlock()
	candidates := make([]candidate, len(bids))
	for i, bid := range bids {
		peer, _ := c.config.Roster.Peer(bid.Signer())
		candidates[i] = candidate{
			bid: bid, standing: *c.standing(bid.Signer()), preferred: bid.Signer() == t.Prefer,
			suited: !t.withTools || peer.Beacon.Offers(proto.CapabilityChatTools),
		}
	}
	now := time.Now()
	best := slices.MinFunc(candidates, func(a, b candidate) int { return compareCandidates(a, b, now) }).bid
	c.standing(best.Signer()).inFlight++
	return best
}

// attempt is a mission on one provider.
type attempt struct {
	bid *proto.MissionBidMessage
	// firstOutput is when the provider first gave part of its result.
	firstOutput time.Time
	// committed is set once the user has seen output, after which no other provider may take over.
	committed bool
}

// dispatch auctions a mission and runs it on the best bidder, and on the next if that one fails
// before any output.
func (c *Caller) dispatch(ctx context.Context, t terms, run func(*attempt) error) error {
	t.trusts = c.Trusts
	a := c.newAuction(t)
	defer a.close()
	deadline := time.Now().Add(bidDeadline)
	var failure error
	for {
		bid, err := a.next(ctx, deadline)
		if err != nil {
			return err
		}
		if bid != nil && !c.Trusts(bid.Signer()) {
			continue // The trust was withdrawn after the bid came.
		}
		if bid == nil {
			if failure != nil {
				return failure
			}
			return t.unmet(c.config.Roster.Peers())
		}
		if t.Waiting != nil && failure == nil {
			t.Waiting()
		}
		try := &attempt{bid: bid}
		failure = c.try(ctx, a, try, run)
		if failure == nil || ctx.Err() != nil || try.committed {
			return failure
		}
		if proto.CodeOf(failure) == proto.InvalidArguments && !a.keepRoomierThan(bid.Signer()) {
			return failure
		}
		if proto.CodeOf(failure) == proto.Overloaded && time.Now().Before(deadline) {
			continue // It bids again as soon as it has room.
		}
		a.excluded[bid.Signer()] = true
		deadline = time.Now().Add(bidGrace)
		if len(a.expected(c.config.Roster.Peers())) > 0 {
			deadline = time.Now().Add(bidDeadline)
		}
	}
}

func (c *Caller) try(ctx context.Context, a *auction, try *attempt, run func(*attempt) error) error {
	provider := try.bid.Signer()
	c.mu.Lock()
	info := c.ledger.begin(try.bid.MissionId, a.terms.missionType, provider)
	c.mu.Unlock()

	failure := a.assign(try.bid)
	if failure == nil {
		failure = run(try)
	}
	verdict := failure
	if failure != nil && ctx.Err() != nil {
		failure, verdict = context.Cause(ctx), context.Canceled
	}

	now := time.Now()
	c.mu.Lock()
	c.ledger.end(info, verdict)
	known := c.standing(provider)
	known.inFlight = max(0, known.inFlight-1)
	known.observe(cmp.Or(try.firstOutput, now).Sub(info.Started), verdict, now)
	c.mu.Unlock()
	report(c.config.Swarm, try.bid.MissionId, provider, c.config.Identity.DID(), info.Started, verdict)
	return failure
}
