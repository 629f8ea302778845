package etcdraft_test

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/pmemkit/pmem/etcdraft"
	"github.com/pmemkit/pmem/internal/testkit/packing"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/pmemtest"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "60", "rapid.steps": "60", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

var small = &wal.Options{SegmentSize: 64 << 10}

func open(t require.TestingT, dir string, groups ...string) (*streams.Set, []*etcdraft.Storage) {
	return openWith(t, dir, small, groups...)
}

func openWith(t require.TestingT, dir string, opts *wal.Options, groups ...string) (*streams.Set, []*etcdraft.Storage) {
	set, err := streams.Open(dir, opts)
	require.NoError(t, err)
	storages := make([]*etcdraft.Storage, len(groups))
	for i, group := range groups {
		storages[i], err = etcdraft.New(set, group)
		require.NoError(t, err)
	}
	return set, storages
}

func entries(first, count, term uint64) (list []*raftpb.Entry) {
	for index := first; index < first+count; index++ {
		list = append(list, &raftpb.Entry{Index: &index, Term: &term, Data: fmt.Appendf(nil, "%*d", index%7*300, term)})
	}
	return list
}

func hardState(term, vote, commit uint64) *raftpb.HardState {
	return &raftpb.HardState{Term: &term, Vote: &vote, Commit: &commit}
}

func snapshotAt(index, term uint64) *raftpb.Snapshot {
	return &raftpb.Snapshot{Data: fmt.Append(nil, index), Metadata: &raftpb.SnapshotMetadata{Index: &index, Term: &term, ConfState: &raftpb.ConfState{Voters: []uint64{1, term}}}}
}

// describe returns all that a storage shows, around its bounds too.
func describe(s raft.Storage, maxSize uint64) (lines []string) {
	add := func(what string, err error, messages ...proto.Message) {
		for _, m := range messages {
			data, _ := proto.Marshal(m)
			what += fmt.Sprintf(" %q", data)
		}
		//nolint:errorlint // as raft does
		lines = append(lines, fmt.Sprint(what, err, err == raft.ErrCompacted, err == raft.ErrUnavailable))
	}
	hard, conf, err := s.InitialState()
	add("state", err, hard, conf)
	snapshot, err := s.Snapshot()
	add("snapshot", err, snapshot)
	first, _ := s.FirstIndex()
	last, _ := s.LastIndex()
	for index := max(first, 2) - 2; index <= last+1; index++ {
		term, err := s.Term(index)
		add(fmt.Sprint("term of ", index, term), err)
		list, err := s.Entries(index, min(index+3, last+1), maxSize)
		add(fmt.Sprint("entries from ", index, len(list)), err)
		for _, entry := range list {
			add("entry", nil, entry)
		}
	}
	return lines
}

