package beacon

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/fhsnode/fhsnode/internal/wake"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	advertInterval = 30 * time.Second
	advertTTL      = 60
	// Rust Navigators refuse TTL 0, so a withdrawal lives for a second and has no type.
	withdrawalTTL = 1
	// Adverts are at least minGap apart. Those for a newcomer are also gapPerPeer apart for each node
	// in the roster, so that the whole swarm sends about 50 a second however large it is.
	minGap     = 50 * time.Millisecond
	gapPerPeer = 20 * time.Millisecond
	maxGap     = 5 * time.Second
)

// Source is the node that an Advertiser or a Recorder speaks for.
type Source interface {
	DID() proto.DID
	// Addrs are the node's addresses, best first, each ending in its peer id.
	Addrs() []string
	// Profile is nil while the node has nothing to offer.
	Profile() *Profile
	Load() int
}

// Advertiser gossips a node's Beacon: every 30 s, when it changes, and for a newcomer.
type Advertiser struct {
	source  Source
	roster  *Roster
	publish func(*proto.NodeAdvertiseMessage)
	wake    chan struct{}

	mu                     sync.Mutex
	changed, greet, answer bool

	// These belong to Run.
	sent       time.Time
	timestamp  int64
	advertised bool
}

// NewAdvertiser returns an Advertiser that hands its unsigned adverts to publish.
func NewAdvertiser(source Source, roster *Roster, publish func(*proto.NodeAdvertiseMessage)) *Advertiser {
	return &Advertiser{source: source, roster: roster, publish: publish, wake: make(chan struct{}, 1)}
}

// Changed says that the node's Profile or addresses have changed.
func (a *Advertiser) Changed() { a.set(&a.changed) }

// Greet asks the swarm's providers to advertise, because this node has just joined.
func (a *Advertiser) Greet() { a.set(&a.greet) }

// Answer says that a newcomer would like to hear from this node.
func (a *Advertiser) Answer() { a.set(&a.answer) }

func (a *Advertiser) set(flag *bool) {
	a.mu.Lock()
	*flag = true
	a.mu.Unlock()
	wake.Signal(a.wake)
}

// Run advertises until ctx ends, and then withdraws.
func (a *Advertiser) Run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			a.send(nil, false)
			return
		case <-a.wake:
		case <-timer.C:
		}
		timer.Reset(a.sendIfDue())
	}
}

// sendIfDue returns how long to wait before looking again.
func (a *Advertiser) sendIfDue() time.Duration {
	a.mu.Lock()
	gap := advertInterval
	switch {
	case a.changed || a.greet:
		gap = minGap
	case a.answer:
		gap = min(max(minGap, time.Duration(len(a.roster.Peers()))*gapPerPeer), maxGap)
	}
	if left := gap - time.Since(a.sent); left > 0 {
		a.mu.Unlock()
		return left
	}
	greet := a.greet
	a.changed, a.greet, a.answer = false, false, false
	a.mu.Unlock()
	a.send(a.source.Profile(), greet)
	return advertInterval
}

func (a *Advertiser) send(profile *Profile, greet bool) {
	wasAdvertised := a.advertised
	a.advertised = profile != nil
	if profile == nil && !wasAdvertised && !greet {
		return
	}
	a.sent = time.Now()
	if proto.CheckClock(a.timestamp, a.sent) != nil {
		a.timestamp = 0 // The clock has been set back, and no one would take a time that rose from there.
	}
	a.timestamp = max(a.timestamp+1, a.sent.UnixMilli()) // Rust Navigators need them to rise strictly.
	advert := &proto.NodeAdvertiseMessage{Did: string(a.source.DID()), Timestamp: a.timestamp, TrustLevel: proto.TrustCommunity}
	var tags []string
	if greet {
		tags = append(tags, helloTag)
	}
	if profile == nil {
		profile, advert.TtlSeconds = &Profile{}, withdrawalTTL
	} else {
		advert.Multiaddrs, advert.TtlSeconds = a.source.Addrs(), advertTTL
		tags = append(tags, loadTagPrefix+strconv.Itoa(a.source.Load()))
	}
	advert.Beacon = profile.beacon(a.source.DID(), advert.Multiaddrs, tags...)
	if !profile.ready() {
		advert.Beacon.Provider.Type, advert.TtlSeconds = proto.ProviderType_PROVIDER_TYPE_UNSPECIFIED, withdrawalTTL
	}
	a.publish(advert)
}
