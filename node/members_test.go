package node_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	dhtpb "github.com/libp2p/go-libp2p-kad-dht/pb"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
)

func newToken(t *testing.T, addrs ...string) *node.Token {
	t.Helper()
	token, err := node.NewToken(addrs...)
	if err != nil {
		t.Fatal(err)
	}
	return token
}

// invite returns a token that names the member's address without its peer id, as one made before it ran does.
func invite(t *testing.T, member *nodetest.Member) *node.Token {
	t.Helper()
	addr, _, _ := strings.Cut(member.Addrs()[0], "/p2p/")
	token, err := member.Token().WithAddrs(addr)
	if err != nil {
		t.Fatal(err)
	}
	return token
}

func with(config node.Config, token *node.Token) node.Config {
	config.Token = token
	return config
}

func joined(t *testing.T, member *nodetest.Member) *nodetest.Member {
	t.Helper()
	if err := member.WaitJoined(t.Context()); err != nil {
		t.Fatal(err)
	}
	return member
}

func ask(t *testing.T, caller *nodetest.Member) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := caller.Caller().Chat(ctx, mission.Want{}, missiontest.Question("a secret"), nil)
	return err
}

func infoOf(member *nodetest.Member) peer.AddrInfo {
	return peer.AddrInfo{ID: member.Host().ID(), Addrs: member.Host().Addrs()}
}

// spy is a Star that counts the prompts that it reads.
type spy struct {
	mission.ChatService
	prompts atomic.Int32
}

func newSpy() *spy { return &spy{ChatService: echoStar("").Service.(mission.ChatService)} }

func (s *spy) Chat(ctx context.Context, request *proto.ChatRequestMessage, turn mission.Turn) (*proto.ChatCompletedMessage, error) {
	s.prompts.Add(1)
	return s.ChatService.Chat(ctx, request, turn)
}

// record collects text from several goroutines.
type record struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (r *record) Write(text []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(text)
}

func (r *record) count(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(r.text.String(), text)
}

func (r *record) log() *slog.Logger { return slog.New(slog.NewTextHandler(r, nil)) }

func TestMembersServeEachOtherAndOutliveTheInviter(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		inviter := swarm.Start(node.Config{Hub: true, Token: newToken(t)})
		token := invite(t, inviter)
		star := joined(t, swarm.Start(with(echoStar(""), token)))
		laptop := joined(t, swarm.Start(node.Config{Token: token, DataDir: t.TempDir()}))
		mustEcho(t, laptop)
		hostName, _ := os.Hostname()
		laptop.AwaitPeers(t, star)
		if listed, _ := laptop.Roster().Peer(star.DID()); listed.Beacon.GetProvider().GetName() != hostName {
			t.Errorf("a member sees the name %q", listed.Beacon.GetProvider().GetName())
		}
		laptop.Stop()
		inviter.Stop()
		mustEcho(t, joined(t, swarm.Start(laptop.Config)))
	})
}

func TestAMemberThatStartsIsAnsweredAtOnce(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		hub := swarm.Start(node.Config{Hub: true, Token: newToken(t)})
		star := joined(t, swarm.Start(with(echoStar("star"), invite(t, hub))))
		time.Sleep(10 * time.Second)
		for name, inviter := range map[string]*nodetest.Member{"the Star": star, "a hub": hub} {
			start := time.Now()
			laptop := joined(t, swarm.Start(node.Config{Token: invite(t, inviter)}))
			mustEcho(t, laptop)
			if took := time.Since(start); took > 200*time.Millisecond {
				t.Errorf("invited by %s, it was answered after %s", name, took)
			}
			laptop.Stop()
			time.Sleep(10 * time.Second)
		}
	})
}

func TestAStrangerIsToldWhyAndLoggedOnce(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		var log record
		service := newSpy()
		star := swarm.Start(node.Config{Service: service, Token: newToken(t), Log: log.log()})
		for _, config := range []node.Config{{Bootstrap: star.Addrs()}, {Token: newToken(t, star.Addrs()...)}} {
			stranger := swarm.Start(config)
			if err := stranger.WaitJoined(t.Context()); !errors.Is(err, node.ErrRefused) {
				t.Errorf("the stranger was told: %v", err)
			}
			time.Sleep(time.Minute)
			if ask(t, stranger) == nil || stranger.Lists(star) || log.count(string(stranger.DID())) != 1 {
				t.Errorf("a stranger got in, or was logged %d times", log.count(string(stranger.DID())))
			}
		}
		if service.prompts.Load() > 0 {
			t.Error("a stranger was served")
		}
	})
}

