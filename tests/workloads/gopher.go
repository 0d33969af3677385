// gopher KIND SECONDS burns CPU at the end of main.main, main.outer and the function named KIND.
package main

import (
	"os"
	"strconv"
	"syscall"
	"time"
)

var sink uint64
var garbage []byte

// It has no frame, so a walk of the frame pointers would lose its caller.
//
//go:noinline
func leaf(value uint64) uint64 {
	for i := 0; i < 2000000; i++ {
		value = value*6364136223846793005 + 1
	}
	return value
}

//go:noinline
func plain() {
	sink = leaf(sink)
}

// The runtime calls the vDSO on another stack.
//
//go:noinline
func clock() {
	for i := 0; i < 10000; i++ {
		sink += uint64(time.Now().Nanosecond())
	}
}

//go:noinline
func allocate() {
	for i := 0; i < 10000; i++ {
		garbage = make([]byte, 1000)
	}
}

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + 1
}

//go:noinline
func request(done chan int) {
	done <- descend(100)
}

// Each new goroutine outgrows its stack, which the runtime copies on the thread's own.
func grow() {
	done := make(chan int)
	for i := 0; i < 100; i++ {
		go request(done)
		<-done
	}
}

var kinds = map[string]func(){"plain": plain, "clock": clock, "allocate": allocate, "grow": grow}

func cpuSeconds() float64 {
	var used syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &used)
	return float64(used.Utime.Nano()+used.Stime.Nano()) / 1e9
}

//go:noinline
func outer(run func(), seconds float64) {
	for end := cpuSeconds() + seconds; cpuSeconds() < end; {
		run()
	}
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[2], 64)
	outer(kinds[os.Args[1]], seconds)
}
