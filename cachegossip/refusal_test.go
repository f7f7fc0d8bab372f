package cachegossip

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"testing"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"google.golang.org/protobuf/encoding/protodelim"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/cachegossip/internal/entry"
	"github.com/fhsnode/fhsnode/cachegossip/internal/pb"
	"github.com/fhsnode/fhsnode/cachegossip/internal/spread"
	"github.com/fhsnode/fhsnode/cachegossip/internal/trust"
)

const honest, revoked, unadmitted, faultyPeer = 1, 2, 3, 9

type delivery struct {
	q      Question
	entry  *entry.Entry
	reason entry.Refusal // empty for the one good entry, which proves that the way in works
}

func deliveries(t *testing.T) []delivery {
	var all []delivery
	add := func(reason entry.Refusal, signer int, change func(*entry.Draft)) {
		q := numbered(len(all))
		all = append(all, delivery{q, forge(t, identity(signer), q, "A", change), reason})
	}
	lasting := func(from, to time.Duration) func(*entry.Draft) {
		return func(d *entry.Draft) { d.Created, d.Expires = time.Now().Add(from), time.Now().Add(to) }
	}
	add("", honest, nil)
	add(entry.ErrUnadmitted, unadmitted, nil)
	add(entry.ErrRevoked, revoked, nil)
	add(entry.ErrExpired, honest, lasting(-time.Hour, -time.Second))
	add(entry.ErrFutureDated, honest, lasting(time.Hour, 2*time.Hour))
	add(entry.ErrFutureDated, honest, lasting(0, 1000*24*time.Hour))
	add(entry.ErrOtherMesh, honest, func(d *entry.Draft) { d.Origin.Mesh = entry.MeshOf("another") })
	add(entry.ErrOtherQSpec, honest, func(d *entry.Draft) { d.Origin.QSpec = "none/v1" })
	add(entry.ErrCutOff, honest, func(d *entry.Draft) { d.Body.FinishReason = "length" })
	add(entry.ErrUnopenable, honest, func(d *entry.Draft) { d.Body.QueryTokens = chat("another").Tokens })
	add(entry.ErrBadSignature, unadmitted, func(d *entry.Draft) { d.Origin.Writer = identity(honest).DID() })
	add(entry.ErrBadSignature, honest, nil)
	last := &all[len(all)-1]
	var err error
	last.entry, err = entry.Parse(bytes.Replace(last.entry.Raw, []byte("small"), []byte("large"), 1))
	must(t, err)
	return all
}

// gossiper connects a bare host to target and joins the mesh's topic.
func gossiper(s *sim, n int, target *member) (*member, *pubsub.Topic) {
	m := s.bare(n)
	topic, err := m.pubsub.Join(spread.Topic(target.mesh))
	must(s.t, err)
	must(s.t, m.host.Connect(s.t.Context(), *host.InfoFromHost(target.host)))
	settle()
	return m, topic
}

func gossip(t *testing.T, topic *pubsub.Topic, put *pb.CachePut) {
	data, err := protobuf.Marshal(put)
	must(t, err)
	must(t, topic.Publish(t.Context(), data))
	time.Sleep(time.Millisecond)
}

func entryPut(raw []byte) *pb.CachePut { return &pb.CachePut{Item: &pb.CachePut_Entry{Entry: raw}} }

// serveRepair advertises a bare host that answers every pull with reply.
func serveRepair(s *sim, n int, reply func(network.Stream)) {
	m := s.bare(n)
	m.host.SetStreamHandler(spread.Protocol(entry.MeshOf(DefaultMesh)), func(stream network.Stream) {
		defer stream.Close()
		reply(stream)
		_, _ = io.Copy(io.Discard, stream)
	})
	s.advertise(*host.InfoFromHost(m.host))
}

