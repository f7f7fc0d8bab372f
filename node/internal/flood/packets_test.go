package flood

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"slices"
	"testing"

	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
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
		budget: semaphore.NewWeighted(budget), dropped: new(Drops),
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
