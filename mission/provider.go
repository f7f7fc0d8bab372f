package mission

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/internal/fair"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// Every provider declares this, since no one could check a better claim.
	declaredReputation = 0.5
	// galaxIA's Star always bids the first, and none of its Satellites bids less than the second.
	stockChatLatency = 200 * time.Millisecond
	stockToolLatency = 50 * time.Millisecond
)

// ProviderConfig sets up a Provider.
type ProviderConfig struct {
	Identity *proto.Identity
	Swarm    Swarm
	Service  Service
	Name     string
	// Visibility is COMMUNITY unless set.
	Visibility proto.Visibility
	// Slots, if set, replaces what the service reports.
	Slots int
	// Allows says who may use the provider; nil means everyone.
	Allows func(proto.DID) bool
	// IsMember says who belongs to the provider's own swarm; nil means no one. Like Allows, it is
	// asked anew for each mission, and must not block.
	IsMember func(proto.DID) bool
	// Changed, if set, is called, and must not block, whenever Profile may have changed.
	Changed func()
	// Log is silent when nil.
	Log *slog.Logger
}

// Provider serves the missions that it is assigned after a bid, and those that are sent to it directly.
type Provider struct {
	config       ProviderConfig
	providerType proto.ProviderType
	missionType  string
	intake       *intake

	// missions is the context of every stream; abort ends it.
	missions context.Context
	abort    context.CancelCauseFunc
	streams  sync.WaitGroup

	mu        sync.Mutex
	status    Status
	draining  bool
	bidTable  *bidTable
	directIDs *simplelru.LRU[missionKey, struct{}]
	// unanswered holds the missions that have given no output, and so could still move to another provider.
	unanswered map[*job]struct{}
	queue      queue
	ledger     ledger
	// live counts the ledger's missions by caller.
	live     fair.Pool[proto.DID]
	bids     uint64
	declined map[string]uint64
	refused  map[string]uint64
	// How long a mission takes to give its first output, and how long it holds its slot.
	firstOutput, slotTime time.Duration
}

var errEngineDown = proto.Errorf(proto.UpstreamUnavailable, "the provider's engine has stopped, or does not answer")

var errShuttingDown = proto.Errorf(proto.UpstreamUnavailable, "the provider is shutting down")

// NewProvider returns a Provider, which does nothing until its service reports that it is ready.
func NewProvider(config ProviderConfig) (*Provider, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	if config.Changed == nil {
		config.Changed = func() {}
	}
	if config.Allows == nil {
		config.Allows = func(proto.DID) bool { return true }
	}
	if config.IsMember == nil {
		config.IsMember = func(proto.DID) bool { return false }
	}
	p := &Provider{
		config: config, intake: newIntake(), bidTable: newBidTable(), ledger: newLedger(),
		status: Status{Problem: "starting"}, live: fair.Pool[proto.DID]{Size: maxSlotless, SpareDivisor: placeSpareDivisor},
		declined: make(map[string]uint64), refused: make(map[string]uint64),
	}
	p.unanswered = make(map[*job]struct{})
	p.directIDs, _ = simplelru.NewLRU[missionKey, struct{}](rememberedDirectMissions, nil) // It fails only for a size below one.
	switch config.Service.(type) {
	case ChatService:
		p.providerType, p.missionType = proto.ProviderType_PROVIDER_TYPE_STAR, TypeChat
	case ToolService:
		p.providerType, p.missionType = proto.ProviderType_PROVIDER_TYPE_SATELLITE, TypeTool
	default:
		return nil, errors.New("a service must be a ChatService or a ToolService")
	}
	p.missions, p.abort = context.WithCancelCause(context.Background())
	return p, nil
}

