//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// cpuTime is the time that the process's threads have spent on a core.
func cpuTime(p *process) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.cmd.Process.Pid))
	for _, thread := range threads {
		stat, _ := os.ReadFile(thread)
		nanoseconds, _, _ := strings.Cut(string(stat), " ")
		spent, _ := strconv.ParseInt(nanoseconds, 10, 64)
		total += time.Duration(spent)
	}
	return total
}

func residentMegabytes(p *process) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	kibibytes, _ := strconv.ParseFloat(string(regexp.MustCompile(`VmRSS:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	return kibibytes * 1024 / 1e6
}

func medianMillis(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}
