package pmemtest_test

import (
	"errors"
	"flag"
	"fmt"
	"regexp"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/pmemtest"
	"github.com/pmemkit/pmem/walfile"
)

var seeds = flag.Int("seeds", 2, "how many seeds to try each common fault with")

var commonFaults = map[string]program{
	"no Sync on a disk":                   journalProgram(onDisk, 1, neverSyncs),
	"no Sync on pmem":                     journalProgram(onPmem, 1, neverSyncs),
	"Sync before the write":               journalProgram(onDisk, 1, syncsBeforeWriting),
	"a watermark read after the sync":     journalProgram(onDisk, writerCount, readsWatermarkAfterSync),
	"a watermark read late, on pmem":      journalProgram(onPmem, writerCount, readsWatermarkAfterSync),
	"a dirty flag cleared after the sync": journalProgram(onDisk, writerCount, clearsDirtyAfterSync),
	"trust in a sync that is under way":   journalProgram(onDisk, writerCount, trustsASyncUnderWay),
	"a write outside its lock":            journalProgram(onPmem, writerCount, writesOutsideTheLock),
	"a tail stored outside its lock":      storesTailOutsideTheLock,
	"an undo flag cleared too early":      ledgerProgram(clearsFlagBeforeRestoring),
	"an undo that is not persisted":       ledgerProgram(restoresWithoutPersisting),
	"an undo log wiped before its flag":   ledgerProgram(wipesLogBeforeItsFlag),
}

func TestDefaultsFindCommonFaults(t *testing.T) {
	t.Parallel()
	for name, planted := range commonFaults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			found := 0
			for seed := range uint64(*seeds) {
				correct, faulty := planted(false), planted(true)
				correct.Seed, faulty.Seed = seed, seed
				pmemtest.Run(t, correct)
				_, err := pmemtest.Explore(faulty)
				if err != nil {
					require.ErrorAs(t, err, new(*pmemtest.Violation))
					found++
				}
			}
			t.Logf("found with %d of %d seeds", found, *seeds)
			assert.GreaterOrEqual(t, found, max(1, *seeds*19/20))
		})
	}
}

func TestAMethodThatPromisesDurableWritesNeedsNoSync(t *testing.T) {
	t.Parallel()
	pmemtest.Run(t, noteTest(onPmem, func(path string) error {
		f, err := walfile.Create(path, noteSize, &walfile.Options{Method: walfile.PmemDrain})
		if err != nil {
			return err
		}
		_, bodyErr := f.WriteAt(noteBody, bodyAt)
		_, flagErr := f.WriteAt([]byte{1}, flagAt)
		return errors.Join(bodyErr, flagErr, f.Close())
	}))
}

func TestHowManySchedulesRun(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ goroutines, schedules, want int }{{1, 0, 1}, {1, 3, 3}, {2, 0, 12}, {2, 1, 1}} {
		runs := 0
		pmemtest.Run(t, pmemtest.Test{Schedules: c.schedules, Check: acceptAll,
			Work: withRegion(func(m *pmemtest.Machine, r *pmem.Region) error {
				runs++
				return appendAll(m, c.goroutines, func() (int64, error) { return 1, r.StoreUint64(0, 1) })
			}),
		})
		assert.Equal(t, c.want, runs, "%+v", c)
	}
}

func TestSchedulesEndUnderSynctest(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		test := storesTailOutsideTheLock(false)
		test.States = 40
		pmemtest.Run(t, test)
	})
}

// The write that is lost lies between two of another goroutine's, in the same block.
func TestAViolationNamesTheWriter(t *testing.T) {
	t.Parallel()
	for _, on := range []medium{onPmem, onDisk} {
		var site string
		violation := violationOf(t, pmemtest.Test{
			Work: func(m *pmemtest.Machine) error {
				f, err := walfile.Create(on(m, "journal"), journalSize, nil)
				if err != nil {
					return err
				}
				j := &journal{File: f}
				before := j.put(2)
				elsewhere(func() {
					site = nextLine()
					_, err = f.WriteAt(record(1), recordSize)
				})
				after := j.put(3)
				m.Ack(1)
				return errors.Join(before, err, after, f.Close())
			},
			Check: func(m *pmemtest.Machine, acked int) error { return checkJournal(on(m, "journal"), acked) },
		})
		writers := regexp.MustCompile("last written by .*").FindAllString(violation.Error(), -1)
		assert.Equal(t, []string{fmt.Sprintf("last written by goroutine 2 at %s.", site)}, writers)
		assert.Regexp(t, `the Ack at .* in goroutine 1`, violation.Error())
	}
}

func TestAPlainStoreIsNotBlamedOnAnEarlierCall(t *testing.T) {
	t.Parallel()
	overwritten := regionNote(onPmem, func(r *pmem.Region, _ bool) error {
		_, err := r.WriteAt(record(1)[:len(noteBody)], bodyAt)
		copy(r.Bytes()[bodyAt:], noteBody)
		return err
	})
	assert.ErrorContains(t, violationOf(t, overwritten(true)), "No call is known to have written it")
}
