//go:build linux

package e2e

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	"google.golang.org/protobuf/encoding/protowire"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/cachegossip"
	"github.com/fhsnode/fhsnode/internal/engine/enginetest"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// abuseBudgetMiB is the most that a node may ever hold, without its model, whatever its peers do.
const abuseBudgetMiB = 400

var (
	crowd     = flag.Int("rogues", 0, "how many peers misbehave in each abuse test, in place of its usual few")
	overQUIC  = flag.Bool("quic", false, "have the misbehaving peers use QUIC in place of WebSocket")
	floodTime = flag.Duration("flood", 0, "how long each gossip flood lasts before the honest missions, in place of a few seconds")
)

func needsCrowd(t *testing.T) {
	if *crowd == 0 {
		t.Skip("harmless from a few peers; give -rogues 300")
	}
}

// siege is a Star on a scripted engine, an honest caller, and the rogues that a test sets on them.
type siege struct {
	*testing.T
	star   *process
	engine *enginetest.Engine
	honest *node.Node
	// navigator is set once gossip is flooded, and stands in for the honest caller's auctions.
	navigator *bidWatch
	// door is the Star's address for rogues.
	door string

	// ctx ends the rogues' work.
	ctx    context.Context
	rogues sync.WaitGroup
	// reusable are the latest rogues. A crowd does everything itself, as several would pass the limit on connections.
	reusable []*rogue
}

// besiege runs attack, which returns once the pressure is on, and checks that honest missions go on within the budget.
func besiege(t *testing.T, attack func(*siege)) {
	if testing.Short() {
		t.Skip("loads the machine")
	}
	s := &siege{T: t, engine: enginetest.Start(t, enginetest.Config{ContextTokens: 1 << 24, Chat: enginetest.Say("fine")})}
	_, port, _ := net.SplitHostPort(freeAddr(t))
	quicAddr := "/ip4/127.0.0.1/udp/" + port + "/quic-v1"
	args := []string{"--engine-url", s.engine.URL, "--cache", "--http", "0"}
	if *overQUIC {
		args = append(args, "--listen", quicAddr)
	}
	s.star = newMachine(t).node("star", args...)
	s.honest, s.door = callerOfStar(t, s.star), s.star.addr()
	if *overQUIC {
		s.door = quicAddr + "/p2p/" + path.Base(s.door)
	}
	var end context.CancelFunc
	s.ctx, end = context.WithTimeout(t.Context(), *floodTime+patience)
	defer s.rogues.Wait()
	defer end()
	attack(s)

	for number, size := range []int{10, 30 << 10, 1 << 20, 10, 3 << 20, 10} {
		s.ask(s.honest, fmt.Sprint(number, strings.Repeat("x", size)))
	}
	if *crowd > 0 {
		s.ask(callerOfStar(t, s.star), "from a newcomer")
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.star.cmd.Process.Pid))
	peakKiB, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	t.Logf("peak RSS %d MiB; %.0f bids, %.0f messages dropped, %.0f streams refused",
		peakKiB>>10, s.count("fhsnode_bids_total"), s.count("fhsnode_gossip_dropped_total"), s.count("fhsnode_streams_refused_total"))
	if peakKiB>>10 > abuseBudgetMiB {
		t.Errorf("the budget is %d MiB", abuseBudgetMiB)
	}
}

// ask sends a question directly, as our own callers do, and then by auction, as a Navigator does. Each has one try.
func (s *siege) ask(honest *node.Node, question string) {
	for way, want := range map[string]mission.Want{"direct": {}, "auctioned": {Watch: func(proto.Signed) {}}} {
		if want.Watch != nil && s.navigator != nil {
			s.navigator.mustGetBid(s)
			continue
		}
		ctx, cancel := context.WithTimeout(s.Context(), patience)
		result, err := honest.Caller().Chat(ctx, want, missiontest.Question(way+question), nil)
		if cancel(); err != nil || result.Content != "fine" {
			s.Errorf("an honest %s mission of %d bytes: %v", way, len(question), err)
		}
	}
}

// count sums the Star's metrics that start so.
func (s *siege) count(prefix string) (sum float64) {
	for name, value := range s.star.scrape() {
		if strings.HasPrefix(name, prefix) {
			sum += value
		}
	}
	return sum
}

// awaitCount polls gently, since a scrape costs the Star more than a message does.
func (s *siege) awaitCount(prefix string, least int) {
	s.Helper()
	eventually(s, fmt.Sprint(least, " of ", prefix), func() bool { time.Sleep(100 * time.Millisecond); return s.count(prefix) >= float64(least) })
}