func TestStorageMatchesMemoryStorage(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(testenv.MemDir(t), "set")
	rapid.Check(t, func(t *rapid.T) {
		opts := *small
		opts.Key = rapid.SampledFrom([][]byte{nil, packing.Key(0)}).Draw(t, "key")
		packing.Vary(&opts, rapid.IntRange(0, packing.Ways-1).Draw(t, "packing"))
		set, storages := openWith(t, dir, &opts, "group")
		defer func() { require.NoError(t, errors.Join(set.Close(), os.RemoveAll(dir))) }()
		got, want, term := storages[0], raft.NewMemoryStorage(), uint64(1)
		number := func(t *rapid.T, least, most uint64) uint64 { return rapid.Uint64Range(least, most).Draw(t, "number") }
		// index is from just before the log to so far past its last entry.
		index := func(t *rapid.T, past uint64) uint64 {
			first, _ := want.FirstIndex()
			last, _ := want.LastIndex()
			return last + past - number(t, 0, last+past-(max(first, 3)-3))
		}
		compacted := uint64(0) // by Compact or by ApplySnapshot
		settled := func() uint64 {
			snapshot, _ := want.Snapshot()
			return max(compacted, snapshot.GetMetadata().GetIndex())
		}
		commit := func() uint64 {
			hard, _, _ := want.InitialState()
			return hard.GetCommit()
		}
		setCommit := func(index uint64) {
			hard, _, _ := want.InitialState()
			require.NoError(t, want.SetHardState(hardState(hard.GetTerm(), hard.GetVote(), index)))
		}
		draw := func(t *rapid.T) []*raftpb.Entry {
			first := index(t, 1)
			term += number(t, 0, 1)
			list := append(entries(first, 2, term), entries(first+2, 3, term+number(t, 0, 1))...)[:number(t, 0, 5)]
			snapshot, _ := want.Snapshot()
			if first+uint64(len(list)) <= snapshot.GetMetadata().GetIndex() {
				return nil // raft never cuts below its snapshot, and MemoryStorage would later panic
			}
			return list
		}
		t.Repeat(map[string]func(*rapid.T){
			"Append": func(t *rapid.T) {
				list := draw(t)
				require.Equal(t, want.Append(list), got.Append(list))
			},
			"Save": func(t *rapid.T) {
				var rd raft.Ready
				if last, _ := want.LastIndex(); number(t, 0, 9) == 9 {
					rd.Snapshot = snapshotAt(last+number(t, 1, 9), term)
					require.NoError(t, want.ApplySnapshot(rd.Snapshot))
					compacted = rd.Snapshot.GetMetadata().GetIndex()
				}
				if rd.Entries = draw(t); number(t, 0, 1) == 1 {
					rd.HardState = hardState(term, number(t, 0, 1), index(t, 0))
					require.NoError(t, want.SetHardState(rd.HardState))
				}
				require.NoError(t, errors.Join(want.Append(rd.Entries), got.Save(rd)))
			},
			"SetHardState": func(t *rapid.T) {
				hard := hardState(term, 2, index(t, 0))
				require.Equal(t, want.SetHardState(hard), got.SetHardState(hard))
			},
			"ApplySnapshot": func(t *rapid.T) {
				at := index(t, 2)
				if last, _ := want.LastIndex(); at == 0 && last > 0 {
					t.Skip("MemoryStorage drops the entries")
				}
				err := want.ApplySnapshot(snapshotAt(at, term))
				require.Equal(t, err, got.ApplySnapshot(snapshotAt(at, term)))
				if err == nil {
					compacted = at
				}
			},
			"CreateSnapshot": func(t *rapid.T) {
				at, conf := index(t, 0), []*raftpb.ConfState{nil, {Voters: []uint64{term}}}[number(t, 0, 1)]
				if first, _ := want.FirstIndex(); at+1 < first {
					t.Skip("MemoryStorage may panic")
				}
				wanted, wantErr := want.CreateSnapshot(at, conf, []byte("data"))
				made, err := got.CreateSnapshot(at, conf, []byte("data"))
				require.Equal(t, wantErr, err)
				require.True(t, proto.Equal(raftpb.EnsureSnapshot(wanted), raftpb.EnsureSnapshot(made)))
			},
			"Compact": func(t *rapid.T) {
				at, wantErr := index(t, 0), error(nil)
				if at <= compacted {
					wantErr = raft.ErrCompacted
				}
				_ = want.Compact(at) // it has lost more, at the last reopening
				require.Equal(t, wantErr, got.Compact(at))
				compacted = max(compacted, at)
			},
			"reopen": func(t *rapid.T) {
				require.NoError(t, set.Close())
				snapshot, _ := want.Snapshot()
				_ = want.Compact(snapshot.GetMetadata().GetIndex()) // it may be compacted further
				if last, _ := want.LastIndex(); commit() > last {
					setCommit(settled())
				}
				packing.Vary(&opts, rapid.IntRange(0, packing.Ways-1).Draw(t, "packing"))
				set, storages = openWith(t, dir, &opts, "group")
				got = storages[0]
			},
			"": func(t *rapid.T) {
				if commit() < settled() {
					setCommit(settled())
				}
				maxSize := []uint64{0, 1500, math.MaxUint64}[number(t, 0, 2)]
				require.Equal(t, describe(want, maxSize), describe(got, maxSize))
			},
		})
	})
}