// Run runs the service until ctx ends. It then stops bidding, lets the missions that it has finish,
// and stops the service.
func (p *Provider) Run(ctx context.Context) error {
	serviceCtx, stopService := context.WithCancel(context.WithoutCancel(ctx))
	defer stopService()
	stopped := make(chan error, 1)
	go func() { stopped <- p.config.Service.Run(serviceCtx, p.setStatus) }()

	select {
	case err := <-stopped:
		p.Abort()
		p.drain()
		return cmp.Or(err, errors.New("the service stopped by itself"))
	case <-ctx.Done():
	}
	p.drain()
	stopService()
	if err := <-stopped; !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (p *Provider) drain() {
	p.mu.Lock()
	p.draining = true
	running := len(p.ledger.live)
	p.mu.Unlock()
	p.config.Changed()
	if running > 0 {
		p.config.Log.Info("letting missions finish", "missions", running)
	}
	p.intake.close()
	p.streams.Wait()
}

// Abort ends every mission with an error, so that Run need not wait for them.
func (p *Provider) Abort() { p.abort(errShuttingDown) }

func (p *Provider) setStatus(status Status) {
	if p.missionType == TypeChat && !status.offersAll([]string{proto.CapabilityChat}) {
		status.Capabilities = append([]*proto.CapabilityDescriptor{{Id: proto.CapabilityChat, Name: "Chat"}}, status.Capabilities...)
	}
	status.Slots = max(1, cmp.Or(p.config.Slots, status.Slots))
	p.mu.Lock()
	before := p.status
	p.status = status
	p.queue.slots = status.Slots
	p.queue.advance()
	p.live.Size = p.queue.capacity() + maxSlotless
	if !status.Ready && status.State == beacon.Down {
		for j := range p.unanswered {
			j.link.abort(errEngineDown)
		}
	}
	p.mu.Unlock()
	switch {
	case status.Ready && !before.Ready:
		log := p.config.Log
		if model := modelFor(status.Models, "").GetId(); model != "" {
			log = log.With("model", model)
		}
		log.Info("ready for missions", "slots", status.Slots)
	case !status.Ready && before.Ready:
		p.config.Log.Warn("not taking missions", "why", status.Problem)
	}
	p.config.Changed()
}

// currentStatus needs the lock.
func (p *Provider) currentStatus() Status {
	status := p.status
	if p.draining {
		status.Ready, status.State, status.Problem = false, beacon.Stopping, "shutting down"
	}
	return status
}

// Profile is what to advertise, and nil while the service is not ready and gives no State.
func (p *Provider) Profile() *beacon.Profile {
	p.mu.Lock()
	defer p.mu.Unlock()
	status := p.currentStatus()
	state := status.State
	switch {
	case status.Ready && p.queue.full:
		state = beacon.Full
	case status.Ready:
		state = beacon.Ready
	case state == "" || state.Serving() || (p.draining && len(p.ledger.live) == 0):
		return nil
	}
	profile := &beacon.Profile{
		Type: p.providerType, Name: p.config.Name, Visibility: p.config.Visibility, Description: status.Description,
		Retention: status.Retention, RetentionUnknown: status.RetentionUnknown, TrainingUse: status.TrainingUse, ModelDetails: status.ModelDetails,
		State: state, Slots: status.Slots, Capacity: p.queue.capacity(), Models: status.Models, Capabilities: status.Capabilities, Tags: slices.Clone(status.Tags),
	}
	for _, tool := range status.Tools {
		if tag := proto.ToolTagPrefix + tool.Name; !slices.Contains(profile.Tags, tag) {
			profile.Tags = append(profile.Tags, tag)
		}
	}
	return profile
}

// Load is how many missions hold a slot or wait for one.
func (p *Provider) Load() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queue.load()
}

// ProviderState is a Provider at one moment.
type ProviderState struct {
	Activity
	Type   proto.ProviderType
	Status Status
	// Capacity is the slots and the queue together.
	Running, Queued, Capacity int
	Bids                      uint64
	// Declined counts, by reason, the offers that got no bid.
	Declined map[string]uint64
	// Refused counts, by error code, the streams that ended before they had a mission.
	Refused map[string]uint64
}

// State returns a copy of the provider's state.
func (p *Provider) State() ProviderState {
	p.mu.Lock()
	defer p.mu.Unlock()
	return ProviderState{
		Activity: p.ledger.activity(), Type: p.providerType, Status: p.currentStatus(),
		Running: len(p.queue.running), Queued: len(p.queue.waiting), Capacity: p.queue.capacity(),
		Bids: p.bids, Declined: maps.Clone(p.declined), Refused: maps.Clone(p.refused),
	}
}

