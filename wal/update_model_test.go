package wal_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
)

var updateSeeds = flag.Uint64("update-seeds", 8, "how many histories TestUpdatesFollowTheLog plays")

// held is what a log holds. A gap's indexes are not in records.
type held struct {
	first, next uint64
	records     map[uint64]string
	meta        string
}

func (h held) between(first, next uint64) held {
	h.first, h.next, h.records = first, next, maps.Clone(h.records)
	maps.DeleteFunc(h.records, func(index uint64, _ string) bool { return index < first || index >= next })
	return h
}

// labelOf returns the start of a record that a history has made, which is unique.
func labelOf(data []byte) string { return string(data[:min(len(data), 12)]) }

func heldBy(t *testing.T, log *wal.Log) held {
	t.Helper()
	h := held{records: map[uint64]string{}}
	h.first, h.next = log.Bounds()
	for at := h.first; at < h.next; {
		for record, err := range log.Records(at) {
			if gap := new(wal.GapError); errors.As(err, &gap) {
				at = gap.Next
				break
			}
			require.NoError(t, err)
			h.records[record.Index], at = labelOf(record.Data), record.Index+1
		}
	}
	for index, label := range h.records {
		data, err := log.Read(index)
		require.NoError(t, err)
		require.Equal(t, label, labelOf(data))
	}
	meta, _ := log.Meta("key")
	h.meta = string(meta)
	return h
}

// heldIn reads a copy, which must verify without so much as a warning.
func heldIn(t *testing.T, dir string) held {
	t.Helper()
	report, err := wal.Verify(t.Context(), dir, nil)
	require.NoError(t, err)
	require.Empty(t, report.Damage)
	require.Empty(t, report.Warnings)
	log := openLog(t, dir, withKeysFor(t, dir, wal.Options{ReadOnly: true}))
	defer log.Close()
	return heldBy(t, log)
}

// updatedLog is a log, and what it would hold if its front had never been truncated.
type updatedLog struct {
	*rand.Rand
	t       *testing.T
	dir     string
	log     *wal.Log
	past    held
	first   uint64
	made    int
	inBatch map[string]bool // the records that are not the first of their batch
	resets  int
	keyed   bool
}

func (u *updatedLog) open() {
	u.log = openLog(u.t, u.dir, withPacking(wal.Options{SegmentSize: smallSegment}, u.IntN(packings), u.keyed))
}

func (u *updatedLog) now() held { return u.past.between(u.first, u.past.next) }

func (u *updatedLog) pick() uint64 {
	return min(max(u.first+u.Uint64N(u.past.next-u.first+3), u.first+1)-1, u.past.next)
}

// change makes one change at random. It truncates the front no further than limit.
func (u *updatedLog) change(limit uint64) {
	var err error
	switch n := u.IntN(24); {
	case n < 12:
		batch := make([][]byte, 1+u.IntN(8))
		for i := range batch {
			u.made++
			batch[i] = pattern(fmt.Sprintf("%011d;", u.made), []int{12, 96, 96, 3000, 20000}[u.IntN(5)])
			copy(batch[i][12:], noise(u.made, len(batch[i])/2))
			u.past.records[u.past.next+uint64(i)] = labelOf(batch[i])
			u.inBatch[labelOf(batch[i])] = i > 0
		}
		_, err = u.log.Append(batch...)
		u.past.next += uint64(len(batch))
	case n < 16:
		u.first = max(u.first, min([]uint64{u.pick(), limit}[u.IntN(2)], limit, u.past.next))
		err = u.log.TruncateFront(u.first)
	case n < 18:
		u.past = u.past.between(u.past.first, u.pick())
		err = u.log.TruncateBack(u.past.next)
	case n < 20:
		u.past.next += 1 + u.Uint64N(5)
		err = u.log.Skip(u.past.next)
	case n < 21 && u.IntN(3) == 0:
		if next := 1 + u.Uint64N(u.past.next+9); next != u.first || next != u.past.next {
			u.first, u.past, u.resets = next, held{next, next, map[uint64]string{}, u.past.meta}, u.resets+1
			err = u.log.Reset(next)
		}
	case n < 22:
		u.past.meta = fmt.Sprint(u.Uint64())
		err = u.log.SetMeta("key", []byte(u.past.meta))
	default:
		require.NoError(u.t, u.log.Close())
		u.open()
	}
	require.NoError(u.t, err)
}

