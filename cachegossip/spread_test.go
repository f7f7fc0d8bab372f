package cachegossip

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/fhsnode/fhsnode/cachegossip/internal/spread"
)

func TestAnAnswerReachesPresentLateAndRestartedNodes(t *testing.T) {
	simulate(t, func(t *testing.T, s *sim) {
		trusting := Config{Trust: dids(0)}
		a, b := s.join(0, Config{}), s.join(1, trusting)
		elsewhere := s.join(2, Config{Trust: dids(0), Mesh: "another"})
		settle()
		put(t, a.Cache, chat("first"), "A")
		time.Sleep(100 * time.Millisecond)
		if hit := wantText(t, b.Cache, chat("first"), "A"); hit.Writer != identity(0).DID() || b.Stats().Gossiped != 1 {
			t.Errorf("%+v, %+v", hit, b.Stats())
		}

		b.stop()
		put(t, a.Cache, chat("second"), "B")
		b = s.join(1, b.config)
		wantText(t, b.Cache, chat("first"), "A")
		settle()
		wantText(t, b.Cache, chat("second"), "B")

		a.stop()
		late := s.join(3, trusting)
		settle()
		wantText(t, late.Cache, chat("first"), "A")
		wantText(t, elsewhere.Cache, chat("first"), "")
	})
}

func TestAPrivateMeshTrustsItsMembersAndDealsWithNoStranger(t *testing.T) {
	simulate(t, func(t *testing.T, s *sim) {
		s.stranger, _ = peer.IDFromPrivateKey(identity(9).PrivKey())
		private := Config{Mesh: "secret", Private: true}
		a, b := s.join(0, private), s.join(1, private)
		put(t, a.Cache, chat("Q"), "A")
		settle()
		a.stop()
		b.stop()
		b = s.join(1, b.config)
		wantText(t, b.Cache, chat("Q"), "A")

		late, stranger := s.join(2, private), s.join(9, Config{Mesh: "secret", Trust: dids(0)})
		settle()
		put(t, stranger.Cache, chat("planted"), "B")
		time.Sleep(2 * spread.Round)
		wantText(t, late.Cache, chat("Q"), "A")
		wantText(t, stranger.Cache, chat("Q"), "")
		wantText(t, late.Cache, chat("planted"), "")

		must(t, late.Revoke(identity(0).DID()))
		wantText(t, late.Cache, chat("Q"), "")
	})
}

func TestAdmissionAndRevocationSpread(t *testing.T) {
	simulate(t, func(t *testing.T, s *sim) {
		var log bytes.Buffer
		admitter, writer := s.join(0, Config{}), s.join(1, Config{})
		reader := s.join(2, Config{Trust: dids(0), Log: slog.New(slog.NewTextHandler(&log, nil))})
		settle()
		put(t, writer.Cache, chat("Q"), "A")
		put(t, writer.Cache, chat("R"), "B")
		settle()
		wantText(t, reader.Cache, chat("Q"), "")

		must(t, admitter.Admit(identity(1).DID()))
		settle()
		wantText(t, reader.Cache, chat("Q"), "A")
		away := s.join(3, Config{Trust: dids(0)})
		settle()
		wantText(t, away.Cache, chat("Q"), "A")
		away.stop()

		must(t, admitter.Revoke(identity(1).DID()))
		time.Sleep(100 * time.Millisecond)
		admitter.stop()
		away = s.join(3, away.config)
		settle()
		for _, m := range []*member{reader, away} {
			wantText(t, m.Cache, chat("Q"), "")
			wantText(t, m.Cache, chat("Q "), "")
			if m.Stats().Monster196884.Entries != 0 {
				t.Errorf("%+v", m.Stats())
			}
		}
		reader.stop()
		if strings.Count(log.String(), "fhsnode cache admit "+string(identity(1).DID())) != 1 {
			t.Errorf("the log must give the command once:\n%s", &log)
		}
	})
}

func TestFifteenNodesAgreeAfterLossAndAPartition(t *testing.T) {
	const nodes, perNode = 15, 6
	for name, capacity := range map[string]int{"with room": DefaultMaxEntries, "full": 40} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *sim) {
				var mesh []*member
				for n := range nodes {
					mesh = append(mesh, s.join(n, Config{MaxEntries: capacity, Trust: dids(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14)}))
				}
				settle()
				s.impair(0.3, 0.3, 7)
				for i := range perNode {
					for n, m := range mesh {
						// The last question is the same everywhere, and its answer is not.
						put(t, m.Cache, numbered((perNode-1-i)*(1+n*perNode*perNode)), strings.Repeat(fmt.Sprint(n), 1+100*i))
					}
					time.Sleep(10 * time.Second)
				}
				survey := func() (digests int, stored uint64) {
					distinct := map[string]bool{}
					for _, m := range mesh {
						stats := m.Stats()
						distinct[stats.Digest], stored = true, stored+stats.Gossiped+stats.Repaired
					}
					return len(distinct), stored
				}
				if digests, _ := survey(); digests == 1 {
					t.Fatal("the partition did not hold")
				}

				s.impair(0.3, 0.3, 0)
				healed := time.Now()
				for digests, _ := survey(); digests > 1; digests, _ = survey() {
					if time.Since(healed) > 3*spread.Round {
						t.Fatalf("%d different sets after three rounds", digests)
					}
					time.Sleep(time.Second)
				}
				agreedAfter := time.Since(healed)
				time.Sleep(spread.Round / 2) // exchanges under way finish
				_, stored := survey()
				before := s.repairBytes.Load()
				time.Sleep(2 * spread.Round)
				idleBytes := (s.repairBytes.Load() - before) / nodes / 2
				t.Logf("agreed after %s; then each node sent %d bytes a round", agreedAfter, idleBytes)
				if digests, later := survey(); digests != 1 || later != stored || idleBytes > 4<<10 {
					t.Errorf("then %d more entries moved, leaving %d sets", later-stored, digests)
				}
				winner, _ := mesh[0].Lookup(numbered(0))
				for _, m := range mesh {
					if wantText(t, m.Cache, numbered(0), winner.Text).Text == "" || m.Stats().Monster196884.Entries != min(capacity, nodes*perNode) {
						t.Errorf("%+v", m.Stats())
					}
				}
			})
		})
	}
}

