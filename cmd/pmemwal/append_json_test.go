package main

import (
	"bytes"
	"compress/gzip"
	"io"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
)

func TestALogWithAGapComesBackThroughGzip(t *testing.T) {
	dir, back := t.TempDir(), t.TempDir()
	log, err := wal.Open(dir, nil)
	require.NoError(t, err)
	require.NoError(t, log.Reset(1<<53+1)) // which a float cannot hold
	random, want := rand.NewChaCha8([32]byte{}), map[uint64][]byte{}
	for i := range 300 {
		if i == 100 {
			require.NoError(t, log.Skip(1<<53+106))
		}
		record := make([]byte, i*i%4001)
		_, _ = random.Read(record)
		index, err := log.AppendAsync(record)
		require.NoError(t, err)
		want[index] = record
	}
	require.NoError(t, log.Close())

	var shipped bytes.Buffer
	packer := gzip.NewWriter(&shipped)
	require.Equal(t, exitDone, run(t.Context(), []string{"dump", dir, "--json"}, nil, packer, io.Discard))
	require.NoError(t, packer.Close())
	unpacker, err := gzip.NewReader(&shipped)
	require.NoError(t, err)
	got := pmemwalFrom(unpacker, "append", back, "--input", "json", "--json")
	assert.Equal(t, "pmemwal: left a gap: indexes 9007199254741093 to 9007199254741097\n", got.stderr)
	assert.Equal(t, `{"first":9007199254740993,"next":9007199254741298,"records":300}`+"\n", got.stdout)

	log, err = wal.Open(back, nil)
	require.NoError(t, err)
	defer log.Close()
	first, next := log.Bounds()
	require.Equal(t, [2]uint64{1<<53 + 1, 1<<53 + 306}, [2]uint64{first, next})
	for index := first; index < next; index++ {
		if data, err := log.Read(index); want[index] == nil {
			require.ErrorIs(t, err, wal.ErrGap)
		} else {
			require.NoError(t, err)
			require.True(t, bytes.Equal(want[index], data))
		}
	}
}

const twoRecords = `{"index":7,"data":"/w=="}` + "\n" + `{"index":8,"data":""}` + "\n"

func TestJSONAsPeopleSaveIt(t *testing.T) {
	for name, input := range map[string]string{
		"clean":           twoRecords,
		"CRLF":            strings.ReplaceAll(twoRecords, "\n", "\r\n"),
		"byte order mark": "\ufeff" + strings.Replace(twoRecords, "\n", "\n\ufeff", 1),
		"blank lines":     "\ufeff\r\n" + strings.ReplaceAll(twoRecords, "\n", " \n\n\t \r\n"),
		"no last newline": strings.TrimSpace(twoRecords),
		"keys alike":      strings.ReplaceAll(twoRecords, "}", `,"INDEX":99,"Data":"a note"}`),
		"other keys":      `{ "data": "\/w==", "by": {"index": 1}, "index": 7.0 }` + "\n" + `{"Index":"8","Data":"","tags":[null]}`,
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			succeed(t, input, "append", dir, "--input", "JSON")
			assert.Equal(t, twoRecords, succeed(t, "", "dump", dir, "--json")) //nolint:testifylint // JSON Lines, to the byte
			assert.Contains(t, succeed(t, "", "info", dir, "--json"), `"format_version":3`)
		})
	}
}

func TestABadJSONLineKeepsTheEarlierOnes(t *testing.T) {
	for line, want := range map[string]string{
		`{"index":8,"data":""}`:                    "index 8 does not follow: the log's next is 9",
		`{"index":20,"data":"not base64"}`:         `"data" is not base64`,
		`{"index":20}`:                             `"data" is missing`,
		`{"index":20,"data":null}`:                 `"data" is missing`,
		`{"index":20,"data":"AAAAAAAA"}`:           "longer than 4 B",
		`{"index":20,"data":""}`:                   "lacks records 9 to 19",
		`{"index":9,"data":[1]}`:                   "not a string",
		`{"data":""}`:                              `"index" is missing`,
		`{"index":9.5,"data":""}`:                  "not a whole number",
		`{"index":-9,"data":""}`:                   "not a whole number",
		`{"index":18446744073709551615,"data":""}`: "not a whole number",
		`{"index":9,"data":"AA`:                    "unexpected end",
		`{"index":9,"data":""}{"index":10}`:        "on each line",
		`[{"index":9,"data":""}]`:                  "on each line",
		"\xff\xfe{\x00":                            "UTF-8",
		strings.Repeat("x", 2<<20):                 "the line is longer",
	} {
		dir := filepath.Join(t.TempDir(), "log")
		got := pmemwal(twoRecords+"\n"+line+"\n"+`{"index":30,"data":""}`, "append", dir, "--input=json", "--json", "--max-record-size=4")
		assert.Equal(t, exitFailed, got.status)
		assert.Contains(t, got.stderr, "stopped at line 4 (lines appended: 2)")
		assert.Contains(t, got.stderr, want)
		assert.Equal(t, `{"first":7,"next":9,"records":2}`+"\n", got.stdout)
		assert.Equal(t, result{stdout: twoRecords}, pmemwal("", "dump", dir, "--json"))
	}
}
