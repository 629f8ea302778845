//go:build linux

package harness

import (
	"bytes"
	"os"
	"path/filepath"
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

// Settle waits, for two seconds at most, until this process neither uses the CPU nor waits for a disk.
func Settle() {
	const window = 2 * time.Millisecond
	for deadline := time.Now().Add(2 * time.Second); time.Now().Before(deadline); {
		before := CPUTime()
		time.Sleep(window)
		if CPUTime()-before < window/8 && !anyThreadWaitsForDisk() {
			return
		}
	}
}

func anyThreadWaitsForDisk() bool {
	threads, _ := filepath.Glob("/proc/self/task/*/stat") // The pattern is well formed.
	for _, thread := range threads {
		// A thread that has ended cannot be read, and waits for nothing.
		if stat, _ := os.ReadFile(thread); bytes.Contains(stat, []byte(") D ")) {
			return true
		}
	}
	return false
}

// BlockUntil waits in a system call, as for a device. Go's timers can be a millisecond late.
func BlockUntil(deadline time.Time) {
	for left := time.Until(deadline); left > 0; left = time.Until(deadline) {
		pause := unix.NsecToTimespec(int64(left))
		_ = unix.Nanosleep(&pause, nil) // A signal only sends us round again.
	}
}