func TestBarriers(t *testing.T) {
	t.Parallel()
	set, groups := open(t, t.TempDir(), "a", "b")
	defer set.Close()
	var seen uint64
	expect := func(commits uint64, err error) {
		t.Helper()
		require.NoError(t, err)
		seen += commits
		require.Equal(t, seen, set.Stats().Log.Commits)
	}
	whole := raft.Ready{Snapshot: snapshotAt(5, 1), Entries: entries(6, 3, 2), HardState: hardState(2, 1, 5)}
	expect(1, etcdraft.SaveAll(etcdraft.Update{Storage: groups[1], Ready: whole}, etcdraft.Update{Storage: groups[0], Ready: whole}))
	expect(0, groups[0].Save(raft.Ready{}))
	expect(0, groups[0].Save(raft.Ready{HardState: hardState(2, 1, 7)}))
	expect(1, groups[0].Compact(7))
	expect(0, groups[0].Sync())
	expect(1, groups[0].Save(raft.Ready{HardState: hardState(2, 3, 7)}))
	expect(1, groups[0].Save(raft.Ready{Entries: entries(8, 2, 3)}))
	expect(0, etcdraft.SaveAll())
}

func TestBadInputChangesNothing(t *testing.T) {
	t.Parallel()
	set, groups := open(t, testenv.MemDir(t), "a", "b")
	defer set.Close()
	otherSet, others := open(t, testenv.MemDir(t), "c")
	defer otherSet.Close()
	a, good := groups[0], raft.Ready{Entries: entries(4, 1, 2), HardState: hardState(2, 1, 1)}
	require.NoError(t, a.Append(entries(1, 3, 1)))
	before := describe(a, 0)
	with := func(s *etcdraft.Storage, rd raft.Ready) error {
		return etcdraft.SaveAll(etcdraft.Update{Storage: a, Ready: good}, etcdraft.Update{Storage: s, Ready: rd})
	}
	_, err := set.Stream("foreign").Append(nil)
	require.NoError(t, err)
	_, foreign := etcdraft.New(set, "foreign")
	_, unnamed := etcdraft.New(set, "")
	_, beyond := a.CreateSnapshot(4, nil, nil)
	for why, err := range map[string]error{
		"leave a gap":        with(groups[1], raft.Ready{Entries: entries(2, 1, 1)}),
		"two updates":        with(a, raft.Ready{}),
		"another set":        with(others[0], raft.Ready{}),
		"no Storage":         with(nil, raft.Ready{}),
		"follows entry":      a.Append(append(entries(2, 1, 2), entries(4, 1, 2)...)),
		"cannot compact":     a.Compact(4),
		"outside the log":    beyond,
		"not a raft group's": foreign,
		"1 to 255 bytes":     unnamed,
	} {
		assert.ErrorIs(t, err, fs.ErrInvalid)
		assert.ErrorContains(t, err, why)
	}
	assert.Equal(t, before, describe(a, 0))
}

// Raft reads while the application's goroutines replace and compact entries.
func TestConcurrentCallers(t *testing.T) {
	t.Parallel()
	set, groups := open(t, testenv.MemDir(t), "a", "b", "c")
	defer set.Close()
	var writers, readers sync.WaitGroup
	done := make(chan struct{})
	for i, s := range groups {
		writers.Go(func() {
			for term := uint64(1); term <= 200; term++ {
				own := etcdraft.Update{Storage: s, Ready: raft.Ready{Entries: entries(term, 4, term)}}
				assert.NoError(t, etcdraft.SaveAll(own, etcdraft.Update{Storage: groups[(i+1)%3]}))
				if term%5 == 0 {
					assert.NoError(t, s.Compact(term-2))
				}
			}
		})
		readers.Go(func() {
			for {
				select {
				case <-done:
					return
				default:
				}
				first, _ := s.FirstIndex()
				last, _ := s.LastIndex()
				list, err := s.Entries(first, last+1, math.MaxUint64)
				assert.Contains(t, []error{nil, raft.ErrCompacted, raft.ErrUnavailable}, err)
				for _, entry := range list { // they are of one moment
					assert.Equal(t, min(entry.GetIndex(), list[len(list)-1].GetTerm()), entry.GetTerm())
				}
			}
		})
	}
	writers.Wait()
	close(done)
	readers.Wait()
}

