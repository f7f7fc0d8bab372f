package beacon

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/fhsnode/fhsnode/proto"
)

const star = proto.ProviderType_PROVIDER_TYPE_STAR

func advertOf(did proto.DID, providerType proto.ProviderType, signed time.Time) *proto.NodeAdvertiseMessage {
	return &proto.NodeAdvertiseMessage{Did: string(did), Timestamp: signed.UnixMilli(), TtlSeconds: advertTTL, Beacon: (&Profile{Type: providerType}).beacon(did, nil)}
}

func TestRosterExpiryCountsFromTheSignedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var roster Roster
		advert := advertOf(proto.NewIdentity().DID(), star, time.Now())
		time.Sleep(50 * time.Second)
		if newcomer, err := roster.Observe(advert, 1, "", time.Now()); !newcomer || err != nil || len(roster.Peers()) != 1 {
			t.Fatalf("a late advert: %v, %v", newcomer, err)
		}
		time.Sleep(10 * time.Second)
		if len(roster.Peers()) != 0 {
			t.Error("it outlived its signed time")
		}
		for range 4 {
			if _, err := roster.Observe(advert, 1, "", time.Now()); err == nil || len(roster.Peers()) != 0 {
				t.Errorf("a replay revived a departed peer: %v", err)
			}
			time.Sleep(45 * time.Second)
		}
	})
}

func TestAWithdrawalCannotBeUndoneByAReplay(t *testing.T) {
	var roster Roster
	did, now := proto.NewIdentity().DID(), time.Now()
	advert := advertOf(did, star, now)
	_, _ = roster.Observe(advert, 1, "", now)
	changed := roster.Changed()
	_, _ = roster.Observe(advertOf(did, proto.ProviderType_PROVIDER_TYPE_UNSPECIFIED, now.Add(time.Second)), 1, "", now)
	<-changed
	if _, err := roster.Observe(advert, 1, "", now); !errors.Is(err, errStale) || len(roster.Peers()) != 0 {
		t.Errorf("got %v and %d peers", err, len(roster.Peers()))
	}
}

func TestMadeUpDIDsMakeWayInAFullRoster(t *testing.T) {
	var roster Roster
	now := time.Now()
	observe := func(via peer.ID) (proto.DID, error) {
		did := proto.NewIdentity().DID()
		now = now.Add(time.Millisecond)
		_, err := roster.Observe(advertOf(did, star, now), maxRosterMemory/256, via, now)
		return did, err
	}
	senior, _ := observe("flooder")
	for i := 1; i < 300; i++ {
		if _, err := observe("flooder"); errors.Is(err, ErrRosterFull) != (i >= 256) {
			t.Fatalf("advert %d: %v", i, err)
		}
	}
	newcomer, err := observe("honest")
	for range 500 {
		_, _ = observe("flooder")
	}
	_, seniorStays := roster.Peer(senior)
	if _, newcomerStays := roster.Peer(newcomer); err != nil || !newcomerStays || !seniorStays || len(roster.Peers()) != 256 {
		t.Errorf("%v; the newcomer stays: %t, the senior: %t, of %d", err, newcomerStays, seniorStays, len(roster.Peers()))
	}
	now = now.Add(121 * time.Second)
	if _, err := observe("flooder"); err != nil || roster.brought.Holders() != 1 {
		t.Errorf("once the others had gone: %v", err)
	}
}

func TestOldAdvertsReplayedTogetherDoNotPassForASlowClock(t *testing.T) {
	var roster Roster
	did, now := proto.NewIdentity().DID(), time.Now()
	for _, age := range []time.Duration{100 * time.Second, 70 * time.Second} {
		if _, err := roster.Observe(advertOf(did, star, now.Add(-age)), 1, "", now); !errors.Is(err, ErrExpired) || len(roster.Peers()) != 0 {
			t.Errorf("an advert of %s ago: %v", age, err)
		}
	}
}

func TestAdvertsFollowAClockThatIsSetBack(t *testing.T) {
	var sent *proto.NodeAdvertiseMessage
	advertiser := NewAdvertiser(fixedSource{}, &Roster{}, func(advert *proto.NodeAdvertiseMessage) { sent = advert })
	advertiser.timestamp = time.Now().Add(time.Hour).UnixMilli()
	advertiser.sendIfDue()
	if err := proto.CheckClock(sent.GetTimestamp(), time.Now()); err != nil {
		t.Error(err)
	}
}