// unleash connects rogues, each with that many open bids, and then lets them all act.
func (s *siege) unleash(count, bids int, act func(*rogue)) {
	if *crowd == 0 {
		s.reusable = nil
	}
	var rogues []*rogue
	before := int(s.count("fhsnode_bids_total"))
	for range count {
		if len(rogues) == len(s.reusable) {
			s.reusable = append(s.reusable, newRogue(s, s.door))
		}
		r := s.reusable[len(rogues)]
		if rogues = append(rogues, r); bids > 0 {
			r.gossip(s.ctx, proto.TopicOffer, bids, func() (*proto.Identity, []byte) { return offerBy(r.Identity) })
		}
	}
	s.awaitCount("fhsnode_bids_total", before+count*min(bids, 1))
	for _, r := range rogues {
		s.rogues.Go(func() { act(r) })
	}
}

// flood returns once the rogues have published that many messages. They go on to twenty times as many, or with -flood to the end.
func (s *siege) flood(topic string, count int, next func(*rogue) (*proto.Identity, []byte)) {
	s.navigator = newBidWatch(s)
	rogues := cmp.Or(*crowd, 4)
	each := 20 * count / rogues
	if *floodTime > 0 {
		each = math.MaxInt
		defer time.Sleep(*floodTime)
	}
	var sent atomic.Int64
	s.unleash(rogues, 0, func(r *rogue) {
		r.gossip(s.ctx, topic, each, func() (*proto.Identity, []byte) { sent.Add(1); return next(r) })
	})
	eventually(s, "the flood", func() bool { return sent.Load() >= int64(count) })
}

func meshID() string {
	return strings.TrimPrefix(cachegossip.MeshTag(cachegossip.DefaultMesh), proto.CacheTagPrefix)
}

func TestGossipFloods(t *testing.T) {
	puts := "fhsnode/v1/cache-put/" + meshID()
	longName, junk := strings.Repeat("n", 60<<10), make([]byte, 250<<10)
	for name, flood := range map[string]struct {
		topic string
		count int
		next  func(*rogue) (*proto.Identity, []byte)
	}{
		"offers":                        {proto.TopicOffer, 12000, func(r *rogue) (*proto.Identity, []byte) { return offerBy(r.Identity) }},
		"offers of made-up DIDs":        {proto.TopicOffer, 12000, func(*rogue) (*proto.Identity, []byte) { return offerBy(proto.NewIdentity()) }},
		"adverts":                       {proto.TopicAdvertise, 12000, func(r *rogue) (*proto.Identity, []byte) { return advertBy(r.Identity, "") }},
		"large adverts of made-up DIDs": {proto.TopicAdvertise, 3000, func(*rogue) (*proto.Identity, []byte) { return advertBy(proto.NewIdentity(), longName) }},
		"cache puts of made-up DIDs":    {puts, 2000, func(*rogue) (*proto.Identity, []byte) { return proto.NewIdentity(), junk[:len(junk)>>rand.IntN(12)] }},
	} {
		t.Run(name, func(t *testing.T) { besiege(t, func(s *siege) { s.flood(flood.topic, flood.count, flood.next) }) })
	}
}

func TestGossipThatFillsMemory(t *testing.T) {
	t.Run("large offers, which are passed on to peers that never read", func(t *testing.T) {
		besiege(t, func(s *siege) {
			topic := proto.TopicOffer
			joining, _ := pb.Marshal(&pubsubpb.RPC{
				Subscriptions: []*pubsubpb.RPC_SubOpts{{Subscribe: new(true), Topicid: &topic}},
				Control:       &pubsubpb.ControlMessage{Graft: []*pubsubpb.ControlGraft{{TopicID: &topic}}},
			})
			s.unleash(cmp.Or(*crowd, 4), 0, func(r *rogue) {
				r.host.SetStreamHandler(pubsub.GossipSubID_v11, func(network.Stream) {})
				r.open(s.ctx, pubsub.GossipSubID_v11, protowire.AppendBytes(nil, joining))
			})
			s.reusable = nil // A second stream would end the first, and with it the subscription.
			padding := protowire.AppendBytes(protowire.AppendTag(nil, 1000, protowire.BytesType), make([]byte, 60<<10))
			s.flood(topic, 2000, func(*rogue) (*proto.Identity, []byte) {
				author, offer := offerBy(proto.NewIdentity())
				return author, append(offer, padding...)
			})
		})
	})
	t.Run("packets of empty messages", func(t *testing.T) {
		crammed := func(size, count int) []byte {
			return bytes.Repeat(protowire.AppendBytes(nil, bytes.Repeat([]byte{2<<3 | 2, 0}, size/2)), count)
		}
		packets := [][]byte{crammed(8<<10, 16), crammed(500<<10, 8)}
		besiege(t, func(s *siege) {
			s.hoard(pubsub.GossipSubID_v11, 8, 1, 0, func(*rogue) [][]byte { return packets })
			s.awaitCount("fhsnode_gossip_dropped_total", 8*24)
		})
	})
	t.Run("packets that stall", func(t *testing.T) {
		needsCrowd(t)
		unfinished := protowire.AppendBytes(nil, make([]byte, 1<<20))[:1<<20]
		besiege(t, func(s *siege) {
			s.hoard(pubsub.GossipSubID_v11, 0, 1, 0, func(*rogue) [][]byte { return [][]byte{unfinished} })
		})
	})
}