func TestUpdatesFollowTheLog(t *testing.T) {
	t.Parallel()
	for seed := range *updateSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { playUpdates(t, seed) })
	}
}

func playUpdates(t *testing.T, seed uint64) {
	root, history := t.TempDir(), seed%2 == 1
	u := &updatedLog{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, dir: filepath.Join(root, "log"), first: 1, inBatch: map[string]bool{}, keyed: seed%4 >= 2}
	u.past = held{1, 1, map[uint64]string{}, ""}
	u.open()
	dst := filepath.Join(root, "copy")
	var reader *wal.Log // stays open across updates
	var copied held
	var resets int
	for range 25 {
		limit := ^uint64(0)
		if history && reader != nil && u.IntN(8) > 0 {
			limit = copied.next
		}
		for range u.IntN(5) {
			u.change(limit)
		}
		options := wal.BackupOptions{Update: true, History: history, Workers: 1 + u.IntN(3), BlockSize: 4096 << u.IntN(6)}
		if u.IntN(6) == 0 {
			options.Next = max(u.pick(), copied.next)
			for options.Next < u.past.next && options.Next > u.first && u.inBatch[u.past.records[options.Next]] {
				options.Next++
			}
			if options.Next > u.past.next {
				options.Next = 0
			}
		}
		// The log changes in the middle of some updates, and some are given up.
		ctx, cancel := context.WithCancel(t.Context())
		moments, calls, source := []held{u.now()}, u.IntN(8), openLog(t, u.dir, wal.Options{ReadOnly: true})
		options.Progress = func(int64, int64) {
			if calls--; calls == 0 && u.IntN(3) == 0 {
				cancel()
			} else if calls == 0 && options.Next == 0 {
				u.change(limit)
				moments = append(moments, u.now())
			}
		}
		wasReset := u.resets != resets
		err := source.Backup(ctx, dst, &options)
		cancel()
		require.NoError(t, source.Close())
		if _, statErr := os.Stat(dst); errors.Is(statErr, fs.ErrNotExist) {
			require.ErrorIs(t, err, context.Canceled)
			continue
		}
		got := heldIn(t, dst)
		switch {
		case errors.Is(err, context.Canceled):
			for index, label := range u.now().records {
				require.True(t, copied.records[index] != label || got.records[index] == label, "record %d is gone", index)
			}
		case history && errors.Is(err, wal.ErrNotFound):
			require.True(t, u.resets != resets || !continues(copied, u), "%v", err)
			if len(moments) == 1 {
				require.Equal(t, copied, got)
			}
			require.NoError(t, reader.Close())
			require.NoError(t, os.RemoveAll(dst))
			reader, copied = nil, held{}
			continue
		default:
			require.NoError(t, err)
			for i, moment := range moments {
				if options.Next != 0 {
					moment = moment.between(moment.first, min(options.Next, moment.next))
				}
				if history && reader != nil {
					require.False(t, wasReset)
					past := copied.between(copied.first, moment.first)
					maps.Copy(past.records, moment.records)
					moment.first, moment.records = copied.first, past.records
				}
				moments[i] = moment
			}
			require.Contains(t, moments, got)
			if history && u.resets == resets && reader != nil {
				require.Equal(t, u.past.between(got.first, min(got.next, moments[0].next, u.first)).records, got.between(got.first, min(moments[0].next, u.first)).records)
			}
			if reader == nil {
				reader, resets = openLog(t, dst, withKeysFor(t, dst, wal.Options{ReadOnly: true})), u.resets
				if len(moments) > 1 && u.resets > 0 { // which side of a Reset was copied is not known
					require.NoError(t, u.log.Backup(t.Context(), dst, &wal.BackupOptions{Update: true}))
					got = heldIn(t, dst)
				}
			}
		}
		copied = got
		require.Equal(t, got, heldBy(t, reader))
	}
}

// continues reports whether a copy has all of the log's past. A log that starts in or just after a gap may hold no proof of that.
func continues(copied held, u *updatedLog) bool {
	_, afterRecord := u.past.records[u.first-1]
	return afterRecord && u.first <= copied.next && maps.Equal(copied.between(copied.first, u.first).records, u.past.between(copied.first, u.first).records)
}