func TestOnlyTheDIDsOwnPeerIsDialled(t *testing.T) {
	did := proto.NewIdentity().DID()
	own, _ := did.PeerID()
	other, _ := proto.NewIdentity().DID().PeerID()
	info, err := AddrInfo(did, []string{"nonsense", "/ip4/127.0.0.1/tcp/1/p2p/" + other.String(), "/ip4/127.0.0.1/tcp/2/p2p/" + own.String(), "/ip4/127.0.0.1/tcp/3"})
	if got := fmt.Sprint(info.Addrs); err != nil || info.ID != own || got != "[/ip4/127.0.0.1/tcp/2 /ip4/127.0.0.1/tcp/3]" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestRecordsAreValidatedOnRead(t *testing.T) {
	identity, now := proto.NewIdentity(), time.Now()
	seal := func(published time.Time) []byte {
		encoded, _ := identity.Seal(&proto.DhtBeaconRecord{Did: string(identity.DID()), PublishedAt: published.UnixMilli(), ExpiresAt: published.Add(recordLife).UnixMilli()})
		return encoded
	}
	key := RecordKey(identity.DID())
	values := [][]byte{[]byte("junk"), seal(now.Add(time.Hour)), seal(now.Add(-recordLife)), seal(now.Add(-time.Hour)), seal(now)}
	for i, value := range values {
		if _, err := OpenRecord(key, value, now); (proto.CodeOf(err) == proto.DHTRecordInvalid) != (i < 3) {
			t.Errorf("record %d: %v", i, err)
		}
	}
	if best, err := (RecordValidator{}).Select(key, values); best != 4 || err != nil {
		t.Errorf("chose %d, %v", best, err)
	}
	if (RecordValidator{}).Validate(RecordKey(proto.NewIdentity().DID()), seal(now)) == nil {
		t.Error("a record passed under another's key")
	}
}

type fixedSource struct{}

func (fixedSource) DID() proto.DID    { return "did" }
func (fixedSource) Addrs() []string   { return []string{"/ip4/127.0.0.1/tcp/1/ws"} }
func (fixedSource) Profile() *Profile { return &Profile{Type: star} }
func (fixedSource) Load() int         { return 0 }

func TestAFloodOfNewcomersIsAnsweredAtALimitedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		sent := 0
		advertiser := NewAdvertiser(fixedSource{}, &Roster{}, func(*proto.NodeAdvertiseMessage) { sent++ })
		var running sync.WaitGroup
		running.Go(func() { advertiser.Run(ctx) })
		for range 1000 {
			advertiser.Answer()
			time.Sleep(time.Millisecond)
		}
		cancel()
		running.Wait()
		if sent < 20 || sent > 22 {
			t.Errorf("%d adverts in a second", sent)
		}
	})
}

func TestTheRecordIsPublishedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		start := time.Now()
		var puts []time.Duration
		recorder := NewRecorder(fixedSource{}, func(_ context.Context, record *proto.DhtBeaconRecord) error {
			if puts = append(puts, time.Since(start)); len(puts) == 1 || record.ExpiresAt-record.PublishedAt != recordLife.Milliseconds() {
				return errors.New("no peers")
			}
			return nil
		})
		var running sync.WaitGroup
		running.Go(func() { recorder.Run(ctx) })
		time.Sleep(time.Minute)
		recorder.Changed() // But nothing has.
		time.Sleep(time.Minute)
		recorder.Joined()
		time.Sleep(40 * time.Minute)
		cancel()
		running.Wait()
		if got := fmt.Sprint(puts); got != "[0s 1s 2m0s 32m0s]" {
			t.Errorf("published at %s", got)
		}
	})
}

// BenchmarkRoster compares what each node costs in a roster of 100 and one of 1,000.
func BenchmarkRoster(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	var usual map[string]float64
	for _, size := range []int{100, 1000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			var roster Roster
			adverts := make([]*proto.NodeAdvertiseMessage, size)
			proto.NewIdentity() // The first key fills a table.
			before := heap()
			for i := range adverts {
				adverts[i] = advertOf(proto.NewIdentity().DID(), star, time.Now())
				adverts[i].Multiaddrs = []string{"/ip4/192.168.1.2/tcp/4002/ws", "/ip4/192.168.1.2/tcp/4002", "/ip4/192.168.1.2/udp/4002/quic-v1"}
				_, _ = roster.Observe(adverts[i], 1, "", time.Now())
			}
			costs := map[string]float64{"B/peer": (heap() - before) / float64(size)}
			var listing time.Duration
			for b.Loop() {
				for _, advert := range adverts {
					advert.Timestamp++
					if _, err := roster.Observe(advert, 1, "", time.UnixMilli(advert.Timestamp)); err != nil {
						b.Fatal(err)
					}
				}
				start := time.Now()
				roster.Peers()
				listing += time.Since(start)
			}
			costs["list-ns/peer"], costs["ns/advert"] = float64(listing)/float64(b.N*size), float64(b.Elapsed()-listing)/float64(b.N*size)
			b.ReportMetric(0, "ns/op")
			for unit, cost := range costs {
				if b.ReportMetric(cost, unit); size > 100 && usual != nil {
					b.ReportMetric(cost/usual[unit], unit+"-ratio")
				}
			}
			if size == 100 {
				usual = costs
			}
		})
	}
}

func TestAProviderThatIsAwayKeepsItsModelsAndIsWithdrawnForNavigators(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var roster Roster
		var sent *proto.NodeAdvertiseMessage
		source := namedSource{did: proto.NewIdentity().DID()}
		advertiser := NewAdvertiser(source, &roster, func(advert *proto.NodeAdvertiseMessage) {
			sent = advert
			_, _ = roster.Observe(advert, 1, "", time.Now())
		})
		models, details := []*proto.ModelDescriptor{{Id: "m"}}, map[string]ModelDetail{"m": {Slots: 2, Parameters: 7e9, Unloaded: true}}
		for _, profile := range []*Profile{
			{Type: star, State: Ready, Models: models, ModelDetails: details}, {Type: star, State: Full, Models: models, ModelDetails: details},
			nil, {Type: star, State: Loading},
		} {
			advertiser.send(profile, false)
			time.Sleep(30 * time.Second)
			want, peers := Gone, roster.Departed()
			if profile != nil {
				want, peers = profile.State, roster.Peers()
			}
			if len(peers) != 1 || peers[0].State != want || peers[0].Type() != star || peers[0].Models[0].ModelDetail != details["m"] {
				t.Fatalf("when %s, the roster has %+v", want, peers)
			}
			if withdrawn := sent.TtlSeconds == 1 && sent.Beacon.Provider.Type == 0; withdrawn != (want != Ready) {
				t.Errorf("when %s, Navigators see %v", want, sent)
			}
		}
		if time.Sleep(departedMemory); len(roster.Peers())+len(roster.Departed()) != 0 {
			t.Error("it was never forgotten")
		}
	})
}

type namedSource struct {
	fixedSource
	did proto.DID
}

func (s namedSource) DID() proto.DID { return s.did }
