package mission

import (
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission/internal/planner"
	"github.com/fhsnode/fhsnode/proto"
)

// A Caller holds at most this many missions, waiting or running, and this many bytes of their requests.
// One more gets ErrQueueFull.
const (
	MaxMissions     = 4096
	MaxMissionBytes = 256 << 20
)

const (
	rememberedProviders = 4096
	replanInterval      = 50 * time.Millisecond
	// This many waiting missions at a time ask a Star whether it has their answer in its cache.
	maxCacheProbes = 8
)

// CallerConfig sets up a Caller.
type CallerConfig struct {
	Identity *proto.Identity
	Swarm    Swarm
	Roster   *beacon.Roster
	// Trusts, if set, says which providers may be sent a mission. It is asked anew before each one is
	// sent, so its answers may change. It must not block or call the Caller.
	Trusts func(proto.DID) bool
}

// Caller sends missions to a swarm and collects their results. A mission waits for a slot, first come
// first served, for as long as its context lasts. A Caller is safe for concurrent use.
// Its errors wrap a *proto.Error, or are the cause of a context that has ended.
type Caller struct {
	config CallerConfig
	// offers stays below what the swarm takes from one caller.
	offers      *rate.Limiter
	surveys     *lru.Cache[string, *survey]
	cacheProbes chan struct{}

	mu                     sync.Mutex
	auctions               map[string]*auction
	standings              *simplelru.LRU[proto.DID, *standing]
	planner                *planner.Planner
	replanDue              bool
	missions, missionBytes int
	ledger                 ledger
}

// NewCaller returns a Caller.
func NewCaller(config CallerConfig) *Caller {
	standings, _ := simplelru.NewLRU[proto.DID, *standing](rememberedProviders, nil) // It fails only for a size below one.
	surveys, _ := lru.New[string, *survey](maxSurveys)
	return &Caller{
		config: config, offers: rate.NewLimiter(OffersPerSecond*0.9, OfferBurst/8),
		auctions: make(map[string]*auction), standings: standings, ledger: newLedger(),
		surveys: surveys, cacheProbes: make(chan struct{}, maxCacheProbes), planner: planner.New(),
	}
}

// Trusts reports whether the caller may send a mission to the provider.
func (c *Caller) Trusts(provider proto.DID) bool {
	return c.config.Trusts == nil || c.config.Trusts(provider)
}

// Activity returns what the caller is doing and has done. Each provider that a mission was tried on counts once.
func (c *Caller) Activity() Activity {
	c.mu.Lock()
	defer c.mu.Unlock()
	activity := c.ledger.activity()
	activity.Waiting, activity.Measured = max(0, c.missions-len(activity.Missions)), make(map[proto.DID]Measurement)
	for _, did := range c.standings.Keys() {
		if known, _ := c.standings.Peek(did); known.firstOutput > 0 {
			activity.Measured[did] = Measurement{Speed: known.speed, Load: known.load}
		}
	}
	return activity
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
	if a := c.auctions[bid.MissionId]; a != nil && a.terms.metBy(bid) {
		select {
		case a.inbox <- bid:
		default:
		}
	} else if a != nil {
		a.noteIfUntrusted(bid)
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

// choose ranks the bids. It counts the mission against the winner in the same step, so that missions that
// start together spread out.
func (c *Caller) choose(t terms, bids []*proto.MissionBidMessage) *proto.MissionBidMessage {
	c.mu.Lock()
	defer c.mu.Unlock()
	bidders := make([]bidder, len(bids))
	for i, bid := range bids {
		peer, _ := c.config.Roster.Peer(bid.Signer())
		bidders[i] = bidder{
			bid: bid, standing: *c.standing(bid.Signer()), preferred: bid.Signer() == t.Prefer,
			suited: !t.withTools || peer.Beacon.Offers(proto.CapabilityChatTools),
		}
	}
	now := time.Now()
	best := slices.MinFunc(bidders, func(a, b bidder) int { return compareBidders(a, b, now) }).bid
	c.standing(best.Signer()).inFlight++
	return best
}

// observe notes a failure of the provider that no attempt shows.
func (c *Caller) observe(provider proto.DID, failure error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.standing(provider).observe(0, failure, time.Now())
}

// peer returns what the roster knows of a provider, which may be only its DID.
func (c *Caller) peer(did proto.DID) beacon.Peer {
	peer, _ := c.config.Roster.Peer(did)
	peer.DID = did
	return peer
}

// enter counts a mission of that size against the caller's bounds.
func (c *Caller) enter(size int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.missions >= MaxMissions || c.missionBytes+size > MaxMissionBytes {
		return ErrQueueFull
	}
	c.missions, c.missionBytes = c.missions+1, c.missionBytes+size
	return nil
}

func (c *Caller) leave(size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.missions, c.missionBytes = c.missions-1, c.missionBytes-size
}

// plan tells the planner of an event, under the lock, and lets it act.
func (c *Caller) plan(event func(p *planner.Planner, now time.Time)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	event(c.planner, now)
	c.planner.Plan(now)
	if c.planner.Pending() > 0 && !c.replanDue {
		c.replanDue = true
		time.AfterFunc(replanInterval, func() { c.plan(func(*planner.Planner, time.Time) { c.replanDue = false }) })
	}
}
