package node

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/network"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/encoding/protowire"
	pb "google.golang.org/protobuf/proto"
)

func packetOf(rpc *pubsubpb.RPC) []byte {
	body, _ := pb.Marshal(rpc)
	return protowire.AppendBytes(nil, body)
}

func published(count, size int) []byte {
	message := &pubsubpb.Message{From: make([]byte, 38), Data: make([]byte, size), Seqno: make([]byte, 8), Topic: new("fhsnode/t"), Signature: make([]byte, 64)}
	return packetOf(&pubsubpb.RPC{Publish: slices.Repeat([]*pubsubpb.Message{message}, count)})
}

// sift returns what gets through, and checks that the budget comes back.
func sift(t *testing.T, budget int64, input []byte) []byte {
	s := &packetStream{
		reader: bufio.NewReader(bytes.NewReader(input)), kind: (*pubsubpb.RPC)(nil), maxSize: 1 << 20,
		budget: semaphore.NewWeighted(budget), dropped: new(counters),
	}
	passed, _ := io.ReadAll(s)
	if s.release(); !s.budget.TryAcquire(budget) {
		t.Error("some of the budget is lost")
	}
	return passed
}

func TestOnlyPacketsThatAreSafeToDecodeGetThrough(t *testing.T) {
	var ids []string
	for i := range 5000 {
		ids = append(ids, fmt.Sprintf("%040d", i))
	}
	next := published(1, 300)
	for name, test := range map[string]struct {
		packet []byte
		budget int64
		passes bool
	}{
		"the largest message":     {published(1, 1<<20-200), 1 << 20, true},
		"a batch":                 {published(1000, 200), 1 << 20, true},
		"the longest list of ids": {packetOf(&pubsubpb.RPC{Control: &pubsubpb.ControlMessage{Ihave: []*pubsubpb.ControlIHave{{MessageIDs: ids}}}}), 1 << 20, true},
		"small, with no budget":   {published(1, 4<<10), 1, true},
		"large, with no budget":   {published(1, 60<<10), 1, false},
		"empty messages":          {packetOf(&pubsubpb.RPC{Publish: slices.Repeat([]*pubsubpb.Message{{}}, 1000)}), 1 << 20, false},
	} {
		input, want := slices.Concat(test.packet, next), next
		if test.passes {
			want = input
		}
		if got := sift(t, test.budget, input); !bytes.Equal(got, want) {
			t.Errorf("%s: %d bytes got through, want %d", name, len(got), len(want))
		}
	}
}

func FuzzPackets(f *testing.F) {
	f.Add(slices.Concat(published(2, 10), []byte{0}, published(1, 9<<10), []byte{5, 1}))
	f.Fuzz(func(t *testing.T, input []byte) {
		if passed := sift(t, 10<<10, input); !bytes.Equal(sift(t, 10<<10, passed), passed) {
			t.Error("what got through is not whole packets")
		}
	})
}

type slowStream struct {
	network.Stream
	perWrite time.Duration
	writes   int
}

func (s *slowStream) Write(packet []byte) (int, error) {
	time.Sleep(s.perWrite)
	s.writes++
	return len(packet), nil
}

func TestOnlyAPeerThatKeepsGossipWaitingLosesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		message, subscription := published(1, 10), packetOf(&pubsubpb.RPC{Subscriptions: []*pubsubpb.RPC_SubOpts{{}}})
		for pause, want := range map[time.Duration]int{0: 11, 200 * time.Millisecond: 100} {
			reader := &slowStream{perWrite: time.Second}
			stream := &laggingStream{Stream: reader}
			for range 100 {
				time.Sleep(pause)
				_, _ = stream.Write(message)
			}
			if _, _ = stream.Write(subscription); reader.writes != want+1 {
				t.Errorf("with %s between writes it got %d packets, want %d messages and the subscription", pause, reader.writes, want)
			}
		}
	})
}
