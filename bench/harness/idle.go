package harness

import (
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime is the user and system time that this process has used.
func CPUTime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now); err != nil {
		panic(err) // Every kernel that Go runs on has this clock.
	}
	return time.Duration(now.Nano())
}

// Settle waits, for two seconds at most, until this process has stopped using the CPU.
func Settle() {
	const window = 2 * time.Millisecond
	for deadline := time.Now().Add(2 * time.Second); time.Now().Before(deadline); {
		before := CPUTime()
		time.Sleep(window)
		if CPUTime()-before < window/8 {
			return
		}
	}
}
