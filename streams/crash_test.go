package streams_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pmemkit/pmem/internal/testkit/packing"
	"github.com/pmemkit/pmem/pmemtest"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

var crashStates = flag.Int("crash.states", 600, "how many crash states to check")

// history is batches, with checkpoints and steps of reclaiming between them, beside those of the cleaner.
type history struct {
	medium  int
	packing int // the choice for the first Open
	key     []byte
	batches []*streams.Batch
	models  []model // after so many batches
}

func newHistory(seed uint64, batches int) *history {
	h, random := &history{medium: int(seed % 3), models: []model{{}}}, rand.New(rand.NewPCG(seed, 0))
	for len(h.batches) < batches {
		if b, after, refusal := h.models[len(h.batches)].drawBatch(random.IntN, 9000); refusal == nil {
			h.batches, h.models = append(h.batches, b), append(h.models, after)
		}
	}
	return h
}

func (h *history) place(m *pmemtest.Machine) (dir string, opts *wal.Options) {
	opts = small()
	opts.Key = h.key
	packing.Vary(opts, h.packing)
	switch h.medium {
	case 0:
		return m.Pmem("set"), opts
	case 1:
		opts.BufferPath, opts.BufferSize = m.Pmem("buffer"), 64<<10
	}
	return m.Disk("set"), opts
}

func (h *history) work(m *pmemtest.Machine) error {
	set, err := streams.Open(h.place(m))
	if err != nil {
		return err
	}
	for i := 0; i < len(h.batches) && err == nil; i++ {
		if err = set.Commit(h.batches[i]); err == nil {
			m.Ack(i + 1)
		}
		if err == nil && i%7 == 3 {
			err = set.Checkpoint()
		}
		if err == nil && i%5 == 4 {
			err = set.Reclaim()
		}
		if err == nil && i%11 == 10 {
			err = set.ReclaimSegments()
		}
	}
	if err = errors.Join(err, set.Close()); err == nil {
		m.Ack(len(h.batches) + 1)
	}
	return err
}

func (h *history) check(m *pmemtest.Machine, acked int) error {
	dir, opts := h.place(m)
	packing.Vary(opts, h.packing+4) // another compression, and another key
	set, err := streams.Open(dir, opts)
	if err != nil {
		return err
	}
	defer set.Close()
	if acked > len(h.batches) && !set.Log().Recovery().Clean {
		return errors.New("the set was closed, and its log is not")
	}
	got, err := contentsOf(set)
	if acked = min(acked, len(h.batches)); err != nil {
		return err
	}
	if !got.equal(h.models[acked]) && !got.equal(h.models[min(acked+1, len(h.batches))]) {
		return fmt.Errorf("want %v or one batch more, got %v", h.models[acked], got)
	}
	// It takes more, and what it holds outlives reclaiming.
	if err := errors.Join(set.Stream("new").SetMeta("key", nil), set.Reclaim()); err != nil {
		return err
	}
	if again, err := contentsOf(set); err != nil || !again.equal(got) {
		return errors.Join(err, errors.New("reclaiming changed the contents"))
	}
	return nil
}

func TestPowerLoss(t *testing.T) {
	t.Parallel()
	var seed uint64
	states := 0
	for ; states < *crashStates; seed++ {
		h := newHistory(seed, 40)
		h.packing = int((seed + seed/3) % packing.Ways) // each medium meets each compression
		h.key = [][]byte{nil, packing.Key(0)}[seed%2]
		test := pmemtest.Test{Work: h.work, Check: h.check, Seed: seed, States: min(*crashStates/4, 1000), Faults: seed%4 == 3}
		states += pmemtest.Run(t, test).States
	}
	t.Logf("%d states from %d histories", states, seed)
}

// On pmem each barrier is made by the goroutine that asks for it, and so has a site here.
func TestEveryBarrierIsNeeded(t *testing.T) {
	t.Parallel()
	h := newHistory(0, 12)
	assert.Empty(t, pmemtest.Run(t, pmemtest.Test{Work: h.work, Check: h.check, States: 200, Barriers: true}).Unneeded)
}