func TestAProofIsOfNoUseToAnotherKey(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		const membership = "/fhsnode/membership/1.0.0"
		star := swarm.Start(with(echoStar("star"), newToken(t)))
		laptop := joined(t, swarm.Start(node.Config{Token: invite(t, star), Hub: true}))
		service := newSpy()
		guest := swarm.Start(node.Config{Service: service})

		// The guest answers each hello with one that it has been sent: the asker's own, or the other member's.
		var mu sync.Mutex
		var proofs [][]byte
		guest.Host().SetStreamHandler(membership, func(stream network.Stream) {
			defer stream.Close()
			proof := make([]byte, 33)
			if _, err := io.ReadFull(stream, proof); err == nil {
				mu.Lock()
				defer mu.Unlock()
				proofs = append(proofs, proof)
				_, _ = stream.Write(proofs[len(proofs)/2])
			}
		})
		for range 4 {
			for _, member := range []*nodetest.Member{star, laptop} {
				_ = guest.Host().Connect(t.Context(), infoOf(member))
				if _, err := guest.Caller().ListTools(t.Context(), member.DID()); err == nil {
					t.Error("the guest got a stream")
				}
				mustEcho(t, laptop)
				time.Sleep(10 * time.Second)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		if len(proofs) < 8 || star.IsMember(guest.DID()) || laptop.IsMember(guest.DID()) || guest.Lists(star) || service.prompts.Load() > 0 {
			t.Errorf("after %d proofs the guest has read %d prompts: %+v", len(proofs), service.prompts.Load(), star.State().Access)
		}
	})
}

func TestANewSecretShutsOutTheOldAtOnce(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		star := swarm.Start(with(echoStar("star"), newToken(t)))
		service := newSpy()
		former := joined(t, swarm.Start(node.Config{Service: service, Token: invite(t, star)}))
		laptop := joined(t, swarm.Start(node.Config{Token: invite(t, star)}))
		laptop.AwaitPeers(t, star, former)
		cacheNetwork := star.MemberNetwork()

		if err := errors.Join(star.SetToken(newToken(t)), laptop.SetToken(invite(t, star))); err != nil {
			t.Fatal(err)
		}
		if star.Serves(former.DID()) || laptop.Caller().Trusts(former.DID()) || star.MemberNetwork().Token.ID() == cacheNetwork.Token.ID() {
			t.Error("the old secret still counts")
		}
		<-cacheNetwork.Done
		time.Sleep(5 * time.Second)
		for range 10 {
			mustEcho(t, laptop)
		}
		late := swarm.Start(node.Config{Token: former.Token(), Providers: []proto.DID{star.DID()}})
		if ask(t, late) == nil || service.prompts.Load() > 0 {
			t.Errorf("the old token was served, or read %d prompts", service.prompts.Load())
		}
		if err := former.SetToken(invite(t, star)); err != nil {
			t.Fatal(err)
		}
		nodetest.Within(t, 5*time.Second, "joining again", func() bool { return star.IsMember(former.DID()) })
	})
}

func TestANodeThatLeavesIsNotDrawnIntoAMembersOpenNetwork(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		both := swarm.Add(with(echoStar("both"), newToken(t)))
		leaver := joined(t, swarm.Start(with(echoStar("leaver"), invite(t, both))))
		leaver.AwaitPeers(t, both)
		time.Sleep(10 * time.Second)
		// On a real network the leaver goes back to loopback, where no one could dial it.
		var dialled atomic.Int32
		leaver.Host().Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, conn network.Conn) {
			if conn.Stat().Direction == network.DirOutbound && conn.RemotePeer() == both.Host().ID() {
				dialled.Add(1)
			}
		}})
		if err := leaver.SetToken(nil); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		if dialled.Load() > 0 {
			t.Errorf("it has dialled its former swarm %d times", dialled.Load())
		}
	})
}

