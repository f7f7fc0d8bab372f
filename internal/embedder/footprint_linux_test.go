package embedder

import (
	"context"
	"io"
	"net"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/fhsnode/fhsnode/internal/model/modeltest"
)

func peakMegabytes() float64 {
	peak := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(must(os.ReadFile("/proc/self/status")))
	return must(strconv.ParseFloat(string(peak[1]), 64)) * 1024 / 1e6
}

// BenchmarkFootprint reports the starts and the peak memory at Qwen2.5-0.5B's shape, through
// a first start, a call of words and the longest input.
func BenchmarkFootprint(b *testing.B) {
	dir := b.TempDir()
	if err := modeltest.WriteRandom(dir, modeltest.QwenShape()); err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		debug.FreeOSMemory()
		if err := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0); err != nil { // forgets earlier benchmarks' peak
			b.Fatal(err)
		}
		config := testConfig(b, dir)
		config.Probes = distinct(17, 4)
		start := time.Now()
		e := open(b, config)
		b.ReportMetric(time.Since(start).Seconds(), "first-start-s")
		embed(b, e, append(distinct(callItems, 2), make([]int32, maxInputTokens))...)
		_ = e.Close()
		start = time.Now()
		e = open(b, config)
		b.ReportMetric(time.Since(start).Seconds(), "next-start-s")
		b.ReportMetric(peakMegabytes(), "peak-MB")
		_ = e.Close()
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkWhileBusy reports what others wait for while long inputs fill every core: a round
// trip over loopback, as a ping makes, a word, and a word that follows a cancel.
func BenchmarkWhileBusy(b *testing.B) {
	e := open(b, testConfig(b, modeltest.SmolLM2(b)))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	near, far := must(net.Dial("tcp", listener.Addr().String())), must(listener.Accept())
	defer near.Close()
	defer far.Close()
	go func() { _, _ = io.Copy(far, far) }()
	for b.Loop() {
		var load sync.WaitGroup
		ctx, cancel := context.WithCancel(b.Context())
		load.Go(func() { _, _ = e.Embed(ctx, distinct(callItems, maxInputTokens)) })
		var trips []float64
		for range 100 {
			time.Sleep(5 * time.Millisecond)
			start, ping := time.Now(), []byte{1}
			must(near.Write(ping))
			must(near.Read(ping))
			trips = append(trips, time.Since(start).Seconds()*1000)
		}
		slices.Sort(trips)
		b.ReportMetric(trips[len(trips)/2], "median-ping-ms")
		b.ReportMetric(slices.Max(trips), "worst-ping-ms")
		start := time.Now()
		embed(b, e, []int32{1000})
		b.ReportMetric(time.Since(start).Seconds()*1000, "word-ms")
		start = time.Now()
		cancel()
		embed(b, e, []int32{1000})
		b.ReportMetric(time.Since(start).Seconds()*1000, "word-after-cancel-ms")
		load.Wait()
	}
	b.ReportMetric(0, "ns/op")
}
