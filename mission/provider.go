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
	speed                 Speed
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
		declined: make(map[string]uint64), refused: make(map[string]uint64), unanswered: make(map[*job]struct{}),
	}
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
	// Speed is that of a Star's answers to callers that take its reasoning too.
	Speed Speed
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
		Speed: p.speed, Bids: p.bids, Declined: maps.Clone(p.declined), Refused: maps.Clone(p.refused),
	}
}