func TestABadEntryIsNeverServedWhicheverWayItCame(t *testing.T) {
	for way, deliver := range map[string]func(*testing.T, *sim, *member, []delivery) *member{
		"gossip": func(t *testing.T, s *sim, target *member, all []delivery) *member {
			_, topic := gossiper(s, faultyPeer, target)
			for _, d := range all {
				gossip(t, topic, entryPut(d.entry.Raw))
			}
			return target
		},
		"repair": func(t *testing.T, s *sim, target *member, all []delivery) *member {
			for i, d := range all {
				lure := forge(t, identity(honest), d.q, "A", nil).Summary()
				serveRepair(s, 20+i, func(stream network.Stream) {
					_, _ = protodelim.MarshalTo(stream, &pb.Page{Summaries: []*pb.Summary{lure}, Last: true})
					_, _ = protodelim.MarshalTo(stream, entryPut(d.entry.Raw))
				})
			}
			return target
		},
		"import": func(t *testing.T, _ *sim, target *member, all []delivery) *member {
			for _, d := range all {
				if _, err := target.Import(d.entry.Raw, d.q.Tokens, approveAll); Reason(err) != string(d.reason) {
					t.Errorf("got %v, want %s", err, d.reason)
				}
			}
			return target
		},
		"disk": func(t *testing.T, s *sim, target *member, all []delivery) *member {
			target.stop()
			offline := mustOpen(t, target.config)
			for _, d := range all {
				offline.store.PutEntry(d.entry)
			}
			must(t, offline.Close())
			return s.join(0, target.config)
		},
	} {
		t.Run(way, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *sim) {
				target := s.join(0, Config{Trust: dids(honest, revoked)})
				must(t, target.Revoke(identity(revoked).DID()))
				all := deliveries(t)
				target = deliver(t, s, target, all)
				settle()
				wantText(t, target.Cache, all[0].q, "A")
				for _, d := range all[1:] {
					wantText(t, target.Cache, d.q, "")
					if _, ok := target.LookupTokens(d.q.Tokens); ok || target.Stats().Refused[string(d.reason)] == 0 {
						t.Errorf("%s: served %v, refusals %v", d.reason, ok, target.Stats().Refused)
					}
				}
			})
		})
	}
}

func TestOnlyWhatIsVerifiedAndNewIsForwarded(t *testing.T) {
	simulate(t, func(t *testing.T, s *sim) {
		target := s.join(0, Config{Trust: dids(honest)})
		_, behind := gossiper(s, 8, target)
		heard, err := behind.Subscribe()
		must(t, err)
		_, topic := gossiper(s, faultyPeer, target)

		all := deliveries(t)
		forged, err := trust.Sign(identity(unadmitted), trust.Decision{
			Mesh: target.mesh, Admitter: identity(honest).DID(), Writer: identity(unadmitted).DID(), Number: 1, Admitted: true,
		})
		must(t, err)
		gossip(t, topic, &pb.CachePut{Item: &pb.CachePut_Admission{Admission: forged.Raw}})
		marker := forge(t, identity(honest), chat("last"), "A", nil).Raw
		for _, raw := range [][]byte{all[1].entry.Raw, all[len(all)-1].entry.Raw, []byte("junk"), all[0].entry.Raw, all[0].entry.Raw, marker} {
			gossip(t, topic, entryPut(raw))
		}
		for _, want := range [][]byte{all[0].entry.Raw, marker} {
			if message, err := heard.Next(t.Context()); err != nil || !bytes.HasSuffix(message.GetData(), want) {
				t.Fatalf("something else was forwarded (%v)", err)
			}
		}
	})
}

func TestAFloodOfPutsIsRefusedWhileHonestOnesGoOn(t *testing.T) {
	simulate(t, func(t *testing.T, s *sim) {
		target, writer := s.join(0, Config{Trust: dids(honest)}), s.join(honest, Config{})
		_, topic := gossiper(s, faultyPeer, target)
		forged := deliveries(t)[10].entry.Raw
		gossip(t, topic, entryPut(make([]byte, 2*MaxEntrySize)))
		time.Sleep(time.Second)
		const flood = 1500
		for i := range flood {
			gossip(t, topic, entryPut(forged))
			if i == flood-200 {
				put(t, writer.Cache, chat("Q"), "A")
			}
		}
		wantText(t, target.Cache, chat("Q"), "A")
		refused := target.Stats().Refused
		t.Logf("refused: %v", refused)
		if refused["too_large"] != 1 || refused["bad_signature"] > 600 || refused["rate_limited"] < flood-700 {
			t.Error("the flood was not cut short")
		}
	})
}

