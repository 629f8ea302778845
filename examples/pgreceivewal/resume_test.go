//go:build linux

package main

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

type files map[string][]byte

func fakeWith(t *testing.T, contents files) *fake {
	t.Helper()
	f := newFake(t)
	for name, data := range contents {
		write(t, f.dir, name, data)
	}
	return f
}

func TestResume(t *testing.T) {
	t.Parallel()
	whole := fakeWAL[:mib]
	for name, test := range map[string]struct {
		files files
		from  int
	}{
		"finished":                 {files{segmentA: whole, "notes": nil}, mib},
		"older compressed":         {files{"000000010000000000000FFE.gz": nil, segmentA: whole, segmentA + ".gz": nil}, mib},
		"compressed":               {files{"000000010000000000000FFE.lz4": nil, segmentA + ".gz": gzipped(whole)}, mib},
		"compressed and partial":   {files{segmentA + ".gz": gzipped(whole), segmentA + ".partial": padded(whole[:50])}, mib},
		"empty compressed partial": {files{segmentB + ".gz.partial": nil}, mib},
		"cut in its header":        {files{segmentA + ".partial": whole[:28]}, 0},
		"empty partial":            {files{segmentA: whole, segmentB + ".partial": nil}, mib},
		"half-padded partial":      {files{segmentB + ".partial": make([]byte, 8192)}, mib},
		"finished and partial":     {files{segmentA: whole, segmentA + ".partial": padded(whole[:50])}, mib},
		"scratch files":            {files{spareName: whole, newName: nil, ".walfile-X.tmp": nil}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := fakeWith(t, test.files)
			f.launch()
			f.stream(test.from)
			f.store(test.from, test.from+100)
			f.cancel()
			require.Zero(t, f.wait())
			partial := []string{segmentA, segmentB}[test.from/mib] + ".partial"
			requireBytes(t, padded(fakeWAL[test.from:test.from+100]), read(t, f.dir, partial), partial)
			require.NotEqual(t, byte('.'), list(t, f.dir)[0][0], "a scratch file is left")
		})
	}
}

// A server that dies early in a resumed segment must not cost the WAL that was acknowledged before.
func TestResumeKeepsTheRestOfAPartial(t *testing.T) {
	t.Parallel()
	for _, method := range []string{"auto", "fdatasync", "msync"} {
		t.Run(method, func(t *testing.T) {
			partial := padded(fakeWAL[:50000])
			f := fakeWith(t, files{segmentA + ".partial": partial})
			f.launch("--method", method)
			f.stream(0)
			f.store(0, 100)
			requireBytes(t, partial, read(t, f.dir, segmentA+".partial"), segmentA)
		})
	}
}

func TestResumeWritesNoOtherWALOverAPartial(t *testing.T) {
	t.Parallel()
	partial := padded(bytes.Clone(fakeWAL[:50000]))
	clear(partial[512:1024]) // torn, which is no difference
	partial[40000] = ^fakeWAL[40000] | 1
	f := fakeWith(t, files{segmentA + ".partial": partial})
	f.launch()
	f.stream(0)
	f.store(0, 30000)
	f.send(walData(30000, 60000))
	f.requireFailure("differs from ours at " + (fakeStart + 40000).String())
	copy(partial, fakeWAL[:30000])
	requireBytes(t, partial, read(t, f.dir, segmentA+".partial"), segmentA)
}

// A synchronous receiver can be ahead of the standby that is promoted.
func TestResumeFromBeyondAFork(t *testing.T) {
	t.Parallel()
	f := fakeWith(t, files{segmentA: fakeWAL[:mib], segmentB + ".partial": padded(fakeWAL[mib : mib+100])})
	f.timeline = 4
	history := fmt.Sprintf("# a comment\n1\t%s\tno recovery target specified\n\n3\t%s\tagain\n", fakeStart+5000, fakeStart+9000)
	f.launch()
	f.accept()
	f.answer("TIMELINE_HISTORY 4", "00000004.history", history)
	f.answer("TIMELINE_HISTORY 3", "00000003.history", "1\t"+(fakeStart+5000).String())
	f.expect(fmt.Sprintf("START_REPLICATION PHYSICAL %s TIMELINE 3", fakeStart))
	requireBytes(t, fakeWAL[:mib], read(t, f.dir, segmentA), segmentA)
}

func TestResumeRefuses(t *testing.T) {
	t.Parallel()
	foreign := bytes.Repeat([]byte{1}, mib)
	for cause, contents := range map[string]files{
		"belongs to another cluster": {segmentA: foreign, segmentB + ".partial": padded(nil)},
		"is compressed with lz4":     {segmentA: fakeWAL[:mib], segmentB + ".lz4.partial": nil},
		"gz belongs to another":      {segmentA + ".gz": gzipped(foreign)},
		"is damaged":                 {segmentA + ".gz": gzipped(fakeWAL[:mib])[:mib/2]},
		"does not decompress to":     {segmentA + ".gz": gzipped(fakeWAL[:2*mib])},
		"has 100 bytes":              {segmentA: fakeWAL[:100]},
		"has 2097152 bytes":          {segmentA + ".partial": make([]byte, 2*mib)},
		"is no name for a segment":   {"000000010000000000001000": fakeWAL[:mib]},
	} {
		t.Run(cause, func(t *testing.T) {
			f := fakeWith(t, contents)
			before := digests(t, f.dir)
			f.launch("--slot=unmade")
			f.accept()
			f.requireGoodbye()
			f.requireFailure(cause)
			require.Equal(t, before, digests(t, f.dir))
		})
	}
}

func TestSegmentSizes(t *testing.T) {
	at := position{0xA, 0x12_C0000001}
	for text, name := range map[string]string{
		"1MB": "0000000A0000001200000C00", "16MB": "0000000A00000012000000C0", "1GB": "0000000A0000001200000003",
	} {
		size, err := parseSegmentSize(text)
		require.NoError(t, err)
		require.Equal(t, name, size.name(at))
		start, ok := size.start(name)
		require.True(t, ok)
		require.Equal(t, position{at.timeline, at.lsn - 1}, start)
	}
	for _, text := range []string{"", "0MB", "3MB", "2GB", "512kB", "16"} {
		_, err := parseSegmentSize(text)
		require.ErrorContains(t, err, "wal_segment_size")
	}
}
