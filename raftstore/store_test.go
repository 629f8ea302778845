package raftstore_test

import (
	"flag"
	"io/fs"
	"log/slog"
	"math"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pmemkit/pmem/internal/testkit/packing"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/raftstore"
	"github.com/pmemkit/pmem/raftstore/internal/storetest"
	"github.com/pmemkit/pmem/wal"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line overrides it
	_ = flag.Set("rapid.nofailfile", "true")
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

var anyBytes = rapid.OneOf(
	rapid.Just([]byte(nil)), rapid.SliceOfN(rapid.Byte(), 0, 20),
	rapid.Map(rapid.IntRange(0, 70_000), func(n int) []byte { return make([]byte, n) }))

func drawEntry(t *rapid.T, index uint64) *raft.Log {
	at := time.Unix(rapid.Int64Range(-1<<40, 1<<40).Draw(t, "seconds"), rapid.Int64Range(0, 999_999_999).Draw(t, "nanoseconds"))
	return &raft.Log{
		Index: index, Term: rapid.Uint64().Draw(t, "term"), Type: raft.LogType(rapid.Byte().Draw(t, "type")),
		Data: anyBytes.Draw(t, "data"), Extensions: anyBytes.Draw(t, "extensions"),
		AppendedAt: rapid.SampledFrom([]time.Time{{}, at, at.UTC(), at.In(time.FixedZone("", -12_345))}).Draw(t, "time"),
	}
}

func TestHistoriesMatchInmemStore(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		dir, buffer := testenv.MemDir(t), filepath.Join(testenv.MemDir(t), "buffer")
		var store *raftstore.Store
		key := rapid.SampledFrom([][]byte{nil, packing.Key(0)}).Draw(r, "key")
		reopen := func(r *rapid.T) {
			if store != nil {
				require.NoError(r, store.Close())
			}
			opts := wal.Options{SegmentSize: 64 << 10, Key: key}
			packing.Vary(&opts, rapid.IntRange(0, packing.Ways-1).Draw(r, "packing"))
			if rapid.Bool().Draw(r, "buffered") {
				opts.BufferPath, opts.BufferSize = buffer, 64<<10
			}
			var err error
			store, err = raftstore.Open(dir, &opts)
			require.NoError(r, err)
		}
		reopen(r)
		defer func() { _ = store.Close() }()
		model := raft.NewInmemStore()
		keys := []string{"", "CurrentTerm", "LastVoteCand", "\x00\xff"}
		deleteRange := func(r *rapid.T, low, high uint64) {
			require.NoError(r, store.DeleteRange(low, high))
			// InmemStore takes the range's ends for its own, so it gets only indexes that it has.
			if at := storetest.Ends(r, model); at[1] > 0 && max(low, at[0]) <= min(high, at[1]) {
				require.NoError(r, model.DeleteRange(max(low, at[0]), min(high, at[1])))
			}
		}
		near := func(r *rapid.T) uint64 {
			at := storetest.Ends(r, model)
			return rapid.Uint64Range(max(at[0], 2)-2, at[1]+2).Draw(r, "index")
		}
		storeLogs := func(r *rapid.T) {
			next := storetest.Ends(r, model)[1] + 1
			if next == 1 {
				next = rapid.Uint64Range(1, 1<<40).Draw(r, "start")
			}
			var list []*raft.Log
			for i := range rapid.Uint64Range(0, 5).Draw(r, "count") {
				list = append(list, drawEntry(r, next+i))
			}
			require.NoError(r, model.StoreLogs(list))
			require.NoError(r, store.StoreLogs(list))
		}
		r.Repeat(map[string]func(*rapid.T){
			"store": storeLogs, "store again": storeLogs, "reopen": reopen,
			"delete a prefix": func(r *rapid.T) { deleteRange(r, 0, near(r)) },
			"delete a suffix": func(r *rapid.T) { deleteRange(r, near(r), math.MaxUint64) },
			"set": func(r *rapid.T) {
				key, value := []byte(rapid.SampledFrom(keys).Draw(r, "key")), rapid.SliceOfN(rapid.Byte(), 0, 50).Draw(r, "value")
				require.NoError(r, model.Set(key, value))
				require.NoError(r, store.Set(key, value))
			},
			"set a number": func(r *rapid.T) {
				key, value := []byte(rapid.SampledFrom(keys).Draw(r, "key")), rapid.Uint64().Draw(r, "value")
				require.NoError(r, model.SetUint64(key, value))
				require.NoError(r, store.SetUint64(key, value))
			},
			"": func(r *rapid.T) {
				storetest.RequireSameLogs(r, model, store)
				for _, key := range keys {
					want, _ := model.Get([]byte(key)) // its "not found" is our empty value
					got, err := store.Get([]byte(key))
					require.NoError(r, err)
					require.Equal(r, string(want), string(got))
					wantNumber, _ := model.GetUint64([]byte(key))
					number, err := store.GetUint64([]byte(key))
					require.NoError(r, err)
					require.Equal(r, wantNumber, number)
				}
			},
		})
	})
}

func TestOneCommitForEachCall(t *testing.T) {
	store := storetest.Open(t, t.TempDir())
	require.NoError(t, store.StoreLogs(storetest.Entries(100, 163, 1, 100)))
	require.NoError(t, store.StoreLog(storetest.Entries(164, 164, 1, 100)[0]))
	assert.EqualValues(t, 2, store.Log().Stats().Commits)
}

