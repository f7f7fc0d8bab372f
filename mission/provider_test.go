package mission_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/mission/missiontest"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/node/nodetest"
	"github.com/fhsnode/fhsnode/proto"
	"github.com/fhsnode/fhsnode/pulse"
)

// bench is one provider and a Navigator that the test plays, in simulated time.
type bench struct {
	*testing.T
	*nodetest.Navigator
	swarm    *nodetest.Swarm
	provider *nodetest.Member
}

func withProvider(t *testing.T, service mission.Service, test func(bench)) {
	t.Helper()
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		provider := swarm.Add(node.Config{Name: "provider", Service: service})
		test(bench{t, swarm.AddNavigator(), swarm, provider})
	})
}

func (b bench) asAnother() bench {
	b.Navigator = b.swarm.AddNavigator()
	return b
}

func question(missionID string) *proto.ChatRequestMessage {
	request := missiontest.Question("a b c")
	request.MissionId = missionID
	return request
}

// begin auctions a chat mission and sends its request.
func (b bench) begin() *nodetest.Stream {
	id := b.Auction(b.NewOffer())
	stream := b.Greet(b.provider)
	stream.Send(question(id))
	return stream
}

func kinds(frames []*proto.Envelope) string {
	var names []string
	for _, frame := range frames {
		fields := frame.ProtoReflect()
		names = append(names, string(fields.WhichOneof(fields.Descriptor().Oneofs().Get(0)).Name()))
	}
	return strings.Join(slices.Compact(names), " ")
}

// ends checks the stream's last frame: its kind, and the start of its error.
func (b bench) ends(stream *nodetest.Stream, kind string, code proto.FhsErrorCode) {
	b.Helper()
	frames := stream.Rest()
	if len(frames) == 0 {
		b.Fatalf("the stream closed with no %s", kind)
	}
	last := frames[len(frames)-1]
	got := last.GetError().GetCode()
	if text := last.GetChatError().GetError() + last.GetToolError().GetError(); text != "" {
		got = proto.ParseError(text).Code
	}
	if kinds(frames[len(frames)-1:]) != kind || got != code {
		b.Errorf("the stream ended with %v, want %s %s", last.Payload, kind, code)
	}
}

func (b bench) completes(stream *nodetest.Stream) { b.Helper(); b.ends(stream, "chat_completed", 0) }

func (b bench) state() mission.ProviderState { return *b.provider.State().Provider }