// OnOffer bids if the provider can do the mission. The offer must be known to come from its signer.
func (p *Provider) OnOffer(offer *proto.MissionOfferMessage) {
	if !p.config.Allows(offer.Signer()) {
		return
	}
	bid := p.bidFor(offer, time.Now())
	if bid == nil {
		return
	}
	// A Navigator uses a connection that exists, so dialling it lets a provider behind NAT serve.
	p.config.Swarm.Reach(offer.Signer(), offer.NavigatorMultiaddrs)
	bid.ProviderMultiaddrs = p.config.Swarm.AddrsFor(offer.Signer(), offer.NavigatorMultiaddrs)
	if err := p.config.Swarm.Publish(bid); err != nil {
		p.config.Log.Debug("could not bid", "error", err)
	}
}

func (p *Provider) bidFor(offer *proto.MissionOfferMessage, now time.Time) *proto.MissionBidMessage {
	p.mu.Lock()
	defer p.mu.Unlock()
	status, full := p.currentStatus(), p.queue.full || !p.queue.hasRoomFor(demand{caller: offer.Signer()})
	reason := stance{p.missionType, p.config.Visibility, status, full}.decline(offer, now)
	if reason == "" && !p.bidTable.affords(offer.Signer(), now) {
		reason = declineRate
	}
	if key := (missionKey{offer.Signer(), offer.MissionId}); reason == "" && (p.directIDs.Contains(key) || !p.bidTable.add(key, now)) {
		reason = declineRepeated
	}
	if reason != "" {
		p.declined[reason]++
		return nil
	}
	p.bids++
	offered := offer.RequiredCapabilities
	if len(offered) == 0 && len(status.Capabilities) > 0 {
		offered = []string{status.Capabilities[0].Id}
	}
	return &proto.MissionBidMessage{
		MissionId: offer.MissionId, ProviderDid: string(p.config.Identity.DID()), ProviderType: p.providerType.Label(),
		OfferedCapabilities: offered, OfferedModel: modelFor(status.Models, offer.PreferredModel).GetId(),
		ReputationScore: declaredReputation, TrustLevel: proto.TrustCommunity,
		EstimatedLatencyMs: int32(min(p.expectedLatency(), time.Hour).Milliseconds()) + 1, Timestamp: now.UnixMilli(),
	}
}

// expectedLatency is what a bid declares: how long a new mission would wait for its first output.
//
// galaxIA's providers declare a constant whatever their load or speed, and its Navigator takes the
// lowest bid. So with a slot free, the time is scaled to lie below that constant. The faster of two
// idle providers of ours still bids lower.
func (p *Provider) expectedLatency() time.Duration {
	stock := stockChatLatency
	if p.missionType == TypeTool {
		stock = stockToolLatency
	}
	firstOutput, ahead := cmp.Or(p.firstOutput, stockChatLatency), p.queue.load()+1-p.queue.slots
	if ahead <= 0 {
		return time.Duration(float64(stock-time.Millisecond) * float64(firstOutput) / float64(firstOutput+stock))
	}
	return firstOutput + cmp.Or(p.slotTime, stockChatLatency)*time.Duration(ahead)/time.Duration(p.queue.slots)
}

// OnAssign notes an assignment. It must be known to come from its signer.
func (p *Provider) OnAssign(assign *proto.MissionAssignMessage) {
	if proto.DID(assign.AssignedProvider) != p.config.Identity.DID() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bidTable.assign(missionKey{assign.Signer(), assign.MissionId}, time.Now())
}

// claim uses up a mission's assignment. The stream often arrives first, so it waits a little.
func (p *Provider) claim(ctx context.Context, key missionKey) error {
	const assignmentWait = 3 * time.Second
	p.mu.Lock()
	bid := p.bidTable.find(key, time.Now())
	p.mu.Unlock()
	if bid != nil {
		select {
		case <-bid.assigned:
		case <-time.After(assignmentWait):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.bidTable.use(key, time.Now()) {
		return proto.Errorf(proto.Unauthorized, "this provider has no unused assignment for that mission of this caller: offer it and assign it first")
	}
	return nil
}
