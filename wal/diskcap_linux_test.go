package wal_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

const diskCap = wal.LeastDiskCap

// capTurnsVar says how many times its MaxDiskSize passes through a log. 100 is thorough, and takes a minute.
const capTurnsVar = "PMEMKIT_TEST_CAP_TURNS"

func blocksByInode(dir string) map[uint64]int64 {
	entries, _ := os.ReadDir(dir)
	sizes := map[uint64]int64{}
	for _, entry := range entries {
		var stat syscall.Stat_t
		if syscall.Lstat(filepath.Join(dir, entry.Name()), &stat) == nil {
			sizes[stat.Ino] = stat.Blocks * 512
		}
	}
	return sizes
}

// diskUse looks twice, since one look could count a file that then went, and another that grew into its room.
func diskUse(dir string) (total int64) {
	before := blocksByInode(dir)
	for inode, size := range blocksByInode(dir) {
		total += min(size, before[inode])
	}
	return total
}

// TestDiskSampler is the process that sampleDisk starts.
func TestDiskSampler(t *testing.T) {
	dir := os.Getenv(victimDirVar)
	if dir == "" {
		return
	}
	ended := inBackground(func() error {
		_, err := io.ReadAll(os.Stdin)
		return err
	})
	fmt.Println(victimStarted)
	peak := diskUse(dir)
	for ; len(ended) == 0; time.Sleep(200 * time.Microsecond) {
		peak = max(peak, diskUse(dir))
	}
	require.NoError(t, <-ended)
	fmt.Println(max(peak, diskUse(dir)))
}

// sampleDisk has another process watch dir during work.
func sampleDisk(t *testing.T, dir string, work func()) {
	sampler := startChild(t, "TestDiskSampler", victimDirVar+"="+dir)
	sampler.expect(t, victimStarted)
	work()
	require.NoError(t, sampler.Input.Close())
	line, _ := sampler.Line()
	peak, err := strconv.Atoi(line)
	require.NoError(t, err)
	assert.LessOrEqual(t, peak, diskCap)
	assert.Greater(t, peak, diskCap/2)
}

// largestRecord finds by trial the longest record that a capped log takes.
func largestRecord(t *testing.T) int {
	log, data := openLog(t, testenv.MemDir(t), wal.Options{MaxDiskSize: diskCap, DropOldest: true}), make([]byte, diskCap)
	return sort.Search(diskCap, func(n int) bool {
		_, err := log.Append(data[:n])
		if !errors.Is(err, wal.ErrTooLarge) {
			require.NoError(t, err)
		}
		return err != nil
	}) - 1
}

// passCaps appends records of up to largest bytes, and calls makeRoom when one is refused.
func passCaps(t *testing.T, log *wal.Log, largest int, makeRoom func(size int)) {
	random, data := rand.New(rand.NewPCG(1, 2)), pattern("capped", largest)
	turns, err := strconv.Atoi(cmp.Or(os.Getenv(capTurnsVar), "8"))
	require.NoError(t, err)
	for passed := 0; passed < turns*diskCap; {
		size := random.IntN(largest >> min(random.IntN(60), 4+random.IntN(4)))
		if passed == 0 || random.IntN(300) == 0 {
			size = largest
		}
		_, err := log.Append(data[:size])
		for ; errors.Is(err, wal.ErrFull) && makeRoom != nil; _, err = log.Append(data[:size]) {
			require.NotZero(t, log.Stats().LiveBytes, "an empty log refuses %d bytes: %v", size, err)
			makeRoom(size)
		}
		require.NoError(t, err)
		passed += size
	}
}

