//go:build linux

package main

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func gzipped(wal []byte) []byte {
	var file bytes.Buffer
	stream := gzip.NewWriter(&file)
	must(stream.Write(wal))
	_ = stream.Close() // a buffer cannot fail
	return file.Bytes()
}

// gunzipped requires that reading the file ends with ending, which is nil for a closed stream.
func gunzipped(t *testing.T, dir, name string, ending error) []byte {
	t.Helper()
	wal, err := io.ReadAll(must(gzip.NewReader(bytes.NewReader(read(t, dir, name)))))
	require.ErrorIs(t, err, ending)
	return wal
}

func TestCompressionLevels(t *testing.T) {
	for text, want := range map[string]int{"0": 0, "none:0": 0, "5": 5, "gzip": -1, "gzip:9": 9, "gzip:level=1,level=2": 2} {
		require.Equal(t, want, must(parseCompression(text)), text)
	}
}

func TestCompressedWALIsInItsFileWhenReported(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	f.launch("-Z1")
	f.stream(0)
	f.store(0, 100)
	requireBytes(t, fakeWAL[:100], gunzipped(t, f.dir, segmentA+".gz.partial", io.ErrUnexpectedEOF), segmentA)
	f.store(100, mib+100)
	requireBytes(t, fakeWAL[:mib], gunzipped(t, f.dir, segmentA+".gz", nil), segmentA)
	f.cancel()
	require.Zero(t, f.wait())
	requireBytes(t, fakeWAL[mib:mib+100], gunzipped(t, f.dir, segmentB+".gz.partial", nil), segmentB)
	require.Equal(t, []string{segmentA + ".gz", segmentB + ".gz.partial"}, list(t, f.dir))
}

// A pipe takes writes and refuses a sync.
func TestCompressedWALIsNotDurableWithoutASync(t *testing.T) {
	reader, pipe, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	w := writer{archive: &archive{cluster: cluster{segmentSize: mib}}, compressed: newGzipFile(pipe, 1)}
	w.add(fakeWAL[:100])
	require.ErrorIs(t, w.flush(), syscall.EINVAL)
	require.Zero(t, w.durable)
	require.ErrorIs(t, w.close(), syscall.EINVAL)
}

func TestResumeKeepsTheRestOfAPartialInEitherForm(t *testing.T) {
	t.Parallel()
	const plain, compressed = segmentA + ".partial", segmentA + ".gz.partial"
	wal := fakeWAL[:50000]
	closed := gzipped(wal)
	for name, contents := range map[string]files{
		"plain":             {plain: padded(wal)},
		"closed":            {compressed: closed},
		"killed":            {compressed: closed[:len(closed)-8]},
		"longer plain":      {plain: padded(wal), compressed: gzipped(wal[:500])},
		"longer compressed": {plain: padded(wal[:500]), compressed: closed},
	} {
		t.Run(name, func(t *testing.T) {
			f := fakeWith(t, contents)
			f.launch("-Zgzip")
			f.stream(0)
			f.store(0, 100)
			require.Equal(t, []string{plain}, list(t, f.dir))
			requireBytes(t, padded(wal), read(t, f.dir, plain), plain)
			f.store(100, 50001)
			f.store(50001, 60000)
			require.Equal(t, []string{compressed}, list(t, f.dir))
			requireBytes(t, fakeWAL[:60000], gunzipped(t, f.dir, compressed, io.ErrUnexpectedEOF), compressed)
		})
	}
}

func TestResumeWritesNoOtherWALOverACompressedPartial(t *testing.T) {
	t.Parallel()
	wal := bytes.Clone(fakeWAL[:500])
	wal[400] = ^wal[400] | 1
	f := fakeWith(t, files{segmentA + ".gz.partial": gzipped(wal)})
	f.launch("-Zgzip")
	f.stream(0)
	f.send(walData(0, 600))
	f.requireFailure("differs from ours at " + (fakeStart + 400).String())
	requireBytes(t, padded(wal), read(t, f.dir, segmentA+".partial"), segmentA)
}

func TestDamagedCompressedPartialIsSetAside(t *testing.T) {
	t.Parallel()
	const name = segmentA + ".gz.partial"
	damaged := gzipped(fakeWAL[:500])
	damaged[400]++
	f := fakeWith(t, files{name: damaged, name + ".aside": []byte("older")})
	f.launch("-Zgzip")
	f.stream(0)
	f.store(0, 600)
	require.Equal(t, damaged, read(t, f.dir, name+".aside2"))
	require.Equal(t, "older", string(read(t, f.dir, name+".aside")))
	require.Equal(t, fakeWAL[:600], gunzipped(t, f.dir, name, io.ErrUnexpectedEOF))
}
