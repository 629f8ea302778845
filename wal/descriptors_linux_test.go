package wal_test

import (
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// withFewDescriptors runs test under pmem_drain and the other methods, each in a process of its own with the given limit.
func withFewDescriptors(t *testing.T, limit uint64, test func(*testing.T, walfile.Method), others ...walfile.Method) {
	for _, method := range append(others, walfile.PmemDrain) {
		t.Run(method.String(), func(t *testing.T) {
			const childVar = "PMEMKIT_TEST_FEW_DESCRIPTORS"
			if os.Getenv(childVar) == "" {
				output, err := testenv.Command(t, t.Name(), childVar+"=1", forceVar+"=1").CombinedOutput()
				require.NoError(t, err, "%s", output)
				return
			}
			var old syscall.Rlimit
			require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &old))
			require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: old.Max}))
			defer func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &old)) }()
			test(t, method)
		})
	}
}

// takeDescriptors opens files until it cannot, and returns how many. They stay open until the test ends.
func takeDescriptors(t *testing.T) (count int) {
	for ; ; count++ {
		file, err := os.Open(os.DevNull)
		if err != nil {
			require.ErrorIs(t, err, syscall.EMFILE)
			return count
		}
		t.Cleanup(func() { _ = file.Close() })
	}
}

// segmentFillers returns records of which a small segment takes only one.
func segmentFillers(n int) (records [][]byte) {
	for i := range n {
		records = append(records, pattern(string(rune('A'+i)), 40_000))
	}
	return records
}

func openWithSegments(t *testing.T, method walfile.Method, records [][]byte) *wal.Log {
	log := openLog(t, testenv.MemDir(t), wal.Options{Method: method, SegmentSize: smallSegment, CacheSize: -1})
	for _, record := range records {
		appendAll(t, log, [][]byte{record})
	}
	return log
}

func TestReplayLeavesTheProgramItsDescriptors(t *testing.T) {
	withFewDescriptors(t, 60, func(t *testing.T, method walfile.Method) {
		records := segmentFillers(50)
		for range 2 {
			requireRecords(t, openWithSegments(t, method, records), records)
		}
		assert.GreaterOrEqual(t, takeDescriptors(t), 5)
	}, walfile.Fdatasync)
}

func TestIdleDescriptorsOfAnyLogAreGivenUp(t *testing.T) {
	withFewDescriptors(t, 80, func(t *testing.T, method walfile.Method) {
		records := segmentFillers(50)
		idle, busy := openWithSegments(t, method, records), openWithSegments(t, method, nil)
		requireRecords(t, idle, records)
		takeDescriptors(t)

		var readers sync.WaitGroup
		defer readers.Wait()
		for range 4 {
			readers.Go(func() {
				for _, err := range idle.Records(1) {
					assert.NoError(t, err)
				}
			})
		}
		for _, record := range records {
			appendAll(t, busy, [][]byte{record})
		}
		requireRecords(t, busy, records)
	}, walfile.Fdatasync)
}

func TestIdleMappingsAreGivenUp(t *testing.T) {
	withFewDescriptors(t, 80, func(t *testing.T, method walfile.Method) {
		records := segmentFillers(20)
		log := openWithSegments(t, method, records)
		takeDescriptors(t)
		requireRecords(t, log, records)
	})
}
