package writer

import (
	"cmp"
	"context"
	"math"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pmemkit/pmem/internal/invariant"
	"github.com/pmemkit/pmem/wal/internal/pack"
	"github.com/pmemkit/pmem/wal/internal/reader"
	"github.com/pmemkit/pmem/wal/internal/store"

	"github.com/stretchr/testify/assert"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

func init() { invariant.Enabled = true }

const grouped, inline = false, true

// stubLog is a queue, and the medium and the space that it drives.
type stubLog struct {
	*queue
	stub stubMedium

	t                   *testing.T
	roomErr, publishErr error
	beforeRoom          func(size int64)
}

type limits struct {
	RecordSize int
	LiveBytes  int64
	Delay      time.Duration
}

type stubSpace struct{ *stubLog }

func (s stubSpace) publish(durable format.Position) error {
	assert.Equal(s.t, s.stub.records+1, durable.Index, "only what is committed is published")
	if s.publishErr == nil {
		s.catalog.Advance(durable)
	}
	return s.publishErr
}

func (stubSpace) check() error { return nil }

func (s stubSpace) makeRoom(size int64) (int64, error) {
	s.beforeRoom(size)
	assert.Equal(s.t, s.encoder.Next.Index-1, s.published(), "makeRoom comes after all is published")
	return math.MaxInt32, s.roomErr
}

func (*stubMedium) Frames(int64, int64) (medium.Frames, bool) { return medium.Frames{}, false }

type stubMedium struct {
	medium.Medium // a queue calls no other method

	t       *testing.T
	inline  bool
	before  func() error  // runs at the start of each commit
	latency time.Duration // of each commit but the first, which a test may hold
	commits [][]string    // the records of each that succeeded
	records uint64
}

func (s *stubMedium) MaxInline() int64 {
	if s.inline {
		return math.MaxInt64
	}
	return 0
}

func (*stubMedium) Parallel() bool { return false }

func (*stubMedium) Linked() bool { return true }

// Commit decodes buf, and so checks that each record is valid at its offset and has the next index.
func (s *stubMedium) Commit(buf []byte, offset int64, end format.Position) error {
	if err := s.before(); err != nil {
		return err
	}
	if len(s.commits) > 0 {
		time.Sleep(s.latency)
	}
	if !s.inline {
		buf = buf[fileio.BlockPrefix(offset):]
	}
	var records []string
	for at := (format.Position{Offset: offset}); at.Offset < end.Offset; {
		b := buf[at.Offset-offset:]
		h, ok := format.Salt(0).ParseHeader(b, at.Offset)
		if s.records++; !assert.True(s.t, ok && h.Index == s.records, "record %d has the header %+v", s.records, h) {
			break
		}
		records, at = append(records, string(b[format.HeaderSize:][:h.Length])), at.After(h)
	}
	s.commits = append(s.commits, records)
	return nil
}

func newStubLog(t *testing.T, inline bool, limits limits) *stubLog {
	l := &stubLog{t: t, stub: stubMedium{t: t, inline: inline, before: func() error { return nil }}}
	state := format.NewControl(format.LogID{}, format.OwnedBy(""))
	catalog := segment.NewCatalog(nil, state, state.First, segment.Files)
	encoder := &format.Encoder{Next: state.First, Epoch: state.Epoch, Index: format.NewIndex(64 << 20)}
	config := Config{MaxRecordSize: cmp.Or(limits.RecordSize, format.MaxRecordSize), CommitDelay: limits.Delay, Wall: time.Now}
	l.beforeRoom = func(int64) {}
	p := &pipeline{store.NewLatch(), encoder, new(pack.Codec), &l.stub, reader.NewCache(0), stubSpace{l}, catalog}
	l.queue = newQueue(p, config, newRetention(Retention{MaxSize: limits.LiveBytes}, nil))
	return l
}

// simulate runs test on a simulated clock, on which a yield takes a microsecond. A goroutine that
// waits for a mutex stops that clock and synctest.Wait, so such waits are seen by spinUntil.
func simulate(t *testing.T, inline bool, limits limits, test func(*testing.T, *stubLog)) {
	yield = func() { time.Sleep(time.Microsecond) }
	spin = yield
	defer func() { yield, spin = runtime.Gosched, func() {} }()
	synctest.Test(t, func(t *testing.T) { test(t, newStubLog(t, inline, limits)) })
}

func onBothPaths(t *testing.T, limits limits, test func(*testing.T, *stubLog)) {
	t.Run("grouped", func(t *testing.T) { simulate(t, grouped, limits, test) })
	t.Run("inline", func(t *testing.T) { simulate(t, inline, limits, test) })
}

func spinUntil(condition func() bool) {
	for !condition() {
		runtime.Gosched()
	}
}

func elapsed(run func()) time.Duration {
	start := time.Now()
	run()
	return time.Since(start)
}

// published returns the last index that readers can see.
func (l *stubLog) published() uint64 { return l.catalog.View().End().Index - 1 }

type result struct {
	last uint64
	err  error
}

func (l *stubLog) appendIn(ctx context.Context, mode Mode, records ...string) result {
	var batch [][]byte
	for _, record := range records {
		batch = append(batch, []byte(record))
	}
	last, err := l.Append(ctx, batch, mode)
	if err == nil && mode != Async {
		assert.GreaterOrEqual(l.t, l.published(), last, "Append returned before its batch was published")
	}
	return result{last, err}
}

func (l *stubLog) append(mode Mode, records ...string) result {
	return l.appendIn(l.t.Context(), mode, records...)
}

// enqueue starts a grouped append of one record, and returns once that has its index.
func (l *stubLog) enqueue(mode Mode, record string) <-chan result {
	index, done := max(l.groups.given.Load(), 1), make(chan result, 1)
	go func() { done <- l.append(mode, record) }()
	spinUntil(func() bool { return l.groups.has(index) })
	return done
}

// hold starts a commit of the record "held", which stays in the Medium until release gives its outcome.
// Each later commit ends with the next outcome, or succeeds if there is none.
func (l *stubLog) hold() (release func(outcomes ...error)) {
	gate := make(chan error, 2)
	l.stub.before = func() error { return <-gate }
	go l.append(Async, "held")
	synctest.Wait()
	return func(outcomes ...error) {
		for _, err := range outcomes {
			gate <- err
		}
		close(gate)
	}
}

// commitGroupOf commits a group of the given number of writers, whom the next leader then expects.
func (l *stubLog) commitGroupOf(writers int) {
	release := l.hold()
	var results []<-chan result
	for range writers {
		results = append(results, l.enqueue(Lead, "crowd"))
	}
	release()
	for _, done := range results {
		assert.NoError(l.t, (<-done).err)
	}
}

// wait returns how long one more append takes.
func (l *stubLog) wait() time.Duration {
	return elapsed(func() { assert.NoError(l.t, l.append(Lead, "lone").err) })
}