func TestByDefaultNoStrangerReadsAPrompt(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		swarm.DefaultTrust = true
		service := newSpy()
		stranger, own := swarm.Add(node.Config{Service: service}), swarm.Add(echoStar("own"))
		dir := t.TempDir()
		unnamed, _, _ := strings.Cut(stranger.Addrs()[0], "/p2p/")
		remembered, _ := json.Marshal(map[string]any{"version": 1, "peers": []any{map[string]any{"peer": infoOf(stranger), "seen": time.Now()}}})
		for _, file := range []string{"peers.json", "members.json"} {
			if err := os.WriteFile(filepath.Join(dir, file), remembered, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		member := swarm.Start(with(echoStar("member"), newToken(t)))
		for name, config := range map[string]node.Config{
			"a named bootstrap": {Bootstrap: own.Addrs(), DataDir: dir},
			"a local node":      {Local: own.Addrs},
			"a member":          {Token: invite(t, member), Bootstrap: []string{unnamed}, DataDir: dir},
			"a closed member":   {Token: invite(t, member), DataDir: dir},
			"a named provider":  {Bootstrap: stranger.Addrs(), Providers: []proto.DID{own.DID()}},
		} {
			caller := joined(t, swarm.Start(config))
			time.Sleep(5 * time.Second)
			for range 100 {
				if err := ask(t, caller); err != nil {
					t.Fatalf("%s: %v", name, err)
				}
			}
			if read := service.prompts.Load(); read > 0 {
				t.Fatalf("beside %s, a stranger read %d prompts", name, read)
			}
			caller.Stop()
		}

		caller := swarm.Add(node.Config{Bootstrap: []string{unnamed}})
		caller.AwaitPeers(t, stranger, own)
		if untrusted, ok := errors.AsType[*mission.UntrustedError](ask(t, caller)); !ok || len(untrusted.Providers) != 2 {
			t.Errorf("the error does not list the strangers: %v", untrusted)
		}
		mustEcho(t, swarm.Add(node.Config{Providers: []proto.DID{node.Anyone}}))
	})
}

func TestALocalNodeIsTrustedOnlyWhileItIsListed(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		swarm.DefaultTrust = true
		var listed atomic.Pointer[[]string]
		listed.Store(new([]string))
		caller := swarm.Start(node.Config{Local: func() []string { return *listed.Load() }})
		time.Sleep(time.Minute)
		star := swarm.Start(echoStar("late"))
		listed.Store(new(star.Addrs()))
		time.Sleep(3 * time.Second)
		mustEcho(t, caller)
		listed.Store(new([]string))
		time.Sleep(3 * time.Second)
		if caller.Caller().Trusts(star.DID()) {
			t.Error("it is still trusted")
		}
	})
}

func TestAnObserverOnAnOpenNetworkLearnsOfNoOtherMember(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		var seen record
		swarm.Hub = swarm.Start(node.Config{Hub: true, Home: node.HomeNetwork{Relay: node.RelayOpen}})
		swarm.Hub.Host().Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, conn network.Conn) { fmt.Fprint(&seen, conn.RemotePeer()) }})
		observer := swarm.Add(node.Config{Hub: true})
		for _, topic := range []string{proto.TopicAdvertise, proto.TopicOffer, proto.TopicBid, proto.TopicAssign, proto.TopicReputation} {
			if err := errors.Join(observer.PubSub().UnregisterTopicValidator(topic),
				observer.PubSub().RegisterTopicValidator(topic, func(_ context.Context, _ peer.ID, message *pubsub.Message) bool {
					_, _ = seen.Write(append([]byte(message.GetFrom()), message.Data...))
					return true
				})); err != nil {
				t.Fatal(err)
			}
		}
		hub := swarm.Start(node.Config{Hub: true, Token: newToken(t)})
		token := invite(t, hub)
		satellite := with(node.Config{Service: missiontest.NewSatellite(missiontest.Identity), Allow: []proto.DID{proto.NewIdentity().DID()}}, token)
		hidden := []*nodetest.Member{hub, swarm.Start(satellite), swarm.Start(with(echoStar("hidden"), token)), swarm.Start(node.Config{Token: token})}
		config := with(echoStar(""), token)
		config.MemberTags, config.Providers = []string{"members-only"}, []proto.DID{node.Anyone}
		both := swarm.Add(config)
		time.Sleep(time.Minute)

		outsider := swarm.Add(node.Config{})
		mustEcho(t, outsider)
		for _, star := range []*nodetest.Member{both, hidden[2]} {
			for _, caller := range []*nodetest.Member{both, hidden[3]} {
				// Watching forces an auction, whose messages name both parties.
				want := mission.Want{Providers: []proto.DID{star.DID()}, Watch: func(proto.Signed) {}}
				if _, err := caller.Caller().Chat(t.Context(), want, missiontest.Question("hi"), nil); err != nil {
					t.Fatal(err)
				}
			}
		}
		interrogate := func() {
			_ = observer.Host().Connect(t.Context(), infoOf(both))
			time.Sleep(time.Second)
			for _, member := range append(hidden, both) {
				stream, err := observer.Host().NewStream(t.Context(), both.Host().ID(), "/ipfs/kad/1.0.0")
				if err != nil {
					t.Fatal(err)
				}
				var reply dhtpb.Message
				_, _ = protodelim.MarshalTo(stream, dhtpb.NewMessage(dhtpb.Message_FIND_NODE, []byte(member.Host().ID()), 0))
				if err := protodelim.UnmarshalFrom(bufio.NewReader(stream), &reply); err != nil {
					t.Fatal(err)
				}
				fmt.Fprint(&seen, dhtpb.PBPeersToPeerInfos(reply.CloserPeers), observer.Host().Peerstore().Addrs(both.Host().ID()))
				if record, err := observer.LookupBeacon(t.Context(), member.DID()); err == nil {
					fmt.Fprint(&seen, record)
				}
			}
		}
		interrogate()
		private, _ := hidden[3].Roster().Peer(both.DID())
		if !strings.Contains(private.Addrs.String(), hub.Host().ID().String()) || !slices.Contains(private.Beacon.GetProvider().GetTags(), "members-only") {
			t.Errorf("members do not see what is meant for them: %v", private)
		}
		if err := both.SetToken(nil); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		interrogate()

		if seen.count(string(both.DID())) == 0 || seen.count(swarm.Hub.Host().ID().String()) == 0 {
			t.Fatal("the observer has seen no gossip, or no DHT")
		}
		secrets := []string{"members-only", token.ID()}
		for _, member := range hidden {
			secrets = append(secrets, string(member.DID()), string(member.Host().ID()), member.Host().ID().String())
			if len(member.Addrs()) > 0 {
				secrets = append(secrets, member.Host().Addrs()[0].String())
			}
		}
		for _, secret := range secrets {
			if seen.count(secret) > 0 {
				t.Errorf("the observer has seen %q", secret)
			}
		}
		if listed, _ := outsider.Roster().Peer(both.DID()); listed.Beacon == nil || listed.Beacon.GetProvider().GetName() != "fhsnode star" {
			t.Errorf("outsiders see %v", listed.Beacon)
		}
	})
}

