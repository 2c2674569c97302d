// The workloads in Go. Usage: peer-go WORKLOAD SIZE PROCS
package main

import (
	"encoding/json"
	"log"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var workloads = map[string]func(size int) outcome{
	"spawn":          timed(spawn),
	"skynet":         timed(func(leaves int) int { return skynet(0, leaves) }),
	"yield":          timed(yield),
	"pingpong":       timed(pingpong),
	"mpmc":           timed(mpmc),
	"mutex":          timed(mutex),
	"sleep-cold":     timed(sleepers),
	"sleep-warm":     sleepWarm,
	"timer-late":     timerLate,
	"parked":         parked,
	"parked-1m":      parked,
	"cold-burst":     coldBurst,
	"reserved-burst": coldBurst,

	"timer-burst":     timerBurst,
	"idle":            idle,
	"hog-spawn":       hogSpawn,
	"block":           timed(block),
	"block-announced": blockAnnounced,
	"syscall":         timed(getppid),

	"http": serve,
}

func main() {
	if len(os.Args) != 4 || workloads[os.Args[1]] == nil {
		log.Fatal("usage: peer-go WORKLOAD SIZE PROCS")
	}
	size := must(strconv.Atoi(os.Args[2]))
	runtime.GOMAXPROCS(must(strconv.Atoi(os.Args[3])))
	// The main goroutine is an ordinary one once the packages are initialised.
	result := workloads[os.Args[1]](size)
	must(os.Stdout.Write(append(must(json.Marshal(result)), '\n')))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// outcome is gmp_bench::Outcome.
type outcome struct {
	Wall     time.Duration   `json:"wall_ns"`
	CPU      time.Duration   `json:"cpu_ns"`
	Checksum int             `json:"checksum"`
	Lateness []time.Duration `json:"lateness_ns,omitempty"`
	Memory   int             `json:"memory_bytes"`
}

// measure times work, which returns the checksum.
func measure(work func() int) outcome {
	cpu, start := cpuTime(), time.Now()
	checksum := work()
	return outcome{Wall: time.Since(start), CPU: cpuTime() - cpu, Checksum: checksum}
}

func timed(work func(size int) int) func(int) outcome {
	return func(size int) outcome { return measure(func() int { return work(size) }) }
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// footprint is resident memory plus page tables, in bytes.
func footprint() (bytes int) {
	for _, line := range strings.Split(string(must(os.ReadFile("/proc/self/status"))), "\n") {
		if strings.HasPrefix(line, "VmRSS:") || strings.HasPrefix(line, "VmPTE:") {
			bytes += 1024 * must(strconv.Atoi(strings.Fields(line)[1]))
		}
	}
	return bytes
}