func after(pause time.Duration) missiontest.Answer {
	return func(ctx context.Context, request *proto.ChatRequestMessage, say func(string)) error {
		select {
		case <-time.After(pause):
			return missiontest.Echo(ctx, request, say)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestAMissionAsANavigatorRunsIt(t *testing.T) {
	withProvider(t, missiontest.NewStar(missiontest.Echo), func(b bench) {
		offer := b.NewOffer()
		bid := b.Offer(offer, time.Second)
		want := &proto.MissionBidMessage{
			MissionId: offer.MissionId, ProviderDid: string(b.provider.DID()), ProviderMultiaddrs: b.provider.Addrs(), ProviderType: "star",
			OfferedCapabilities: []string{"chat"}, OfferedModel: missiontest.Model, ReputationScore: 0.5, TrustLevel: "community",
			EstimatedLatencyMs: bid.GetEstimatedLatencyMs(), Timestamp: bid.GetTimestamp(), Signature: bid.GetSignature(),
		}
		if !pb.Equal(bid, want) {
			b.Fatalf("the bid is %v", bid)
		}
		stream := b.Greet(b.provider)
		stream.Send(question(offer.MissionId))
		time.Sleep(2900 * time.Millisecond) // The stream often arrives before the assignment.
		b.Assign(offer.MissionId, bid.Signer())

		frames, text := stream.Rest(), ""
		for _, frame := range frames {
			text += frame.GetChatDelta().GetDelta()
		}
		if kinds(frames) != "dispatch_ack chat_delta chat_completed" || text != "a b c" || frames[len(frames)-1].GetChatCompleted().Content != text {
			b.Errorf("got %s with %q", kinds(frames), text)
		}
		var update proto.ReputationUpdateMessage
		if !b.Next(proto.TopicReputation, &update, time.Second) || !update.Success || update.ProviderDid != bid.ProviderDid || update.NavigatorDid != bid.ProviderDid {
			b.Errorf("the report is %v", &update)
		}
		// A TypeScript Navigator never closes its side, and runs out of streams unless we reset.
		time.Sleep(3 * time.Second)
		if _, err := stream.Write([]byte{0}); err == nil {
			b.Error("the finished stream was left open")
		}
	})
}

func TestOnlyAnAssignmentOpensAMission(t *testing.T) {
	withProvider(t, missiontest.NewStar(missiontest.Echo), func(b bench) {
		refused := func(by *nodetest.Navigator, id string) {
			b.Helper()
			stream := by.Greet(b.provider)
			stream.Send(question(id))
			b.ends(stream, "chat_error", proto.Unauthorized)
		}
		b.Assign("never offered", b.provider.DID())
		refused(b.Navigator, "never offered")

		lost := b.NewOffer()
		b.Offer(lost, time.Second)
		b.Assign(lost.MissionId, b.swarm.Hub.DID())
		refused(b.Navigator, lost.MissionId)

		stranger := b.swarm.AddNavigator()
		stranger.Assign(lost.MissionId, b.provider.DID())
		refused(stranger, lost.MissionId)
		refused(b.Navigator, lost.MissionId)

		stale := b.Auction(b.NewOffer())
		time.Sleep(61 * time.Second)
		refused(b.Navigator, stale)

		offer := b.NewOffer()
		id := b.Auction(offer)
		refused(stranger, id)
		time.Sleep(59 * time.Second)
		stream := b.Greet(b.provider)
		stream.Send(question(id))
		b.completes(stream)

		if b.Offer(offer, time.Second) != nil {
			b.Error("a replayed offer got a bid")
		}
		b.Assign(id, b.provider.DID())
		refused(b.Navigator, id)
	})
}

func TestForgedOffersGetNoBid(t *testing.T) {
	withProvider(t, missiontest.NewStar(missiontest.Echo), func(b bench) {
		stranger := b.swarm.AddNavigator()
		genuine, _ := b.Identity.Seal(b.NewOffer())
		stranger.Gossip(proto.TopicOffer, genuine) // Its addresses and scope are not signed.
		b.Gossip(proto.TopicOffer, bytes.Replace(genuine, []byte("chat"), []byte("chap"), 1))
		b.Gossip(proto.TopicOffer, []byte("junk"))
		old := b.NewOffer()
		old.Timestamp -= 121_000
		b.Publish(proto.TopicOffer, old)
		time.Sleep(time.Second)
		dropped := b.swarm.Hub.State().DroppedGossip
		if b.state().Bids != 0 || dropped["wrong_author"] != 1 || dropped["invalid"] != 2 || dropped["clock"] != 1 {
			b.Errorf("%d bids; dropped %v", b.state().Bids, dropped)
		}
	})
}

func TestBadHandshakes(t *testing.T) {
	withProvider(t, missiontest.NewStar(missiontest.Echo), func(b bench) {
		frame := func(identity *proto.Identity, dest proto.DID, age time.Duration) []byte {
			encoded, _ := identity.AppendFrame(nil, proto.Header{MessageID: "m", Dest: dest, Timestamp: time.Now().Add(-age).UnixMilli()}, nodetest.Handshake())
			return encoded
		}
		replayed := b.Frame(nodetest.Handshake())
		first := b.Open(b.provider)
		_, _ = first.Write(replayed)
		if reply, _ := first.Receive(); reply.GetHandshakeAck().GetLeaseSeconds() != 30 || reply.GetHandshakeAck().GetHeartbeatSeconds() != 10 {
			b.Fatalf("got %v", reply)
		}
		posing := &proto.Beacon{Provider: &proto.ProviderIdentity{Id: string(b.provider.DID())}}
		for _, test := range []struct {
			frame []byte
			want  proto.FhsErrorCode
		}{
			{replayed, proto.Unauthorized},
			{[]byte{3, 0xff, 0xff, 0xff}, proto.InvalidArguments},
			{binary.AppendUvarint(nil, 1<<30), proto.InvalidArguments},
			{binary.AppendUvarint(nil, 1<<20), proto.InvalidArguments},
			{bytes.Replace(b.Frame(nodetest.Handshake()), []byte("navigator"), []byte("alligator"), 1), proto.InvalidSignature},
			{frame(b.Identity, "", 3*time.Minute), proto.InvalidSignature},
			{frame(proto.NewIdentity(), "", 0), proto.NotIdentified},
			{frame(b.Identity, b.DID(), 0), proto.Unauthorized},
			{b.Frame(question("id")), proto.NotIdentified},
			{b.Frame(&proto.HandshakeMessage{FhsVersion: "7"}), proto.UnsupportedVersion},
			{b.Frame(&proto.HandshakeMessage{FhsVersion: "1", Beacon: posing}), proto.InvalidManifest},
			{[]byte{100, 1}, proto.UpstreamTimeout},
		} {
			stream := b.Open(b.provider)
			_, _ = stream.Write(test.frame)
			b.ends(stream, "error", test.want)
		}
		b.completes(b.begin())
	})
}

// Navigators take a closed stream, or an error frame, after the handshake for success.
func TestEveryFailureAfterTheHandshakeIsAChatError(t *testing.T) {
	var fail func() error
	var log bytes.Buffer
	star := missiontest.NewStar(func(context.Context, *proto.ChatRequestMessage, func(string)) error { return fail() })
	nodetest.Simulate(t, func(t *testing.T, swarm *nodetest.Swarm) {
		provider := swarm.Add(node.Config{Service: star, Log: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
		b := bench{t, swarm.AddNavigator(), swarm, provider}

		fail = func() error { return proto.Errorf(proto.UpstreamTimeout, "the engine quotes a secret prompt") }
		b.ends(b.begin(), "chat_error", proto.UpstreamTimeout)
		fail = func() error { panic("a secret prompt") }
		b.ends(b.begin(), "chat_error", proto.InternalError)
		fail = func() error { return errors.New("dial http://engine.lan") }
		if frames := b.begin().Rest(); frames[len(frames)-1].GetChatError().GetError() != "INTERNAL_ERROR: the provider failed" {
			t.Errorf("got %v", frames)
		}

		stream := b.Greet(provider)
		_, _ = stream.Write([]byte{1, 0xff})
		b.ends(stream, "chat_error", proto.InvalidArguments)

		stream = b.Greet(provider)
		stream.Send(&proto.ToolCallRequestMessage{MissionId: "id"})
		b.ends(stream, "tool_error", proto.UnsupportedCapability)

		request := question(b.Auction(b.NewOffer()))
		request.Model = "another"
		stream = b.Greet(provider)
		stream.Send(request)
		b.ends(stream, "chat_error", proto.UnsupportedCapability)

		id := b.Auction(b.NewOffer())
		star.Change(func(status *mission.Status) { status.Ready = false })
		stream = b.Greet(provider)
		stream.Send(question(id))
		b.ends(stream, "chat_error", proto.UpstreamUnavailable)
	})
	if strings.Contains(log.String(), "secret") {
		t.Errorf("the log holds a prompt:\n%s", &log)
	}
}

func TestPulseAtTheProvider(t *testing.T) {
	// The answer comes between two pings, or their order would be left to chance.
	withProvider(t, missiontest.NewStar(after(10*time.Minute+pulse.Heartbeat/2)), func(b bench) {
		idle := b.Open(b.provider)
		idle.Send(&proto.PingMessage{})
		if reply, _ := idle.Receive(); reply.GetPong() == nil {
			b.Errorf("a ping before the handshake got %v", reply)
		}

		start := time.Now()
		b.ends(b.Greet(b.provider), "chat_error", proto.PeerUnreachable)
		if took := time.Since(start).Round(time.Second); took != pulse.Lease {
			b.Errorf("an idle stream lasted %s", took)
		}

		// Stock Navigators never pulse.
		if frames := b.begin().Rest(); kinds(frames) != "dispatch_ack ping chat_delta chat_completed" || len(frames) < 60 {
			b.Errorf("a silent caller got %d frames: %s", len(frames), kinds(frames))
		}

		start = time.Now()
		stream := b.begin()
		stream.Send(&proto.PingMessage{})
		b.ends(stream, "chat_error", proto.PeerUnreachable)
		if took := time.Since(start).Round(time.Second); took != pulse.Lease {
			b.Errorf("a caller that pulsed and stopped kept its mission for %s", took)
		}
	})
}

func TestLeavingFreesTheSlotWithinASecond(t *testing.T) {
	withProvider(t, missiontest.NewStar(after(time.Hour)), func(b bench) {
		for name, leave := range map[string]func(*nodetest.Stream){
			"cancel": func(s *nodetest.Stream) { s.Send(&proto.ChatCancelMessage{}); b.ends(s, "chat_error", proto.Cancelled) },
			"reset":  func(s *nodetest.Stream) { _ = s.Reset() }, // As the Rust Navigator cancels.
			"close":  func(s *nodetest.Stream) { _ = s.Close() },
		} {
			running, queued := b.begin(), b.begin()
			nodetest.Within(b, time.Second, "two missions", func() bool { return b.state().Running == 1 && b.state().Queued == 1 })
			leave(queued)
			nodetest.Within(b, time.Second, name+" while queued", func() bool { return b.state().Queued == 0 })
			leave(running)
			nodetest.Within(b, time.Second, name+" while running", func() bool { return len(b.state().Missions) == 0 && b.state().Running == 0 })
		}
		if outcomes := b.state().Outcomes; outcomes["CANCELLED"] != 6 {
			b.Errorf("outcomes: %v", outcomes)
		}
	})
}

func TestAFullProviderWithdrawsUntilHalfEmpty(t *testing.T) {
	withProvider(t, missiontest.NewStar(after(10*time.Second)), func(b bench) {
		extra := b.Auction(b.NewOffer()) // A bid reserves nothing.
		var streams []*nodetest.Stream
		for range b.state().Capacity {
			streams = append(streams, b.asAnother().begin())
		}
		nodetest.Within(b, time.Second, "the withdrawal", func() bool { return stateOf(b.Member, b.provider) == beacon.Full })
		stream := b.Greet(b.provider)
		stream.Send(question(extra))
		b.ends(stream, "chat_error", proto.Overloaded)

		b.completes(streams[0])
		if b.Offer(b.NewOffer(), time.Second) != nil || stateOf(b.Member, b.provider) != beacon.Full {
			b.Error("it came back with one place free")
		}
		for _, stream := range streams[1:6] {
			b.completes(stream)
		}
		nodetest.Within(b, time.Second, "the advert", func() bool { return stateOf(b.Member, b.provider) == beacon.Ready })
		if bid := b.Offer(b.NewOffer(), time.Second); bid.GetEstimatedLatencyMs() < 70_000 {
			b.Errorf("behind seven missions of 10 s it bid %v", bid)
		}
	})
}

func TestShutdownLetsMissionsFinish(t *testing.T) {
	withProvider(t, missiontest.NewStar(after(time.Minute)), func(b bench) {
		running, queued, idle := b.begin(), b.begin(), b.Greet(b.provider)
		time.Sleep(time.Second)
		go b.provider.Stop()
		nodetest.Within(b, time.Second, "the withdrawal", func() bool { return stateOf(b.Member, b.provider) == beacon.Stopping })
		if b.Offer(b.NewOffer(), time.Second) != nil {
			b.Error("it bid while stopping")
		}
		b.ends(idle, "chat_error", proto.UpstreamUnavailable)
		b.completes(running)
		b.provider.Abort()
		b.ends(queued, "chat_error", proto.UpstreamUnavailable)
	})
}

func TestDeltasThatWaitShareAFrame(t *testing.T) {
	star := missiontest.NewStar(func(_ context.Context, _ *proto.ChatRequestMessage, say func(string)) error {
		say("\ufeffslow") // TypeScript would drop a frame that starts so.
		time.Sleep(20 * time.Millisecond)
		say(" token")
		time.Sleep(20 * time.Millisecond)
		for range 1000 {
			say(".")
		}
		return nil
	})
	withProvider(t, star, func(b bench) {
		var deltas []string
		for _, frame := range b.begin().Rest() {
			if delta := frame.GetChatDelta(); delta != nil {
				deltas = append(deltas, delta.Delta)
			}
		}
		if len(deltas) > 4 || deltas[0] != "slow" || deltas[1] != " token" || strings.Join(deltas[2:], "") != strings.Repeat(".", 1000) {
			b.Errorf("got %q", deltas)
		}
	})
}

func TestACallerThatNeverReadsHoldsNoSlot(t *testing.T) {
	star := missiontest.NewStar(func(ctx context.Context, _ *proto.ChatRequestMessage, say func(string)) error {
		for ctx.Err() == nil {
			say(strings.Repeat("x", 10_000))
			time.Sleep(200 * time.Millisecond)
		}
		return nil
	})
	withProvider(t, star, func(b bench) {
		b.begin()
		time.Sleep(time.Second)
		nodetest.Within(b, 2*pulse.Lease, "the stalled mission to end", func() bool { return len(b.state().Missions) == 0 })
		if outcomes := b.state().Outcomes; outcomes["PEER_UNREACHABLE"] != 1 {
			b.Errorf("outcomes: %v", outcomes)
		}
	})
}

func TestToolCalls(t *testing.T) {
	withProvider(t, missiontest.NewSatellite(missiontest.Identity), func(b bench) {
		stream := b.Greet(b.provider)
		stream.Send(&proto.ToolListRequestMessage{MissionId: "needs no assignment"})
		if reply, _ := stream.Receive(); len(reply.GetToolListResp().GetTools()) != 1 {
			b.Fatalf("got %v", reply)
		}
		offer := b.NewOffer()
		offer.MissionType, offer.RequiredCapabilities = mission.TypeTool, []string{missiontest.Tool, "test.echo"}
		bid := b.Offer(offer, time.Second)
		if !slices.Equal(bid.GetOfferedCapabilities(), offer.RequiredCapabilities) {
			b.Fatalf("the bid must list every required capability: %v", bid)
		}
		b.Assign(offer.MissionId, bid.Signer())
		large := proto.String(strings.Repeat("x", 1<<20))
		stream.Send(&proto.ToolCallRequestMessage{MissionId: offer.MissionId, ToolCalls: []*proto.ToolCall{
			{Id: "1", Function: &proto.ToolCallFunction{Name: "missing"}},
			{Id: "2", Function: &proto.ToolCallFunction{Name: missiontest.Tool, Arguments: large}},
		}})
		frames := stream.Rest()
		if kinds(frames) != "dispatch_ack tool_error tool_result" {
			b.Fatalf("got %s", kinds(frames))
		}
		failed, result := frames[1].GetToolError(), frames[2].GetToolResult()
		if failed.ToolCallId != "1" || !strings.HasPrefix(failed.Error, "UNSUPPORTED_CAPABILITY: ") || result.ToolCallId != "2" || !pb.Equal(result.Result, large) {
			b.Errorf("got %v, and a result for %q", failed, result.ToolCallId)
		}
	})
}

func TestACancelKeepsTheRemainingToolCallsFromRunning(t *testing.T) {
	var runs atomic.Int32
	satellite := missiontest.NewSatellite(func(ctx context.Context, _ *proto.DynamicValue) (*proto.DynamicValue, error) {
		runs.Add(1)
		<-ctx.Done()
		return nil, ctx.Err()
	})
	withProvider(t, satellite, func(b bench) {
		offer := b.NewOffer()
		offer.MissionType, offer.RequiredCapabilities = mission.TypeTool, []string{missiontest.Tool}
		id, stream := b.Auction(offer), b.Greet(b.provider)
		calls := slices.Repeat([]*proto.ToolCall{{Function: &proto.ToolCallFunction{Name: missiontest.Tool}}}, 40)
		stream.Send(&proto.ToolCallRequestMessage{MissionId: id, ToolCalls: calls})
		time.Sleep(time.Second)
		stream.Send(&proto.ToolCancelMessage{MissionId: id})
		b.ends(stream, "tool_error", proto.Cancelled)
		if runs.Load() != 1 {
			b.Errorf("the tool ran %d times", runs.Load())
		}
	})
}

func TestASlowReaderDoesNotHoldUpAnAbort(t *testing.T) {
	star := missiontest.NewStar(func(_ context.Context, _ *proto.ChatRequestMessage, say func(string)) error {
		say(strings.Repeat("x", 3<<20))
		return nil
	})
	withProvider(t, star, func(b bench) {
		b.begin()
		time.Sleep(time.Second)
		start := time.Now()
		b.provider.Abort()
		if b.provider.Stop(); time.Since(start) > 5*time.Second {
			b.Errorf("it took %s", time.Since(start))
		}
	})
}

// galaxIA's Star always bids 200 ms, and its Navigator takes the lowest bid.
func TestAnIdleStarUnderbidsGalaxIAsAndABusyOneDeclaresItsWait(t *testing.T) {
	withProvider(t, missiontest.NewStar(after(5*time.Second)), func(b bench) {
		latency := func() int32 { return b.Offer(b.NewOffer(), time.Second).GetEstimatedLatencyMs() }
		fresh := latency()
		b.completes(b.begin())
		measured := latency()
		b.begin()
		time.Sleep(100 * time.Millisecond)
		if busy := latency(); fresh <= 0 || measured <= fresh || measured >= 200 || busy < 10_000 {
			b.Errorf("it bid %d ms when new, %d ms when known to be slow, and %d ms when busy", fresh, measured, busy)
		}
	})
}

func TestAProviderNeedsNoLogOrChanged(t *testing.T) {
	provider, err := mission.NewProvider(mission.ProviderConfig{Identity: proto.NewIdentity(), Service: missiontest.NewStar(missiontest.Echo)})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := provider.Run(ctx); err != nil {
		t.Error(err)
	}
}