func TestMadeUpDIDsDoNotKeepANewcomerOut(t *testing.T) {
	besiege(t, func(s *siege) {
		s.flood(proto.TopicAdvertise, 6000, func(*rogue) (*proto.Identity, []byte) { return advertBy(proto.NewIdentity(), "") })
		s.awaitCount("fhsnode_providers", 4000)
		newcomer, err := node.Join(t.Context(), node.Config{Bootstrap: []string{s.star.addr()}, Listen: []string{"/ip4/127.0.0.1/tcp/0"}, Service: missiontest.NewSatellite(missiontest.Identity)})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = newcomer.Close() })
		s.awaitCount(`fhsnode_providers{role="satellite"}`, 1)
	})
}

// hoard has each rogue open streams, send on each what parts gives, and never read. It returns when all have been opened.
func (s *siege) hoard(id protocol.ID, rogues, streams, bids int, parts func(*rogue) [][]byte) {
	if *crowd > 0 {
		rogues, streams, bids = *crowd, min(streams, 32), min(bids, 4)
	}
	var opened sync.WaitGroup
	opened.Add(rogues)
	s.unleash(rogues, bids, func(r *rogue) {
		defer opened.Done()
		for range streams {
			if stream := r.open(s.ctx, id, nil); stream != nil {
				s.rogues.Go(func() {
					for _, part := range parts(r) {
						_, _ = stream.Write(part)
					}
				})
			}
		}
	})
	opened.Wait()
}

func TestStreamsThatGoNowhere(t *testing.T) {
	filler := make([]byte, 512<<10)
	begun := func(size int) func(*rogue) [][]byte {
		return func(r *rogue) [][]byte { return [][]byte{r.hello(), protowire.AppendVarint(nil, uint64(size)), {0}} }
	}
	for name, hoard := range map[string]struct {
		rogues, streams, bids int
		parts                 func(*rogue) [][]byte
	}{
		"no handshake":                 {40, 20, 0, func(*rogue) [][]byte { return [][]byte{{100}} }},
		"no handshake, with open bids": {5, 1800, 1800, func(*rogue) [][]byte { return [][]byte{{100}} }},
		"33 MiB frames that stall":     {8, 2, 1, begun(proto.MaxReadFrame)},
		"300 KiB frames that stall":    {32, 16, 1, begun(300 << 10)},
		"64 KiB frames that stall":     {32, 16, 0, begun(64 << 10)},
		"replies that are never read": {32, 16, 0, func(r *rogue) [][]byte {
			parts := [][]byte{r.hello()}
			for range 5 { // Each reply repeats the id, and five fill the stream's window.
				parts = append(parts, r.frame(&proto.ToolListRequestMessage{MissionId: string(filler[:60<<10])}))
			}
			return append(parts, filler)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			besiege(t, func(s *siege) {
				s.hoard(proto.StreamProtocol, hoard.rogues, hoard.streams, hoard.bids, hoard.parts)
				// A list needs no bid, so nothing marks its stream as honest.
				if _, err := s.honest.Caller().ListTools(t.Context(), proto.DID(s.star.did())); err != nil {
					t.Errorf("an honest tool.list: %v", err)
				}
			})
		})
	}
}

