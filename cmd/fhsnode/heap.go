package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// limitGarbage lets a large heap grow by 24 MiB or a tenth between collections, where Go would let it double:
// a node shares a small box with its model. A fixed limit would have a busy node collect without end.
func limitGarbage() {
	if os.Getenv("GOGC") == "" {
		retuneCollector(100)
	}
}

// retuneCollector runs again after each collection.
func retuneCollector(before int) {
	const smallHeap = 24 << 20
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	percent := max(10, int(100*smallHeap/max(smallHeap, live[0].Value.Uint64())))
	if percent != before {
		debug.SetGCPercent(percent)
	}
	runtime.AddCleanup(new(*byte), retuneCollector, percent)
}
