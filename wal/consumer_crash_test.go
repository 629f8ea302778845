package wal_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/pmemtest"
	"github.com/pmemkit/pmem/wal"
)

var queueNames = []string{"keen", "lazy"}

// queueWork uses a queue at random, and reports each step as a line of "event consumer record". No two records are
// alike. An event in -ing comes before its step, and one in -ed after it.
type queueWork struct {
	log    *wal.Log
	random *rand.Rand
	serial int
	report func(line string)
}

func runQueue(dir string, round, steps int, report func(string)) error {
	options := wal.Options{SegmentSize: smallSegment, MaxSize: 96 << 10, DropOldest: true, DropConsumed: true, Logger: quiet}
	log, err := wal.Open(dir, &options)
	if err != nil {
		return err
	}
	w := queueWork{log, rand.New(rand.NewPCG(uint64(round), 1)), round << 20, report}
	for _, name := range queueNames {
		_, failure := log.Consumer(name)
		err = errors.Join(err, failure)
	}
	for ; steps > 0 && err == nil; steps-- {
		err = w.step(queueNames[w.random.IntN(3)/2])
	}
	return errors.Join(err, log.Close())
}

func nameOfRecord(data []byte) string {
	name, _, _ := strings.Cut(string(data[:20]), ";")
	return name
}

// reportFrom reports an event for each record from an index on.
func (w *queueWork) reportFrom(index uint64, event string) {
	for _, next := w.log.Bounds(); index < next; index++ {
		if data, err := w.log.Read(index); err == nil {
			w.report(event + " " + nameOfRecord(data))
		}
	}
}

func (w *queueWork) step(name string) error {
	c, err := w.log.Consumer(name)
	if err != nil {
		return err
	}
	first, next := w.log.Bounds()
	recent := next - w.random.Uint64N(min(next-first, 4)+1)
	switch n := w.random.IntN(40); {
	case n < 22:
		w.serial++
		if _, err = w.log.Append(pattern(fmt.Sprint(w.serial, ";"), 20+w.random.IntN(16000))); err == nil {
			w.report(fmt.Sprint("appended - ", w.serial))
		}
		return err
	case n < 34:
		return w.consume(c, name)
	case n < 37:
		w.reportFrom(recent, "cutting -")
		return w.log.TruncateBack(recent)
	case n == 37:
		w.reportFrom(first, "seeking "+name)
		if err = c.Seek(first); errors.Is(err, wal.ErrNotFound) { // DropConsumed came first
			return nil
		} else if err == nil {
			w.reportFrom(first, "rewound "+name)
		}
		return err
	case n == 38:
		return w.log.Skip(next + 1)
	default:
		return w.log.Reset(recent)
	}
}

// consume acknowledges most of what is pending, last first.
func (w *queueWork) consume(c *wal.Consumer, name string) error {
	records, err := drain(w.log, c)
	var acked []string
	for i := len(records) - 1; i >= 0 && err == nil; i-- {
		if w.random.IntN(4) > 0 {
			acked = append(acked, name+" "+nameOfRecord(records[i].Data))
			w.report("acking " + acked[len(acked)-1])
			err = c.Ack(records[i].Index)
		}
	}
	if err != nil || w.random.IntN(3) == 0 {
		return err
	}
	if err := c.Sync(); err != nil {
		return err
	}
	for _, what := range acked {
		w.report("synced " + what)
	}
	return nil
}

// drain returns all that c delivers, which it knows from a last record that it appends.
func drain(log *wal.Log, c *wal.Consumer) (records []wal.Record, err error) {
	last, err := log.Append(pattern("last;", 20))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), hangLimit)
	defer cancel()
	for r, err := range c.Follow(ctx) {
		records = append(records, r)
		if err != nil || r.Index == last {
			return records, err
		}
	}
	return nil, errors.New("no error ended Follow")
}