func testDiskCap(t *testing.T, root string, options wal.Options) {
	largest := largestRecord(t)
	require.Greater(t, largest, diskCap*3/4)
	for _, policy := range []string{"DropOldest", "DropConsumed", "by hand"} {
		dir := filepath.Join(root, policy)
		options.MaxDiskSize, options.DropOldest, options.DropConsumed = diskCap, policy == "DropOldest", policy == "DropConsumed"
		log := openLog(t, dir, options)
		c := consumerOf(t, log, "c")
		makeRoom := func(size int) {
			s := log.Stats()
			require.GreaterOrEqual(t, s.LiveBytes+int64(size), int64(diskCap/2),
				"%s: %d bytes are refused beside %v", policy, size, log.Segments())
			upTo := s.First + (s.Next-s.First)/4 + 1
			for index := s.First; index < upTo; index++ {
				require.NoError(t, c.Ack(index))
			}
			if !options.DropConsumed {
				require.NoError(t, log.TruncateFront(upTo))
			}
		}
		if options.DropOldest {
			makeRoom = nil
		}
		sampleDisk(t, dir, func() { passCaps(t, log, largest, makeRoom) })
		require.NoError(t, log.Close())
		requireFlawless(t, dir)
	}
}

func TestMaxDiskSizeHolds(t *testing.T) {
	onEachMedium(t, func(t *testing.T, dir string) { testDiskCap(t, dir, wal.Options{}) })
	t.Run("behind a buffer", func(t *testing.T) {
		if testenv.WithForce(t, "1") {
			testDiskCap(t, t.TempDir(), wal.Options{BufferPath: filepath.Join(testenv.MemDir(t), "ring"), BufferSize: 256 << 10})
		}
	})
}

func TestMaxDiskSizeHoldsWithPacks(t *testing.T) {
	for _, keyed := range []bool{false, true} {
		dir, random := testenv.MemDir(t), rand.New(rand.NewPCG(1, 2))
		sampleDisk(t, dir, func() {
			for n := range packings {
				log := openLog(t, dir, withPacking(wal.Options{MaxDiskSize: diskCap, DropOldest: true}, n, keyed))
				for passed := 0; passed < diskCap; {
					data := noise(passed, 1+random.IntN(4000<<random.IntN(6)))
					clear(data[:len(data)*random.IntN(2)/2])
					_, err := log.AppendAsync(slices.Collect(slices.Chunk(data, 8<<random.IntN(14)))...)
					require.NoError(t, err)
					passed += len(data)
				}
				require.NoError(t, log.Close())
			}
		})
		requireFlawless(t, dir)
	}
}

func TestDropOldestKeepsHalfOfMaxDiskSize(t *testing.T) {
	for _, size := range []int{1000, 15_000, 17_000, 31_000, 62_000, 100_000, 200_000, 300_000, 450_000} {
		log := openLog(t, testenv.MemDir(t), wal.Options{MaxDiskSize: diskCap, DropOldest: true})
		for range 4 * diskCap / size {
			before := log.Stats()
			_, err := log.Append(make([]byte, size))
			require.NoError(t, err)
			if after := log.Stats(); after.Dropped > before.Dropped {
				require.GreaterOrEqual(t, before.LiveBytes+int64(size), int64(diskCap/2), "records of %d bytes", size)
			}
		}
		require.NoError(t, log.Close())
	}
}

func TestLoweredMaxDiskSizeHoldsFromTheFirstAppend(t *testing.T) {
	for name, consumers := range map[string]int{"no consumer": 0, "every consumer": wal.MaxConsumers} {
		t.Run(name, func(t *testing.T) {
			dir := testenv.MemDir(t)
			log := openLog(t, dir, wal.Options{MaxDiskSize: 32 * diskCap, Preallocate: 4 * diskCap})
			for i := range consumers {
				consumerOf(t, log, strconv.Itoa(i))
			}
			appendMebibytes(t, log, 5)
			require.NoError(t, log.Close())

			log = openLog(t, dir, wal.Options{MaxDiskSize: diskCap})
			_, err := log.Append(nil)
			require.ErrorIs(t, err, wal.ErrFull)
			require.NoError(t, log.Close())

			log = openLog(t, dir, wal.Options{MaxDiskSize: diskCap, DropOldest: true})
			appendNumbered(t, log, 1)
			sampleDisk(t, dir, func() { passCaps(t, log, 100_000, nil) })
		})
	}
}

