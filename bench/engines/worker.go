//go:build linux

package engines

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

const (
	// loadBytes of values take each engine through several WALs or checkpoints.
	loadBytes      = 32 << 20
	quickLoadBytes = 64 << 10
	loadBatchBytes = 64 << 10
	noiseBytes     = 1 << 20
)

var (
	workers = harness.RegisterWorker("engines", func() harness.Handler[request] { return new(worker) })
	// mappedWAL finds either engine's WAL in a process's mappings.
	mappedWAL = regexp.MustCompile(`(?m)(\.log|-wal)$`)
)

// request asks for a round. A worker's first also opens and loads the database, and has the most clients.
type request struct {
	Engine   string
	Workload workload
	// WALDir is empty for a WAL beside the data.
	Dir, WALDir          string
	Adapter, Pmem, Quick bool
	Clients              int
	Time                 time.Duration
}

// database is a table of rows. Each client has a number, and makes one call at a time.
type database interface {
	// load commits count rows together.
	load(first, count int64, value func(key int64) []byte) error
	// put commits a row durably.
	put(client int, key int64, value []byte) error
	// get returns the size of a row's value, once it has read it.
	get(client int, key int64) (int, error)
	Close() error
}

// worker keeps one database open from round to round.
type worker struct {
	db    database
	size  int
	noise []byte
	rows  atomic.Int64
}

func (w *worker) Handle(r request) (harness.Sample, error) {
	if w.db == nil {
		if err := w.open(r); err != nil {
			return nil, err
		}
	}
	sample, err := w.round(r)
	if err != nil {
		return nil, err
	}
	return sample, errors.Join(w.read(0, w.rows.Load()-1), checkMapping(r), driver.Quiesce(driver.Setup{Dir: r.Dir, Quick: r.Quick}))
}

func (w *worker) open(r request) (err error) {
	w.size, w.noise = r.Workload.Size, make([]byte, noiseBytes+r.Workload.Size)
	rand.Read(w.noise)
	e := engines[slices.IndexFunc(engines, func(e engine) bool { return e.name == r.Engine })]
	if w.db, err = e.open(r); err != nil {
		return err
	}
	total, batch := loadBytes, int64(loadBatchBytes/w.size)
	if r.Quick {
		total = quickLoadBytes
	}
	for err == nil && w.rows.Load() < int64(total/w.size) {
		err = w.db.load(w.rows.Add(batch)-batch, batch, w.value)
	}
	return err
}

// value returns bytes that do not compress, and that differ for nearby n.
func (w *worker) value(n int64) []byte {
	return w.noise[n*int64(w.size+1)%noiseBytes:][:w.size]
}

func (w *worker) read(client int, key int64) error {
	size, err := w.db.get(client, key)
	if err == nil && size != w.size {
		return fmt.Errorf("row %d has %d bytes, not %d", key, size, w.size)
	}
	return err
}

// operation returns what a client does over and over.
func (w *worker) operation(client int, mixed bool) func() error {
	if !mixed {
		return func() error {
			key := w.rows.Add(1) - 1
			return w.db.put(client, key, w.value(key))
		}
	}
	rows := w.rows.Load()
	return func() error {
		key := mathrand.Int64N(rows)
		if mathrand.IntN(2) == 0 {
			return w.read(client, key)
		}
		// SQLite writes nothing for an update that changes nothing.
		return w.db.put(client, key, w.value(mathrand.Int64N(noiseBytes)))
	}
}

func (w *worker) round(r request) (harness.Sample, error) {
	var (
		clients sync.WaitGroup
		total   atomic.Int64
		over    atomic.Bool
	)
	errs := make([]error, r.Clients)
	cpu, start := harness.CPUTime(), time.Now()
	time.AfterFunc(r.Time, func() { over.Store(true) })
	for client := range r.Clients {
		clients.Go(func() {
			operate, count := w.operation(client, r.Workload.Mixed), int64(1)
			err := operate()
			for ; err == nil && !over.Load(); count++ {
				err = operate()
			}
			errs[client] = err
			total.Add(count)
		})
	}
	clients.Wait()
	elapsed, cpu, ops := time.Since(start), harness.CPUTime()-cpu, float64(total.Load())
	return harness.Sample{rate: ops / elapsed.Seconds(), "cpu-ns/op": float64(cpu) / ops}, cmp.Or(errs...)
}

// checkMapping fails if a contender is not what its name says, as an adapter leaves the pmem path without a word.
func checkMapping(r request) error {
	maps, err := os.ReadFile("/proc/self/maps")
	if mapped := mappedWAL.Match(maps); err == nil && mapped != r.Pmem {
		return fmt.Errorf("WAL mapped: got %t, want %t", mapped, r.Pmem)
	}
	return err
}

func (w *worker) Close() error {
	if w.db == nil {
		return nil
	}
	return w.db.Close()
}
