package pebblefs

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/cockroachdb/pebble/v2/record"
	"github.com/stretchr/testify/require"
)

func FuzzParseUnflushed(f *testing.F) {
	f.Add([]byte{comparerField, 1, 'c', unflushedField, 7}, uint64(300))
	f.Add([]byte{comparerField, 0xff, 0xff, 0xff, 0x7f}, uint64(1))
	f.Add([]byte{comparerField, 0xff}, uint64(6))
	f.Add([]byte{}, uint64(1<<63))
	f.Fuzz(func(t *testing.T, data []byte, number uint64) {
		_, _ = parseUnflushed(bytes.NewReader(data)) // it must not panic

		var manifest bytes.Buffer
		w := record.NewWriter(&manifest)
		named := binary.AppendUvarint([]byte{comparerField, 1, 'c', unflushedField}, number|1)
		for _, edit := range [][]byte{data, named, {3, 9}, {unflushedField, 2, 3, 9}} {
			_, err := w.WriteRecord(edit)
			require.NoError(t, err)
		}
		require.NoError(t, w.Close())
		got, err := parseUnflushed(bytes.NewReader(manifest.Bytes()[:manifest.Len()-1])) // the last edit is torn
		if _, malformed := parseEdit(bufio.NewReader(bytes.NewReader(data))); malformed != nil {
			require.ErrorIs(t, err, malformed)
			return
		}
		require.NoError(t, err)
		require.Equal(t, number|1, got)
	})
}