func TestMaxDiskSizeHoldsBesidePurgeAndBackup(t *testing.T) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, dir string) {
		log, copied := openLog(t, dir, wal.Options{MaxDiskSize: diskCap, DropOldest: true}), filepath.Join(testenv.MemDir(t), "copy")
		ctx, cancel := context.WithCancel(t.Context())
		var others sync.WaitGroup
		defer others.Wait()
		defer cancel()
		for _, job := range []func() error{
			func() error { return log.Purge(t.Context()) },
			func() error {
				// The appends may outrun it, which is its failure and not the log's.
				_ = log.Backup(ctx, copied, &wal.BackupOptions{BytesPerSecond: 50 * diskCap})
				return os.RemoveAll(copied)
			},
		} {
			others.Go(func() {
				for ctx.Err() == nil && assert.NoError(t, job()) {
					time.Sleep(time.Millisecond)
				}
			})
		}
		sampleDisk(t, dir, func() { passCaps(t, log, 15_000, nil) })
	})
}

func TestConsumersMakeRoomOnAFullDisk(t *testing.T) {
	if testing.Short() {
		t.Skip("fills file systems, which an emulator cannot mount")
	}
	for _, fileSystem := range fileSystemsToFill() {
		t.Run(fileSystem, func(t *testing.T) {
			testenv.OnSmallDisk(t, fileSystem, "", func(disk testenv.SmallDisk) { acknowledgeOnFullDisk(t, disk) })
		})
	}
}

func acknowledgeOnFullDisk(t *testing.T, disk testenv.SmallDisk) {
	const runs, stride = 256, 1 << 40 // so wide that each run takes many bytes
	dir, options := disk.Path("log"), wal.Options{SegmentSize: smallSegment, DropConsumed: true}
	log := openLog(t, dir, options)
	var names []string
	for i := range wal.MaxConsumers {
		names = append(names, fmt.Sprintf("%255d", i))
		consumerOf(t, log, names[i])
	}
	dense := appendNumbered(t, log, 300)
	require.NoError(t, log.Skip((runs+1)*stride))
	disk.Fill(t)
	next := appendUntilFull(t, log)
	disk.Fill(t)
	for _, name := range names {
		c := consumerOf(t, log, name)
		for run := range uint64(runs) {
			require.NoError(t, c.Ack((run+1)*stride))
		}
	}
	requireFullestMeta(t, log)
	want := log.Stats().Consumers
	require.Equal(t, next-1-runs, want[0].Pending)
	require.NoError(t, log.Close())

	disk.Fill(t)
	log = openLog(t, dir, options)
	require.Equal(t, want, log.Stats().Consumers)
	_, err := log.Append(make([]byte, 50_000))
	requireNoSpace(t, err)
	for _, name := range names {
		c := consumerOf(t, log, name)
		for index := uint64(1); index < dense; index++ {
			require.NoError(t, c.Ack(index))
		}
	}
	require.NoError(t, consumerOf(t, log, names[0]).Sync())
	_, err = log.Append(make([]byte, 50_000))
	require.NoError(t, err)
}

func TestDroppedLargeRecordGivesItsRoomBack(t *testing.T) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, dir string) {
		for size := 100_000; size < diskCap*3/4; size += 20_000 {
			log := openLog(t, filepath.Join(dir, strconv.Itoa(size)), wal.Options{MaxDiskSize: diskCap})
			_, err := log.Append(make([]byte, size))
			require.NoError(t, err)
			_, err = log.Append(nil)
			require.NoError(t, errors.Join(err, log.TruncateFront(2)))
			for err == nil {
				_, err = log.Append(make([]byte, 5000))
			}
			require.ErrorIs(t, err, wal.ErrFull)
			assert.GreaterOrEqual(t, log.Stats().LiveBytes, int64(diskCap/2), "after %d bytes", size)
			require.NoError(t, errors.Join(log.Close(), os.RemoveAll(filepath.Join(dir, strconv.Itoa(size)))))
		}
	})
}

func TestDropOldestRefusesNothingWhileOthersDropToo(t *testing.T) {
	log := openLog(t, testenv.MemDir(t), wal.Options{MaxDiskSize: diskCap, DropOldest: true})
	var writers sync.WaitGroup
	for _, size := range []int{3000, 100_000, 500_000} {
		writers.Go(func() {
			data := make([]byte, size)
			for range 300 {
				last, err := log.Append(data)
				if !assert.NoError(t, err) || !assert.NoError(t, log.TruncateFront(last+1)) {
					return
				}
			}
		})
	}
	writers.Wait()
}