func TestRefusalsChangeNothing(t *testing.T) {
	for name, opts := range map[string]wal.Options{
		"DropOldest": {MaxSize: 1 << 20, DropOldest: true}, "MaxAge": {MaxAge: time.Hour}, "DropConsumed": {DropConsumed: true},
	} {
		_, err := raftstore.Open(t.TempDir(), &opts)
		require.ErrorIs(t, err, fs.ErrInvalid)
		require.ErrorContains(t, err, name)
	}
	store, err := raftstore.Open(t.TempDir(), &wal.Options{MaxRecordSize: 1000})
	require.NoError(t, err)
	defer store.Close()
	model := raft.NewInmemStore()
	require.ErrorIs(t, store.StoreLog(&raft.Log{}), fs.ErrInvalid)
	require.ErrorIs(t, store.StoreLog(&raft.Log{Index: math.MaxUint64}), fs.ErrInvalid)
	require.NoError(t, store.StoreLogs(storetest.Entries(5, 9, 1, 10)))
	require.NoError(t, model.StoreLogs(storetest.Entries(5, 9, 1, 10)))
	for name, list := range map[string][]*raft.Log{
		"overwrite": storetest.Entries(9, 10, 2, 10), "nil": {nil},
		"gap inside": append(storetest.Entries(10, 10, 1, 10), storetest.Entries(12, 12, 1, 10)...),
	} {
		require.ErrorIs(t, store.StoreLogs(list), fs.ErrInvalid, name)
	}
	require.ErrorIs(t, store.StoreLogs(append(storetest.Entries(10, 10, 1, 10), storetest.Entries(11, 11, 1, 1000)...)), wal.ErrTooLarge)
	require.ErrorIs(t, store.DeleteRange(6, 8), fs.ErrInvalid)
	require.ErrorIs(t, store.Set([]byte("big"), make([]byte, wal.MaxMetaSize)), wal.ErrTooLarge)
	require.NoError(t, store.DeleteRange(9, 5))
	storetest.RequireSameLogs(t, model, store)
}

func TestAnotherProgramsRecordIsNoEntry(t *testing.T) {
	store := storetest.Open(t, t.TempDir())
	_, err := store.Log().Append([]byte("a record that is long enough to pass for an entry"))
	require.NoError(t, err)
	require.ErrorContains(t, store.GetLog(1, new(raft.Log)), "not a raft entry")
}

// These bytes are stored in users' logs, and must decode in every later release.
func TestStoredFormat(t *testing.T) {
	const record = "\xe1\x05\x03" + "\x07\x00\x00\x00\x00\x00\x00\x00" + "\x00\x01\x00\x00\x00\x00\x00\x00" +
		"\x09\x00\x00\x00" + "\x10\x0e\x00\x00" + "\x03\x00\x00\x00" + "ext" + "data"
	store := storetest.Open(t, t.TempDir())
	_, err := store.Log().Append([]byte(record))
	require.NoError(t, err)
	require.NoError(t, store.Log().SetMeta("raft/uint64/CurrentTerm", []byte("\x00\x00\x00\x00\x00\x00\x01\x02")))
	require.NoError(t, store.Log().SetMeta("raft/bytes/LastVoteCand", []byte("a")))
	var entry raft.Log
	require.NoError(t, store.GetLog(1, &entry))
	assert.Equal(t, raft.Log{
		Index: 1, Term: 7, Type: raft.LogConfiguration, Data: []byte("data"), Extensions: []byte("ext"),
		AppendedAt: time.Unix(256, 9).In(time.FixedZone("", 3600)),
	}, entry)
	storetest.RequireKeys(t, store, 258, "a")
}

func TestClosed(t *testing.T) {
	store := storetest.Open(t, t.TempDir())
	require.NoError(t, store.StoreLogs(storetest.Entries(1, 3, 1, 1)))
	require.NoError(t, store.Close())
	_, firstErr := store.FirstIndex()
	_, lastErr := store.LastIndex()
	_, getErr := store.Get(nil)
	_, numberErr := store.GetUint64(nil)
	for i, err := range []error{
		firstErr, lastErr, getErr, numberErr, store.GetLog(1, new(raft.Log)), store.StoreLogs(nil), store.StoreLogs(storetest.Entries(4, 4, 1, 1)),
		store.StoreLogs(storetest.Entries(9, 9, 1, 1)), store.DeleteRange(1, 1), store.Set(nil, nil), store.SetUint64(nil, 1), store.Close(),
	} {
		require.ErrorIs(t, err, fs.ErrClosed, i)
	}
}

// Raft compacts from one goroutine while it appends from another, and with no trailing logs that empties the store.
func TestCompactionRacesWithAppends(t *testing.T) {
	const last = 3000
	store := storetest.Open(t, testenv.MemDir(t))
	applied := make(chan uint64, last)
	var compactor sync.WaitGroup
	compactor.Go(func() {
		for index := range applied {
			first, err := store.FirstIndex()
			assert.NoError(t, err)
			assert.NoError(t, store.DeleteRange(first, index))
		}
	})
	for _, entry := range storetest.Entries(1, last, 1, 100) {
		require.NoError(t, store.StoreLog(entry))
		require.NoError(t, store.GetLog(entry.Index, new(raft.Log)))
		if entry.Index%7 == 0 {
			require.NoError(t, store.DeleteRange(entry.Index, entry.Index))
			require.NoError(t, store.StoreLog(entry))
		}
		if entry.Index < last-10 {
			applied <- entry.Index
		}
	}
	close(applied)
	compactor.Wait()
	assert.Equal(t, [2]uint64{last - 10, last}, storetest.Ends(t, store))
}
