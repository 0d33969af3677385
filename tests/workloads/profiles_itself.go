// Writes cpu.pprof and heap.pprof with Go's own profiler.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
)

var kept [][]byte

func cpuMicroseconds() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return (usage.Utime.Nano() + usage.Stime.Nano()) / 1000
}

func main() {
	cpu, _ := os.Create("cpu.pprof")
	heap, _ := os.Create("heap.pprof")

	pprof.StartCPUProfile(cpu)
	for cpuMicroseconds() < 200000 {
		kept = append(kept[:len(kept)%16], make([]byte, 1<<20))
	}
	pprof.StopCPUProfile()
	runtime.GC()
	pprof.WriteHeapProfile(heap)
}
