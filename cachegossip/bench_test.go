package cachegossip

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
)

func median(samples []time.Duration) float64 {
	slices.Sort(samples)
	return float64(samples[len(samples)/2])
}

// BenchmarkLookupScale compares lookups of random questions in a cache of 4,096 entries and one of 100,000.
// Nearly every hit is a cold one: read from the store, verified and decrypted.
func BenchmarkLookupScale(b *testing.B) {
	sizes := [2]int{4096, 100_000}
	var caches [2]*Cache
	for i, size := range sizes {
		caches[i] = mustOpen(b, Config{MaxEntries: size, MaxBytes: 1 << 30})
		defer caches[i].Close()
		for n := range size {
			put(b, caches[i], numbered(n), strings.Repeat("word ", 20))
		}
		must(b, caches[i].flush())
	}
	random := rand.New(rand.NewPCG(1, 2))
	var hits, misses [2][]time.Duration
	timed := func(c *Cache, n int, want bool) time.Duration {
		q, start := numbered(n), time.Now()
		if _, ok := c.Lookup(q); ok != want {
			b.Fatalf("question %d: hit is %v", n, ok)
		}
		return time.Since(start)
	}
	for b.Loop() {
		for i, size := range sizes {
			hits[i] = append(hits[i], timed(caches[i], random.IntN(size), true))
			misses[i] = append(misses[i], timed(caches[i], size+random.IntN(size), false))
		}
	}
	b.ReportMetric(median(hits[0])/1e3, "µs/hit-4096")
	b.ReportMetric(median(hits[1])/1e3, "µs/hit-100000")
	b.ReportMetric(median(hits[1])/median(hits[0]), "hit-ratio")
	b.ReportMetric(median(misses[0])/1e3, "µs/miss-4096")
	b.ReportMetric(median(misses[1])/median(misses[0]), "miss-ratio")
}

// BenchmarkStoreScale compares what each entry costs in a cache of 4,096 and in one of ten times as many:
// to put it into a full cache, to keep it in memory, and to load it at the start.
func BenchmarkStoreScale(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	const puts = 2000
	var costs [2]map[string]float64
	sizes := [2]int{4096, 40_960}
	for b.Loop() {
		for i, size := range sizes {
			config, empty := Config{Dir: b.TempDir(), MaxEntries: size, MaxBytes: 1 << 30}, heap()
			c := mustOpen(b, config)
			var start time.Time
			for n := range size + puts {
				if n == size {
					must(b, c.flush())
					start = time.Now()
				}
				put(b, c, numbered(n), strings.Repeat("word ", 20))
			}
			must(b, c.flush())
			costs[i] = map[string]float64{"µs/put": time.Since(start).Seconds() * 1e6 / puts, "B/entry": (heap() - empty) / float64(size)}
			must(b, c.Close())
			start = time.Now()
			c = mustOpen(b, config)
			costs[i]["µs/entry-loaded"] = time.Since(start).Seconds() * 1e6 / float64(size)
			must(b, c.Close())
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, usual := range costs[0] {
		b.ReportMetric(usual, unit)
		b.ReportMetric(costs[1][unit]/usual, unit+"-ratio")
	}
}

// BenchmarkLookupLength shows how a hit and a miss grow with the prompt.
func BenchmarkLookupLength(b *testing.B) {
	for _, tokens := range []int{300, 3000, 30_000} {
		c := openCache(b, Config{})
		known, unknown := chat(strings.Repeat("word ", tokens)), chat(strings.Repeat("more ", tokens))
		known.Tokens, unknown.Tokens = known.Tokens[:tokens], unknown.Tokens[:tokens] // a token for each word
		put(b, c, known, "A")
		for text, q := range map[string]Question{"A": known, "": unknown} {
			b.Run(fmt.Sprintf("tokens=%d/hit=%t", tokens, text != ""), func(b *testing.B) {
				for b.Loop() {
					wantText(b, c, q, text)
				}
			})
		}
	}
}

// BenchmarkSpread times an entry from Put until fifteen other nodes, on loopback, can all serve it.
func BenchmarkSpread(b *testing.B) {
	const readers = 15
	var hosts []host.Host
	var adverts []peer.AddrInfo
	for n := range 1 + readers {
		h, err := libp2p.New(libp2p.Identity(identity(n).PrivKey()), libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"))
		must(b, err)
		defer h.Close()
		hosts, adverts = append(hosts, h), append(adverts, *host.InfoFromHost(h))
	}
	var caches []*Cache
	for n, h := range hosts {
		router, err := pubsub.NewGossipSub(b.Context(), h, pubsub.WithFloodPublish(true))
		must(b, err)
		c := openCache(b, Config{Identity: identity(n), Trust: dids(0)})
		defer runCache(b, c, Network{Host: h, PubSub: router, Peers: func() []peer.AddrInfo { return adverts }})()
		caches = append(caches, c)
	}
	sent := 0
	spreadOne := func() time.Duration {
		sent++
		q, start := numbered(sent), time.Now()
		put(b, caches[0], q, strings.Repeat("word ", 100))
		for _, c := range caches[1:] {
			for _, ok := c.Lookup(q); !ok; _, ok = c.Lookup(q) {
				time.Sleep(200 * time.Microsecond)
			}
		}
		return time.Since(start)
	}
	spreadOne() // the nodes connect
	var times []time.Duration
	for b.Loop() {
		times = append(times, spreadOne())
		time.Sleep(20 * time.Millisecond) // stays under the rate that peers accept
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(times)/1e6, "ms-median")
	b.ReportMetric(float64(slices.Max(times))/1e6, "ms-worst")
}
