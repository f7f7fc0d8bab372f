package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// How far, in per cent, a small heap may grow between collections.
const (
	nodeHeapGrowth = 100
	// With less, each reply full of vectors would start a collection.
	embedHeapGrowth = 800
)

// limitGarbage lets a large heap grow by 24 MiB or a tenth between collections, where Go would let it double:
// a node shares a small box with its model. A fixed limit would have a busy node collect without end.
func limitGarbage(smallHeapGrowth int) {
	const headroom, leastGrowth = 24 << 20, 10
	if os.Getenv("GOGC") != "" {
		return
	}
	var retune func(before int)
	retune = func(before int) {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(live)
		percent := min(smallHeapGrowth, max(leastGrowth, int(100*headroom/max(1<<20, live[0].Value.Uint64()))))
		if percent != before {
			debug.SetGCPercent(percent)
		}
		runtime.AddCleanup(new(*byte), retune, percent) // It runs after the next collection.
	}
	retune(0)
}
