package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	streamformat "github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// commitTo makes one batch in the set in dir, and closes it.
func commitTo(t *testing.T, dir string, fill func(*streams.Batch)) {
	t.Helper()
	set, err := streams.Open(dir, nil)
	require.NoError(t, err)
	var b streams.Batch
	fill(&b)
	require.NoError(t, errors.Join(set.Commit(&b), set.Close()))
}

// spoilText damages the first record that holds text.
func spoilText(t *testing.T, dir, text string) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*.wal"))
	require.NoError(t, err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		if at := bytes.Index(content, []byte(text)); at >= 0 {
			content[at] ^= 1
			require.NoError(t, os.WriteFile(path, content, 0o600))
			return
		}
	}
	require.Fail(t, "no segment holds "+text)
}

func failWith(t *testing.T, why, stdin string, args ...string) result {
	t.Helper()
	got := pmemwal(stdin, args...)
	assert.Equal(t, exitFailed, got.status, args)
	assert.Contains(t, got.stderr, why, args)
	return got
}

func setOf(t *testing.T, text string) *setFindings {
	t.Helper()
	var found findings
	require.NoError(t, json.Unmarshal([]byte(text), &found))
	require.NotNil(t, found.Set)
	return found.Set
}

func TestReadyLinesShareAStreamsBatch(t *testing.T) {
	set, err := streams.Open(t.TempDir(), nil)
	require.NoError(t, err)
	defer set.Close()
	var input strings.Builder
	const lines = 3 * batchRecords
	for i := range lines {
		fmt.Fprintln(&input, i)
	}
	a := newStreamAppender(set.Stream("a"))
	_, err = a.run(t.Context(), strings.NewReader(input.String()), 100, a.append)
	require.NoError(t, err)
	assert.Equal(t, appended{First: 1, Next: lines + 1, Records: lines}, a.appended)
	assert.Less(t, set.Stats().Log.Appends, uint64(100))

	var kept strings.Builder
	for record, err := range set.Stream("a").Records(1) {
		require.NoError(t, err)
		kept.WriteString(string(record.Data) + "\n")
	}
	assert.Equal(t, input.String(), kept.String())
}

func TestFullSetNamesTheFirstLineLeftOut(t *testing.T) {
	var exported strings.Builder
	for index := 1; index <= 5000; index++ {
		fmt.Fprintf(&exported, "{\"index\":%d,\"data\":\"YQ==\"}\n\n", index)
	}
	for form, input := range map[string]string{"lines": strings.Repeat("a\n", 5000), "json": exported.String()} {
		dir := t.TempDir()
		got := failWith(t, "MaxSize", input, "append", dir, "--stream=a", "--max-size=64K", "--input", form, "--json")
		kept := strings.Count(succeed(t, "", "dump", dir, "--stream=a"), "\n")
		assert.Greater(t, kept, 500)
		linesEach := strings.Count(input, "\n") / 5000
		assert.Contains(t, got.stderr, fmt.Sprintf("stopped at line %d (lines appended: %d)", kept*linesEach+1, kept))
		assert.JSONEq(t, fmt.Sprintf(`{"first":1,"next":%d,"records":%d}`, kept+1, kept), got.stdout)
	}
}

func TestAStreamKeepsItsIndexes(t *testing.T) {
	dir := t.TempDir()
	line := func(index int) string { return fmt.Sprintf("{\"index\":%d,\"data\":\"YQ==\"}\n", index) }
	load := []string{"append", dir, "--stream=a", "--input=json"}
	failWith(t, "line 3 (lines appended: 2): the input lacks record 9", line(7)+line(8)+line(10), load...)
	failWith(t, "cannot have a gap", `{"index":12,"data":"","gap_from":9}`, load...)
	failWith(t, "does not follow", line(8), load...)
	assert.Equal(t, line(7)+line(8), succeed(t, "", "dump", dir, "--stream=a", "--json"))

	succeed(t, "", "truncate", dir, "--stream=a", "--front=9", "--apply")
	succeed(t, line(20), load...)
	assert.Equal(t, line(20), succeed(t, "", "dump", dir, "--stream=a", "--json"))
}

func TestARaftGroupsStreamIsNotForEditing(t *testing.T) {
	dir := t.TempDir()
	commitTo(t, dir, func(b *streams.Batch) {
		b.Append("group", []byte("entry"))
		b.SetMeta("group", "etcdraft/hard-state", []byte("7"))
	})
	before := contents(t, dir)
	edits := []string{"append", "truncate --back 1 --apply", "meta k --set 3", "meta etcdraft/hard-state --delete"}
	for _, edit := range edits {
		failWith(t, "package etcdraft", "x\n", slices.Insert(strings.Fields(edit), 1, dir, "--stream=group")...)
	}
	assert.Equal(t, before, contents(t, dir))
	assert.Equal(t, "7", succeed(t, "", "meta", dir, "etcdraft/hard-state", "--stream=group"))
	succeed(t, "x\n", "append", dir, "--stream=other")
}

