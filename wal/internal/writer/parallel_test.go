package writer

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// heldMedium keeps each commit until a test gives its outcome.
type heldMedium struct {
	*stubMedium
	entered chan heldCommit
}

type heldCommit struct {
	header  format.Header
	outcome chan func() error
}

func (*heldMedium) Parallel() bool { return true }

func (m *heldMedium) Commit(buf []byte, offset int64, _ format.Position) error {
	h, ok := format.Salt(0).ParseHeader(buf, offset)
	assert.True(m.t, ok)
	c := heldCommit{h, make(chan func() error)}
	m.entered <- c
	return (<-c.outcome)()
}

// openSpace publishes without the stub's demand that commits come in order.
type openSpace struct{ stubSpace }

func (s openSpace) publish(durable format.Position) error {
	s.catalog.Advance(durable)
	return nil
}

type parallelLog struct {
	*stubLog
	held *heldMedium
}

func inParallel(t *testing.T, test func(*testing.T, parallelLog)) {
	simulate(t, inline, limits{}, func(t *testing.T, l *stubLog) {
		held := &heldMedium{&l.stub, make(chan heldCommit, 2*maxCopiers)}
		l.medium, l.space = held, openSpace{stubSpace{l}}
		l.queue = newQueue(l.pipeline, Config{MaxRecordSize: format.MaxRecordSize, Wall: time.Now}, l.retention)
		test(t, parallelLog{l, held})
	})
}

var errPanicked = errors.New("panicked")

// start begins an append of a record, and returns once that can get no further.
func (l parallelLog) start(size int) <-chan result {
	done := make(chan result, 1)
	go func() {
		defer func() {
			if recover() != nil {
				done <- result{0, errPanicked}
			}
		}()
		done <- l.append(Lead, strings.Repeat("x", size))
	}()
	synctest.Wait()
	return done
}

// reserve fills all places. The last holds a small record.
func (l parallelLog) reserve() (results []<-chan result, commits []heldCommit) {
	for _, size := range []int{minParallel, 3 * minParallel, minParallel, 1} {
		results, commits = append(results, l.start(size)), append(commits, <-l.held.entered)
	}
	return results, commits
}

func (c heldCommit) end(outcome func() error) {
	c.outcome <- outcome
	time.Sleep(time.Millisecond) // past any yield
}

func succeed() error { return nil }

func permutations(n int) [][]int {
	if n == 0 {
		return [][]int{nil}
	}
	var all [][]int
	for _, shorter := range permutations(n - 1) {
		for at := range n {
			all = append(all, slices.Insert(slices.Clone(shorter), at, n-1))
		}
	}
	return all
}

func TestReservationsAreAcknowledgedInOrderHoweverTheyAreFilled(t *testing.T) {
	for _, order := range permutations(maxCopiers) {
		inParallel(t, func(t *testing.T, l parallelLog) {
			results, commits := l.reserve()
			var filled [maxCopiers + 1]bool
			for _, i := range order {
				assert.EqualValues(t, i, commits[i].header.Lag, "it vouches for no unfilled reservation")
				commits[i].end(succeed)
				filled[i] = true
				prefix := slices.Index(filled[:], false)
				require.EqualValues(t, prefix, l.published(), "order %v", order)
				for j, r := range results {
					require.Equal(t, j < prefix, len(r) == 1, "append %d, order %v", j, order)
				}
			}
			for i, r := range results {
				assert.Equal(t, result{last: uint64(i + 1)}, <-r)
			}
		})
	}
}

func TestAppendsAndSlowStepsWaitForReservations(t *testing.T) {
	inParallel(t, func(t *testing.T, l parallelLog) {
		_, commits := l.reserve()
		fifth := l.start(minParallel)
		require.Empty(t, l.held.entered, "there is no place for it")
		commits[0].end(succeed)
		commits = append(commits[1:], <-l.held.entered)
		assert.EqualValues(t, 3, commits[3].header.Lag, "it vouches for the first")

		seen := make(chan uint64, 2)
		go func() {
			at, _ := l.Flush()
			seen <- at.Index - 1
		}()
		go func() { _ = l.exclusive(func() error { seen <- l.published(); return nil }) }()
		for _, c := range slices.Backward(commits) {
			synctest.Wait()
			require.Empty(t, seen)
			c.end(succeed)
		}
		assert.Equal(t, []uint64{5, 5, 5}, []uint64{<-seen, <-seen, (<-fifth).last})
	})
}

func TestAFailedReservationFailsThoseAfterItAndNoneHangs(t *testing.T) {
	for cause, fail := range map[error]func() error{
		syscall.EIO:  func() error { return syscall.EIO },
		errAbandoned: func() error { panic("in the medium") },
	} {
		for _, order := range permutations(maxCopiers) {
			inParallel(t, func(t *testing.T, l parallelLog) {
				results, commits := l.reserve()
				waiting := l.start(minParallel)
				for _, i := range order {
					if i == 1 {
						commits[i].end(fail)
					} else {
						commits[i].end(succeed)
					}
				}
				if len(l.held.entered) > 0 {
					(<-l.held.entered).end(succeed)
				}
				assert.Equal(t, result{last: 1}, <-results[0])
				assert.Error(t, (<-results[1]).err)
				for _, r := range append(results[2:], waiting) {
					assertRefused(t, <-r, store.ErrFailed, cause)
				}
				assert.EqualValues(t, 1, l.published())
			})
		}
	}
}
