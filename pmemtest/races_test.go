package pmemtest_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/pmemtest"
	"github.com/pmemkit/pmem/walfile"
)

// A journal is a walfile with record n in sector n, from 1.
const (
	writerCount = 4
	appendsEach = 5
	recordSize  = 512
	journalSize = (1 + writerCount*appendsEach) * recordSize
)

type journal struct {
	*walfile.File
	mu      sync.Mutex // orders the writes
	written atomic.Int64

	syncMu sync.Mutex
	synced atomic.Int64
	dirty  atomic.Bool
}

func record(n int64) []byte { return bytes.Repeat([]byte{byte(n)}, recordSize) }

func (j *journal) put(n int64) error {
	_, err := j.WriteAt(record(n), n*recordSize)
	return err
}

// add writes the next record, and returns its number.
func (j *journal) add() (int64, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	n := j.written.Load() + 1
	err := j.put(n)
	j.written.Store(n)
	j.dirty.Store(true)
	return n, err
}

// appendAll has each of some goroutines commit its records, and acknowledge them. The caller's is one of them.
func appendAll(m *pmemtest.Machine, goroutines int, commit func() (int64, error)) error {
	appendSome := func() error {
		for range appendsEach {
			n, err := commit()
			if err != nil {
				return err
			}
			m.Ack(int(n))
		}
		return nil
	}
	var others sync.WaitGroup
	errs := make([]error, goroutines)
	for i := 1; i < goroutines; i++ {
		others.Go(func() { errs[i] = appendSome() })
	}
	errs[0] = appendSome()
	others.Wait()
	return errors.Join(errs...)
}

// journalProgram requires every record up to the highest that commit has returned.
func journalProgram(on medium, goroutines int, commit func(j *journal, faulty bool) (int64, error)) program {
	return func(faulty bool) pmemtest.Test {
		return pmemtest.Test{
			Work: func(m *pmemtest.Machine) error {
				f, err := walfile.Create(on(m, "journal"), journalSize, nil)
				if err != nil {
					return err
				}
				defer f.Close()
				j := &journal{File: f}
				return appendAll(m, goroutines, func() (int64, error) { return commit(j, faulty) })
			},
			Check: func(m *pmemtest.Machine, acked int) error { return checkJournal(on(m, "journal"), acked) },
		}
	}
}

func checkJournal(path string, acked int) error {
	f, err := walfile.Open(path, &walfile.Options{ReadOnly: true})
	if errors.Is(err, fs.ErrNotExist) && acked == 0 {
		return nil
	}
	if err != nil {
		return err
	}
	defer f.Close()
	got := make([]byte, recordSize)
	for n := int64(1); n <= int64(acked); n++ {
		if _, err := f.ReadAt(got, n*recordSize); err != nil {
			return err
		}
		if !bytes.Equal(got, record(n)) {
			return fmt.Errorf("record %d is gone", n)
		}
	}
	return nil
}

func neverSyncs(j *journal, faulty bool) (int64, error) {
	n, err := j.add()
	if faulty {
		return n, err
	}
	return n, errors.Join(err, j.Sync())
}

func syncsBeforeWriting(j *journal, faulty bool) (int64, error) {
	if err := j.Sync(); err != nil {
		return 0, err
	}
	return neverSyncs(j, faulty)
}

func readsWatermarkAfterSync(j *journal, faulty bool) (int64, error) {
	n, err := j.add()
	j.syncMu.Lock()
	defer j.syncMu.Unlock()
	if err != nil || j.synced.Load() >= n {
		return n, err
	}
	covered := j.written.Load()
	err = j.Sync()
	if faulty {
		covered = j.written.Load()
	}
	j.synced.Store(covered)
	return n, err
}

func clearsDirtyAfterSync(j *journal, faulty bool) (int64, error) {
	n, err := j.add()
	j.syncMu.Lock()
	defer j.syncMu.Unlock()
	if err != nil || !j.dirty.Load() {
		return n, err
	}
	j.dirty.Store(false)
	err = j.Sync()
	if faulty {
		j.dirty.Store(false)
	}
	return n, err
}

func trustsASyncUnderWay(j *journal, faulty bool) (int64, error) {
	n, err := j.add()
	leads := j.syncMu.TryLock()
	if !leads {
		j.syncMu.Lock()
	}
	defer j.syncMu.Unlock()
	if faulty && !leads {
		return n, err
	}
	return n, errors.Join(err, j.Sync())
}

func writesOutsideTheLock(j *journal, faulty bool) (int64, error) {
	if !faulty {
		return neverSyncs(j, false)
	}
	n := j.written.Add(1)
	return n, errors.Join(j.put(n), j.Sync())
}

// storesTailOutsideTheLock keeps a count of records in a Region's first word.
func storesTailOutsideTheLock(faulty bool) pmemtest.Test {
	return pmemtest.Test{
		Work: withRegion(func(m *pmemtest.Machine, r *pmem.Region) error {
			var mu sync.Mutex
			var tail int64
			return appendAll(m, writerCount, func() (int64, error) {
				mu.Lock()
				tail++
				n := tail
				_, err := r.WriteAt(record(n)[:64], n*64)
				if faulty {
					mu.Unlock()
				} else {
					defer mu.Unlock()
				}
				return n, errors.Join(err, r.StoreUint64(0, uint64(n)))
			})
		}),
		Check: func(m *pmemtest.Machine, acked int) error {
			return withRegion(func(_ *pmemtest.Machine, r *pmem.Region) error {
				tail, err := r.LoadUint64(0)
				if err == nil && tail < uint64(acked) {
					return fmt.Errorf("the tail is %d", tail)
				}
				return err
			})(m)
		},
	}
}

func withRegion(use func(m *pmemtest.Machine, r *pmem.Region) error) func(*pmemtest.Machine) error {
	return func(m *pmemtest.Machine) error {
		r, err := pmem.Map(m.Pmem("region"), &pmem.Options{Size: 4096})
		if err != nil {
			return err
		}
		return errors.Join(use(m, r), r.Close())
	}
}