func TestAReadyIsAtomicUnderPowerLoss(t *testing.T) {
	t.Parallel()
	readys := []raft.Ready{
		{Entries: entries(1, 4, 1), HardState: hardState(1, 1, 0)},
		{Entries: entries(3, 3, 2), HardState: hardState(2, 2, 2)},
		{HardState: hardState(3, 1, 2)},
		{Snapshot: snapshotAt(9, 3), Entries: entries(10, 2, 3), HardState: hardState(3, 1, 9)},
	}
	want := raft.NewMemoryStorage()
	states := []string{fmt.Sprint(describe(want, 0))}
	for _, rd := range readys {
		if rd.Snapshot != nil {
			require.NoError(t, want.ApplySnapshot(rd.Snapshot))
		}
		require.NoError(t, errors.Join(want.Append(rd.Entries), want.SetHardState(rd.HardState)))
		states = append(states, fmt.Sprint(describe(want, 0)))
	}
	use := func(m *pmemtest.Machine, work func(*etcdraft.Storage) error) error {
		set, err := streams.Open(m.Disk("set"), small)
		if err != nil {
			return err
		}
		s, err := etcdraft.New(set, "group")
		if err == nil {
			err = work(s)
		}
		return errors.Join(err, set.Close())
	}
	pmemtest.Run(t, pmemtest.Test{
		States: 300,
		Work: func(m *pmemtest.Machine) error {
			return use(m, func(s *etcdraft.Storage) error {
				for i, rd := range readys {
					if err := s.Save(rd); err != nil {
						return err
					}
					m.Ack(i + 1)
				}
				return nil
			})
		},
		Check: func(m *pmemtest.Machine, acked int) error {
			return use(m, func(s *etcdraft.Storage) error {
				if got := fmt.Sprint(describe(s, 0)); got != states[acked] && got != states[min(acked+1, len(readys))] {
					return fmt.Errorf("after %d Readys: %.500s", acked, got)
				}
				return nil
			})
		},
	})
}

func TestAFullSetCanBeCompacted(t *testing.T) {
	t.Parallel()
	set, err := streams.Open(testenv.MemDir(t), &wal.Options{MaxSize: 64 << 10})
	require.NoError(t, err)
	defer set.Close()
	s, err := etcdraft.New(set, "group")
	require.NoError(t, err)
	next := uint64(0)
	for err == nil {
		next++
		err = s.Append([]*raftpb.Entry{{Index: new(next), Term: new(uint64(1)), Data: make([]byte, 2000/next/next)}})
	}
	require.ErrorIs(t, err, wal.ErrFull)
	require.NoError(t, s.Compact(next/2))
	assert.NoError(t, s.Append(entries(next, 3, 1)))
}

// Most Readys have neither a hard state nor a snapshot.
func TestTheEmptyPartsOfAReadyEraseNothing(t *testing.T) {
	t.Parallel()
	set, groups := open(t, testenv.MemDir(t), "group")
	defer set.Close()
	s := groups[0]
	require.NoError(t, s.Save(raft.Ready{Entries: entries(1, 3, 2), HardState: hardState(2, 1, 1)}))
	before := describe(s, 0)
	assert.NoError(t, errors.Join(s.SetHardState(nil), s.SetHardState(new(raftpb.HardState))))
	assert.Equal(t, raft.ErrSnapOutOfDate, s.ApplySnapshot(nil))
	assert.Equal(t, raft.ErrSnapOutOfDate, s.ApplySnapshot(snapshotAt(0, 0)))
	assert.Equal(t, before, describe(s, 0))
}

func TestAppendDoesNotCutBelowTheSnapshot(t *testing.T) {
	dir := testenv.MemDir(t)
	set, groups := open(t, dir, "a")
	require.NoError(t, groups[0].Append(entries(1, 9, 1)))
	_, err := groups[0].CreateSnapshot(6, &raftpb.ConfState{Voters: []uint64{1}}, nil)
	require.NoError(t, err)
	before := describe(groups[0], 0)
	for _, list := range [][]*raftpb.Entry{entries(3, 1, 2), entries(1, 5, 2)} {
		err := groups[0].Append(list)
		require.ErrorIs(t, err, fs.ErrInvalid)
		require.ErrorContains(t, err, "snapshot at 6")
		require.Equal(t, before, describe(groups[0], 0))
	}
	require.NoError(t, errors.Join(groups[0].Append(entries(7, 1, 2)), set.Close()))
	set, groups = open(t, dir, "a")
	defer set.Close()
	last, err := groups[0].LastIndex()
	require.NoError(t, err)
	require.EqualValues(t, 7, last)
}
