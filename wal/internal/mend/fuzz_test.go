package mend_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

// The fuzzed log has records from 1 up to fuzzedNext, but for fuzzedGap.
const fuzzedNext = 200

var fuzzedGap = wal.Range{First: 90, Next: 100}

func fuzzedRecord(index uint64) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%d;", index), int(index%7)*80)
}

func writeFuzzedLog(f *testing.F, opts *wal.Options) string {
	dir := testenv.MemDir(f)
	log, err := wal.Open(dir, opts)
	require.NoError(f, err)
	for index := uint64(1); index < fuzzedNext; index++ {
		if index == fuzzedGap.First {
			index = fuzzedGap.Next
		}
		require.NoError(f, log.Skip(index))
		_, err := log.Append(fuzzedRecord(index))
		require.NoError(f, err)
	}
	require.NoError(f, log.Close())
	return dir
}

// mutate applies one change, given as a file, a kind, an offset of two bytes and a length.
func mutate(t *testing.T, paths []string, change []byte) {
	path := paths[int(change[0])%len(paths)]
	content, err := os.ReadFile(path)
	if err != nil || len(content) == 0 { // by an earlier change
		return
	}
	at, length := (int(change[2])<<8|int(change[3]))%len(content), int(change[4])
	switch change[1] % 5 {
	case 0:
		content[at] ^= change[4]
	case 1:
		clear(content[at:min(at+64*length, len(content))])
	case 2:
		copy(content[at:], content[min(4096, at):min(4096+8*length, len(content))])
	case 3:
		content = content[:at]
	case 4:
		require.NoError(t, os.Remove(path))
		return
	}
	require.NoError(t, os.WriteFile(path, content, 0o600))
}

// FuzzSalvage damages the segments of a closed log. Each record must then be as it was, or reported as lost.
func FuzzSalvage(f *testing.F) {
	opts := &wal.Options{SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)}
	original := writeFuzzedLog(f, opts)
	for kind := range byte(5) {
		f.Add([]byte{kind, kind, 0x20, 0, 9}, false)
		f.Add([]byte{1, kind, 0, 40, 1, 2, 0, 0x10, 8, 1}, true)
	}

	f.Fuzz(func(t *testing.T, changes []byte, heals bool) {
		dir := testenv.MemDir(t)
		require.NoError(t, os.CopyFS(dir, os.DirFS(original)))
		paths, err := filepath.Glob(filepath.Join(dir, "*.wal"))
		require.NoError(t, err)
		for change := range slices.Chunk(changes[:min(len(changes)/5, 8)*5], 5) {
			mutate(t, paths, change)
		}
		how := &wal.SalvageOptions{NoCopy: true}
		if heals {
			how.From = []string{original}
		}
		salvaged, err := wal.Salvage(t.Context(), dir, opts, how)
		require.NoError(t, err)
		verified, err := wal.Verify(t.Context(), dir, opts)
		require.NoError(t, err)
		require.Empty(t, verified.Damage)

		log, err := wal.Open(dir, opts)
		require.NoError(t, err)
		defer log.Close()
		absent := append(salvaged.Lost, fuzzedGap)
		for index := uint64(1); index < fuzzedNext; index++ {
			data, err := log.Read(index)
			if slices.ContainsFunc(absent, func(r wal.Range) bool { return r.First <= index && index < r.Next }) {
				require.True(t, errors.Is(err, wal.ErrGap) || errors.Is(err, wal.ErrNotFound), "record %d: %v", index, err)
			} else {
				require.NoError(t, err)
				require.True(t, bytes.Equal(fuzzedRecord(index), data), "record %d", index)
			}
		}
		index, err := log.Append(nil)
		require.NoError(t, err)
		require.EqualValues(t, fuzzedNext, index)
	})
}