func TestVerifyAndSalvageNameWhatASetLacks(t *testing.T) {
	const name, key = "a\x1b[2J\nset: \xff", "k\u009b\n"
	dir := t.TempDir()
	commitTo(t, dir, func(b *streams.Batch) {
		b.Append("whole", []byte("fine"))
		b.Append(name, []byte("one"), []byte("RECORD"), []byte("three"))
		b.SetMeta(name, key, []byte("VALUE"))
	})
	sound := &setFindings{LostRecords: []lostRecords{}, LostValues: []lostValue{}}
	assert.Equal(t, sound, setOf(t, succeed(t, "", "verify", dir, "--json")))
	spoilText(t, dir, "RECORD")
	spoilText(t, dir, "VALUE")

	lacking := &setFindings{
		Damaged:     true,
		LostRecords: []lostRecords{{[]byte(name), span{2, 3}}},
		LostValues:  []lostValue{{[]byte(name), []byte(key)}},
	}
	named := fmt.Sprintf("set:     stream %q lacks record 2\nset:     stream %[1]q lacks the value of %q\n", name, key)
	assert.Equal(t, lacking, setOf(t, failWith(t, "damaged", "", "verify", dir, "--json").stdout))
	assert.Contains(t, failWith(t, "damaged", "", "verify", dir).stdout, named)
	failWith(t, "damaged", "", "info", dir)
	failWith(t, "damaged", "", "meta", dir, key, "--stream", name)
	assert.Equal(t, "fine\n", succeed(t, "", "dump", dir, "--stream=whole"))

	assert.True(t, strings.HasSuffix(succeed(t, "", "salvage", dir, "--apply"), named))
	lacking.Damaged = false
	assert.Equal(t, lacking, setOf(t, succeed(t, "", "verify", dir, "--json")))
}

func TestASetThatHasMissedChanges(t *testing.T) {
	dir, crashed := t.TempDir(), t.TempDir()
	set, err := streams.Open(dir, nil)
	require.NoError(t, err)
	defer set.Close()
	for _, name := range []string{"a", "HEADER", "b"} {
		_, err := set.Stream(name).Append([]byte("one"))
		require.NoError(t, err)
	}
	require.NoError(t, set.Backup(t.Context(), crashed, nil)) // which has no checkpoint yet
	spoilText(t, crashed, "HEADER")

	assert.True(t, setOf(t, failWith(t, "damaged", "", "verify", crashed, "--json").stdout).MissedChanges)
	assert.Equal(t, "one\n", failWith(t, "out of date", "", "dump", crashed, "--stream=a").stdout)
	assert.Contains(t, succeed(t, "", "salvage", crashed, "--apply"), "changes were missed")
	assert.Contains(t, succeed(t, "", "verify", crashed), "changes were missed")
}

func TestVerifyFailsForASetThatDoesNotOpen(t *testing.T) {
	dir := t.TempDir()
	log, err := wal.Open(dir, &wal.Options{Owner: streams.Owner})
	require.NoError(t, err)
	anchor := streamformat.Anchor{Version: streamformat.Version + 1}
	require.NoError(t, errors.Join(log.SetMeta(streamformat.AnchorKey, anchor.Encode()), log.Close()))
	assert.NotContains(t, failWith(t, "does not open", "", "verify", dir).stdout, "no damage")
	assert.NotEmpty(t, setOf(t, failWith(t, "does not open", "", "verify", dir, "--json").stdout).Error)
}

func TestWhatAWriterReclaimsIsNoLoss(t *testing.T) {
	dir := t.TempDir()
	writer, err := streams.Open(dir, nil)
	require.NoError(t, err)
	defer writer.Close()
	_, err = writer.Stream("a").Append([]byte("one"), []byte("two"))
	require.NoError(t, err)
	var found setFindings
	require.NoError(t, withReadOnlySet(dir, new(wal.Options), func(reader *streams.Set) error {
		require.NoError(t, errors.Join(writer.Stream("a").TruncateFront(2), writer.Purge(t.Context())))
		return found.search(t.Context(), reader)
	}))
	assert.Empty(t, found.LostRecords)
	assert.NoError(t, found.check(dir))
}