func TestAllowOpensOrClosesAMember(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		guest := proto.NewIdentity()
		hub := swarm.Start(node.Config{Hub: true, Token: newToken(t), Allow: []proto.DID{guest.DID()}})
		config := with(echoStar("star"), invite(t, hub))
		config.Allow = hub.Config.Allow
		star := joined(t, swarm.Start(config))
		time.Sleep(5 * time.Second)
		mustEcho(t, joined(t, swarm.Start(node.Config{Identity: guest, Bootstrap: hub.Addrs()})))
		star.Stop()

		config.Allow = []proto.DID{node.Anyone}
		star = swarm.Start(config)
		mustEcho(t, joined(t, swarm.Start(node.Config{Bootstrap: star.Addrs()})))
		star.Stop()

		config.Allow, config.Bootstrap = []proto.DID{node.Members}, swarm.Hub.Addrs()
		star = joined(t, swarm.Start(config))
		time.Sleep(time.Minute)
		mustEcho(t, joined(t, swarm.Start(node.Config{Token: config.Token})))
		if ask(t, swarm.Add(node.Config{})) == nil || swarm.Hub.Lists(star) {
			t.Error("a closed member serves, or advertises on, the open network")
		}
	})
}

func TestATokenNeverShowsItsSecretByAccident(t *testing.T) {
	token := newToken(t, "/ip4/192.168.1.9/tcp/4002/ws")
	text := token.Reveal()
	again, err := node.ParseToken(" " + text[:30] + "\r\n" + text[30:] + "\n")
	if err != nil || again.ID() != token.ID() || !slices.Equal(again.Addrs(), token.Addrs()) || again.Derive("a") != token.Derive("a") || token.Derive("a") == token.Derive("b") {
		t.Fatalf("read back as %v, %v", again, err)
	}
	var shown record
	fmt.Fprintf(&shown, "%v %+v %#v %#v %x", token, node.Config{Token: token}, token, *token, token)
	shown.log().Info("", "token", token)
	_ = json.NewEncoder(&shown).Encode(token)
	secret, _ := base64.RawURLEncoding.DecodeString(text[5:13])
	for _, form := range []string{text[5:13], fmt.Sprintf("%x", secret), strings.Trim(fmt.Sprintf("%d", secret), "[]"), fmt.Sprintf("%#x, %#x, %#x", secret[0], secret[1], secret[2])} {
		if shown.count(form) > 0 {
			t.Errorf("the secret is shown as %s", form)
		}
	}
	for i := range text {
		for _, damaged := range []string{text[:i], text[:i] + string(text[i]^1) + text[i+1:]} {
			if _, err := node.ParseToken(damaged); err == nil || strings.Contains(err.Error(), text[5:13]) {
				t.Fatalf("damage at %d: %v", i, err)
			}
		}
	}
	if _, err := node.New(node.Config{Token: &node.Token{}}); err == nil {
		t.Error("an empty Token makes a swarm")
	}
}
