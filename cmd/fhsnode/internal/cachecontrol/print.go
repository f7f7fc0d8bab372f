package cachecontrol

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"

	"github.com/fhsnode/fhsnode/cachegossip"
)

// PrintStats writes stats for a person. They hold no free text from a peer.
func PrintStats(out io.Writer, stats cachegossip.Stats) error {
	const mebibyte = 1 << 20
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "mesh tag\t%s\nqspec\t%s\npeers\t%d\n", stats.Tag, stats.QSpec, stats.Peers)
	fmt.Fprintf(w, "size\t%.1f of %.1f MiB\n", float64(stats.Bytes)/mebibyte, float64(stats.MaxBytes)/mebibyte)
	fmt.Fprintf(w, "stored\t%d written here, %d by gossip, %d by repair; %d evicted\n", stats.Written, stats.Gossiped, stats.Repaired, stats.Evicted)
	if stats.DiskFailing {
		fmt.Fprint(w, "disk\twrites are failing; the node's log says why\n")
	}

	fmt.Fprint(w, "\nTIER\tENTRIES\tHITS\tMISSES\n")
	printTier := func(name cachegossip.Tier, tier cachegossip.TierStats) {
		fmt.Fprintf(w, "%s\t%d of %d\t%d\t%d\n", name, tier.Entries, tier.Cap, tier.Hits, tier.Misses)
	}
	printTier(cachegossip.Fano7, stats.Fano7)
	printTier(cachegossip.Monster196884, stats.Monster196884)
	printTier(cachegossip.Aeon66, stats.Aeon66)

	fmt.Fprint(w, "\nWRITER\tENTRIES\tSTATE\n")
	for _, writer := range stats.Writers {
		state := "not trusted"
		if writer.Trusted {
			state = "trusted"
		}
		fmt.Fprintf(w, "%s\t%d\t%s\n", writer.DID, writer.Entries, state)
	}

	if len(stats.Refused) > 0 {
		fmt.Fprint(w, "\nREFUSED\tCOUNT\n")
	}
	for _, reason := range slices.Sorted(maps.Keys(stats.Refused)) {
		fmt.Fprintf(w, "%s\t%d\n", reason, stats.Refused[reason])
	}
	return w.Flush()
}