func TestStreamsBesideMissions(t *testing.T) {
	t.Run("that name no protocol", func(t *testing.T) {
		besiege(t, func(s *siege) {
			var opened atomic.Int64
			s.unleash(8, 0, func(r *rogue) {
				for s.ctx.Err() == nil { // The node ends each after ten seconds.
					r.open(s.ctx, "")
					if opened.Add(1)%16 == 0 {
						time.Sleep(20 * time.Millisecond) // The multiplexer itself refuses streams that come too fast.
					}
				}
			})
			eventually(s, "the streams", func() bool { return opened.Load() > 16000 })
			// A mission would be tried again, which a Navigator does not do.
			for range 20 {
				if _, err := s.honest.Caller().ListTools(t.Context(), proto.DID(s.star.did())); err != nil {
					t.Fatalf("an honest tool.list: %v", err)
				}
				time.Sleep(50 * time.Millisecond)
			}
		})
	})
	t.Run("that idle in the DHT", func(t *testing.T) {
		besiege(t, func(s *siege) { s.hoard(dht.ProtocolDHT, 5, 1800, 0, func(*rogue) [][]byte { return nil }) })
	})
	for _, id := range []protocol.ID{identify.IDPush, ping.ID, protocol.ID("/fhsnode/cache-repair/1/" + meshID())} {
		t.Run("that stall in "+string(id), func(t *testing.T) {
			needsCrowd(t)
			besiege(t, func(s *siege) { s.hoard(id, 0, 8, 0, func(*rogue) [][]byte { return [][]byte{{100}} }) })
		})
	}
	t.Run("that stall in large DHT messages", func(t *testing.T) {
		unfinished := protowire.AppendBytes(nil, make([]byte, 4<<20))[:4<<20]
		besiege(t, func(s *siege) {
			s.hoard(dht.ProtocolDHT, 4, 32, 0, func(*rogue) [][]byte { return [][]byte{unfinished} })
		})
	})
}

// hurl has rogues send whole 33 MiB frames again and again. It returns when enough have been refused with that code.
func (s *siege) hurl(bids int, code proto.FhsErrorCode, enough int) {
	// An Envelope that holds one long chat request, so that it is decoded before its signature fails.
	huge, _ := pb.Marshal(&proto.Envelope{
		Version: "1", SourcePeerId: s.star.did(), Signature: make([]byte, ed25519.SignatureSize),
		Payload: &proto.Envelope_ChatRequest{ChatRequest: missiontest.Question(strings.Repeat("x", proto.MaxReadFrame-200))},
	})
	huge = protowire.AppendBytes(nil, huge)

	const rounds = 100
	rogues := cmp.Or(*crowd, 16)
	refusals := make(chan string, rogues*rounds)
	s.unleash(rogues, bids, func(r *rogue) {
		for range rounds {
			ctx, reset := context.WithCancel(s.ctx)
			if stream := r.open(ctx, proto.StreamProtocol, r.hello()); stream != nil {
				s.rogues.Go(func() { _, _ = stream.Write(huge) })
				refusals <- refusalOf(stream)
			}
			reset()
		}
	})
	counts := make(map[string]int)
	for counts[code.String()] < enough {
		select {
		case refusal := <-refusals:
			counts[refusal]++
		case <-s.ctx.Done():
			s.Fatalf("only these were refused: %v", counts)
		}
	}
	// A crowd has more streams than a provider keeps, and those that make way are reset.
	if s.Log(counts); (counts["reset"] > 0 && *crowd == 0) || s.engine.Chats() > 0 {
		s.Error("each must be refused with a reason")
	}
}

func TestHugeFramesFromManyPeers(t *testing.T) {
	t.Run("without a bid", func(t *testing.T) { besiege(t, func(s *siege) { s.hurl(0, proto.InvalidArguments, 48) }) })
	t.Run("with an open bid", func(t *testing.T) { besiege(t, func(s *siege) { s.hurl(1, proto.InvalidSignature, 3) }) })
}

func TestManyAbusesAtOnce(t *testing.T) {
	longName := strings.Repeat("n", 60<<10)
	besiege(t, func(s *siege) {
		s.hurl(1, proto.InvalidSignature, 1)
		s.hoard(proto.StreamProtocol, 16, 16, 0, func(r *rogue) [][]byte {
			return [][]byte{r.hello(), protowire.AppendBytes(nil, []byte(longName))[:len(longName)]}
		})
		s.hoard(dht.ProtocolDHT, 2, 128, 0, func(*rogue) [][]byte { return [][]byte{protowire.AppendBytes(nil, []byte(longName))[:len(longName)]} })
		s.flood(proto.TopicAdvertise, 1000, func(*rogue) (*proto.Identity, []byte) { return advertBy(proto.NewIdentity(), longName) })
	})
}