// checkQueue compares what a crash has left with the lines that were reported before it.
func checkQueue(dir string, ledger []string) error {
	log, err := wal.Open(dir, &wal.Options{Logger: quiet})
	if err != nil {
		return err
	}
	defer log.Close()
	held := map[string]bool{}
	for index, next := log.Bounds(); index < next; index++ {
		data, err := log.Read(index)
		if err == nil {
			held[nameOfRecord(data)] = true
		} else if !errors.Is(err, wal.ErrGap) {
			return err
		}
	}
	for at, name := range queueNames {
		c, err := log.Consumer(name)
		if err != nil {
			return err
		}
		lost := log.Stats().Consumers[at].Lost
		records, err := drain(log, c)
		if err == nil {
			err = checkDelivery(name, ledger, held, records, lost)
		}
		if err != nil {
			return fmt.Errorf("consumer %s: %w", name, err)
		}
	}
	return nil
}

func checkDelivery(name string, ledger []string, held map[string]bool, records []wal.Record, lost uint64) error {
	owed, acked, synced := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, line := range ledger {
		words := strings.Fields(line)
		if len(words) != 3 {
			return fmt.Errorf("the work failed: %s", line)
		}
		switch record := words[2]; words[0] + " " + words[1] {
		case "appended -":
			owed[record] = true
		case "cutting -":
			delete(owed, record)
		case "acking " + name:
			acked[record] = true
		case "synced " + name:
			synced[record] = true
		case "seeking " + name:
			delete(synced, record)
		case "rewound " + name:
			delete(acked, record)
		}
	}
	delivered := map[string]bool{"last": true}
	for _, r := range records {
		record := nameOfRecord(r.Data)
		if synced[record] && record != "last" {
			return fmt.Errorf("record %d is delivered again after Sync", r.Index)
		}
		delivered[record] = true
	}
	for record := range held {
		if !delivered[record] && !acked[record] {
			return fmt.Errorf("record %s is in the log, and neither acknowledged nor delivered", record)
		}
	}
	var missed uint64
	for record := range owed {
		if !delivered[record] && !acked[record] {
			missed++
		}
	}
	if missed > lost {
		return fmt.Errorf("%d records are missed, and Lost is %d", missed, lost)
	}
	return nil
}

func TestPowerLossCostsAConsumerNothing(t *testing.T) {
	for round, place := range []func(*pmemtest.Machine, string) string{(*pmemtest.Machine).Disk, (*pmemtest.Machine).Pmem} {
		var ledger []string
		pmemtest.Run(t, pmemtest.Test{
			States: 300,
			Work: func(m *pmemtest.Machine) error {
				return runQueue(place(m, "log"), round, 100, func(line string) {
					ledger = append(ledger, line)
					m.Ack(len(ledger))
				})
			},
			Check: func(m *pmemtest.Machine, acked int) error { return checkQueue(place(m, "log"), ledger[:acked]) },
		})
	}
}

func TestKillsCostAConsumerNothing(t *testing.T) {
	if dir := os.Getenv(victimDirVar); dir != "" {
		round, err := strconv.Atoi(os.Getenv(victimRoundVar))
		require.NoError(t, err)
		t.Fatal(runQueue(dir, round, math.MaxInt, func(line string) { fmt.Println(line) }))
	}
	kills, random := 100, rand.New(rand.NewPCG(1, 1))
	if testing.Short() {
		kills = 10
	}
	var dir string
	var ledger []string
	for round := range kills {
		if round%5 == 0 { // or what Lost counts beyond the records would come to hide a miss
			dir, ledger = testenv.MemDir(t), nil
		}
		v := startChild(t, t.Name(), victimDirVar+"="+dir, victimRoundVar+"="+strconv.Itoa(round),
			forceVar+"="+[]string{"", "1"}[round%2])
		require.True(t, v.Await(1+random.IntN(100)))
		time.Sleep(time.Duration(random.IntN(500)) * time.Microsecond)
		ledger = append(ledger, v.Kill(t)...)
		require.Empty(t, v.Complaints.String())

		copied := filepath.Join(dir, "..", filepath.Base(dir)+"-copy") // so that the next writer has to recover too
		require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))
		require.NoError(t, errors.Join(checkQueue(copied, ledger), os.RemoveAll(copied)), "round %d", round)
	}
}