func TestAFullNodeDoesNotFetchWhatItEvicted(t *testing.T) {
	simulate(t, func(t *testing.T, s *sim) {
		large := s.join(0, Config{})
		for i := range 300 {
			put(t, large.Cache, numbered(i), strings.Repeat("A", 1+i*7%900))
		}
		full := s.join(1, Config{Trust: dids(0), MaxEntries: 16})
		settle()
		settled, before := full.Stats(), s.repairBytes.Load()
		if settled.Monster196884.Entries != 16 || settled.Evicted == 0 {
			t.Fatalf("%+v", settled)
		}
		time.Sleep(10 * spread.Round)
		if sent := s.repairBytes.Load() - before; full.Stats().Repaired != settled.Repaired || sent > 10*512 {
			t.Errorf("ten rounds cost %d bytes and %d entries", sent, full.Stats().Repaired-settled.Repaired)
		}
		full.stop()
		full = s.join(1, full.config)
		settle()
		if stats := full.Stats(); stats.Repaired != 0 || stats.Digest != settled.Digest {
			t.Errorf("after a restart: %+v", stats)
		}
	})
}

func TestANewcomerFetchesEachEntryOnce(t *testing.T) {
	simulate(t, func(t *testing.T, s *sim) {
		writer := s.join(0, Config{})
		for i := range 300 {
			put(t, writer.Cache, numbered(i), strings.Repeat("A", 1000))
		}
		for n := 1; n < 4; n++ {
			s.join(n, Config{Trust: dids(0)})
		}
		settle()
		before := s.repairBytes.Load()
		newcomer := s.join(4, Config{Trust: dids(0)})
		settle()
		if stats, sent := newcomer.Stats(), s.repairBytes.Load()-before; stats.Repaired != 300 || sent > stats.Bytes*3/2 {
			t.Errorf("%d bytes were sent for %d entries of %d bytes in all", sent, stats.Repaired, stats.Bytes)
		}
	})
}

func TestDeadAdvertsDoNotCrowdOutATrustedPeer(t *testing.T) {
	simulate(t, func(t *testing.T, s *sim) {
		for n := 50; n < 150; n++ {
			id, err := identity(n).DID().PeerID()
			must(t, err)
			s.advertise(peer.AddrInfo{ID: id, Addrs: []multiaddr.Multiaddr{multiaddr.StringCast(fmt.Sprintf("/ip4/10.0.%d.1/udp/1/quic-v1", n))}})
		}
		writer, reader := s.join(0, Config{}), s.join(1, Config{Trust: dids(0)})
		put(t, writer.Cache, chat("Q"), "A")
		settle()
		wantText(t, reader.Cache, chat("Q"), "A")
		if !reader.host.ConnManager().IsProtected(writer.host.ID(), "") {
			t.Error("the connection is not protected")
		}
	})
}

func TestNothingCanBeReadFromGossipOrFromAStore(t *testing.T) {
	simulate(t, func(t *testing.T, s *sim) {
		const mesh = "a private mesh name"
		writer, carrier := s.join(0, Config{Mesh: mesh}), s.join(1, Config{Mesh: mesh, Trust: dids(0)})
		listener := s.bare(2)
		topic, err := listener.pubsub.Join(spread.Topic(writer.mesh))
		must(t, err)
		heard, err := topic.Subscribe()
		must(t, err)
		must(t, listener.host.Connect(t.Context(), s.advertised()[1]))
		settle()

		q, a := chat("What does my biopsy mean?"), answer("It is entirely benign.")
		put(t, writer.Cache, q, a.Text)
		message, err := heard.Next(t.Context())
		must(t, err)
		queryHash := QueryHash(DefaultQSpec, q.Tokens)
		if _, ok := carrier.LookupHash(queryHash); ok || carrier.Stats().Monster196884.Entries != 1 {
			t.Errorf("the carrier must hold the entry and be unable to open it: %+v", carrier.Stats())
		}
		places := map[string][]byte{"gossip": []byte(message.String() + string(message.GetData())), "the tag": []byte(writer.Tag())}
		for name, m := range map[string]*member{"the writer's store": writer, "the carrier's store": carrier} {
			m.stop()
			places[name], err = os.ReadFile(storePath(m.Cache))
			must(t, err)
		}

		secrets := [][]byte{[]byte("biopsy"), []byte("benign"), []byte(mesh), []byte(queryHash)}
		for _, tokens := range [][]uint32{q.Tokens[6:12], a.Tokens[:6]} {
			var varints, little, big, decimal []byte
			for _, token := range tokens {
				varints, decimal = binary.AppendUvarint(varints, uint64(token)), fmt.Append(decimal, token, ",")
				little, big = binary.LittleEndian.AppendUint32(little, token), binary.BigEndian.AppendUint32(big, token)
			}
			secrets = append(secrets, varints, little, big, decimal)
		}
		for place, content := range places {
			if place != "the tag" && !bytes.Contains(content, []byte(identity(0).DID())) {
				t.Errorf("%s does not hold the entry", place)
			}
			for _, secret := range secrets {
				if bytes.Contains(content, secret) {
					t.Errorf("%s shows %q", place, secret)
				}
			}
		}
	})
}