func TestOversizedRepairTrafficIsRefusedFromItsLength(t *testing.T) {
	simulate(t, func(t *testing.T, s *sim) {
		gigabyte := binary.AppendUvarint(nil, 1<<30)
		lure := forge(t, identity(honest), chat("Q"), "A", nil).Summary()
		serveRepair(s, 20, func(stream network.Stream) { _, _ = stream.Write(gigabyte) })
		serveRepair(s, 21, func(stream network.Stream) {
			_, _ = protodelim.MarshalTo(stream, &pb.Page{Summaries: []*pb.Summary{lure}})
			_, _ = stream.Write(gigabyte)
		})
		serveRepair(s, 22, func(stream network.Stream) {
			_, _ = protodelim.MarshalTo(stream, &pb.Page{Admissions: make([][]byte, 30_000)})
		})
		asker, target := s.bare(faultyPeer), s.join(0, Config{Trust: dids(honest)})
		time.Sleep(time.Second)
		must(t, asker.host.Connect(t.Context(), *host.InfoFromHost(target.host)))
		stream, err := asker.host.NewStream(t.Context(), target.host.ID(), spread.Protocol(target.mesh))
		must(t, err)
		_, _ = stream.Write(gigabyte)
		time.Sleep(100 * time.Millisecond)
		if refused := target.Stats().Refused; refused["too_large"] != 4 {
			t.Errorf("refused: %v", refused)
		}
	})
}

func TestAPeerCannotAskForWhatWasNotOffered(t *testing.T) {
	simulate(t, func(t *testing.T, s *sim) {
		target, asker := s.join(0, Config{}), s.bare(faultyPeer)
		put(t, target.Cache, chat("Q"), "A")
		must(t, asker.host.Connect(t.Context(), *host.InfoFromHost(target.host)))
		for _, indexes := range [][]uint32{{1}, {0, 0}, {1 << 31}} {
			stream, err := asker.host.NewStream(t.Context(), target.host.ID(), spread.Protocol(target.mesh))
			must(t, err)
			_, _ = protodelim.MarshalTo(stream, &pb.Pull{Qspec: DefaultQSpec})
			_, _ = protodelim.MarshalTo(stream, &pb.Want{Indexes: indexes})
			settle()
		}
		if refused := target.Stats().Refused; refused["malformed"] != 3 {
			t.Errorf("refused: %v", refused)
		}
	})
}

func TestStalledPeersDoNotStopRepair(t *testing.T) {
	simulate(t, func(t *testing.T, s *sim) {
		writer := s.join(0, Config{Trust: dids(honest)})
		put(t, writer.Cache, chat("Q"), "A")
		var streams []network.Stream
		for n := 20; n < 32; n++ {
			m := s.bare(n)
			must(t, m.host.Connect(t.Context(), *host.InfoFromHost(writer.host)))
			for range 4 {
				stream, err := m.host.NewStream(t.Context(), writer.host.ID(), spread.Protocol(writer.mesh))
				must(t, err)
				_, _ = stream.Write([]byte{100})
				streams = append(streams, stream)
			}
			serveRepair(s, n+20, func(network.Stream) {})
		}
		reader := s.join(honest, Config{Trust: dids(0)})
		settle()
		wantText(t, reader.Cache, chat("Q"), "A")
		if refused := writer.Stats().Refused; refused["rate_limited"] != 48-16 {
			t.Errorf("refused: %v", refused)
		}
		for _, stream := range streams {
			must(t, stream.SetDeadline(time.Now().Add(spread.Round)))
			if _, err := bufio.NewReader(stream).ReadByte(); err == nil || os.IsTimeout(err) {
				t.Fatalf("a stalled stream was left open: %v", err)
			}
		}
	})
}
