package wal_test

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
)

func keyed() wal.Options { return wal.Options{SegmentSize: smallSegment, Key: testKeys[0]} }

// keyedLog returns a closed log with meta, and three packs of ten records and the same size.
func keyedLog(t *testing.T) string {
	dir := filepath.Join(testenv.MemDir(t), "log")
	log := openLog(t, dir, keyed())
	for batch := range slices.Chunk(lines("secret", 30), 10) {
		appendBatch(t, log, batch)
	}
	require.NoError(t, log.SetMeta("name", []byte("secret")))
	require.NoError(t, log.Close())
	return dir
}

func requireKeyError(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, wal.ErrKey)
	require.NotErrorIs(t, err, wal.ErrCorrupt)
	requireNoKeyIn(t, err.Error())
}

func requireNoKeyIn(t *testing.T, text string) {
	t.Helper()
	for _, key := range testKeys {
		part := key[:6]
		decimal, source := strings.Trim(fmt.Sprintf("%d", part), "[]"), strings.Trim(fmt.Sprintf("%#v", part)[6:], "{}")
		for _, form := range []string{string(part), hex.EncodeToString(part), base64.StdEncoding.EncodeToString(part), decimal, source} {
			require.NotContains(t, text, form)
		}
	}
}

func TestRestoredCopiesRepeatNoNonce(t *testing.T) {
	backup := filepath.Join(testenv.MemDir(t), "backup")
	require.NoError(t, openLog(t, keyedLog(t), keyed()).Backup(t.Context(), backup, nil))
	type use struct {
		key   format.KeyID
		salt  format.Salt
		nonce [12]byte
	}
	sealed := map[use][]byte{}
	collect := func(dir string) {
		for _, u := range unitsIn(t, segmentPaths(t, dir)) {
			at := use{u.layout.Key, u.segment.Salt, [12]byte(u.body)}
			require.True(t, sealed[at] == nil || bytes.Equal(sealed[at], u.body), "%v is used twice", at)
			sealed[at] = u.body
		}
	}
	const copies, crashes = 2, 5
	for n := range copies {
		dir := testenv.MemDir(t)
		require.NoError(t, os.CopyFS(dir, os.DirFS(backup)))
		for round := range crashes {
			log := openDoomedWith(t, dir, keyed())
			for cut := range 2 {
				appendBatch(t, log.Log, lines(fmt.Sprint(n, round, cut), 10))
				collect(dir)
				require.NoError(t, log.TruncateBack(25))
			}
			log.crash()
		}
	}
	assert.Len(t, sealed, 3+copies*crashes*2)
}

// putPack stores rest as a pack in u's place, with the right checksums.
func putPack(t *testing.T, u storedUnit, rest []byte) {
	b := make([]byte, u.to-u.from)
	u.segment.Salt.PutPack(b, u.from, u.Header, rest)
	overwriteAt(t, u.path, u.from, b)
}

func requireUnreadable(t *testing.T, dir string, index uint64) {
	t.Helper()
	options := keyed()
	options.ReadOnly = true
	log := openLog(t, dir, options)
	defer log.Close()
	_, err := log.Read(index)
	require.Error(t, err)
	require.Error(t, onlyError(t, log, index))
}

func TestAlteredPacksAreNotRead(t *testing.T) {
	dir := keyedLog(t)
	units := unitsIn(t, segmentPaths(t, dir))
	first := units[0]
	for at := range first.rest {
		changed := bytes.Clone(first.rest)
		changed[at] ^= 1
		putPack(t, first, changed)
		requireUnreadable(t, dir, 1)
	}
	putPack(t, first, units[1].rest)
	putPack(t, units[1], first.rest)
	requireUnreadable(t, dir, 1)
	requireUnreadable(t, dir, 15)
	putPack(t, units[1], units[1].rest)

	putPack(t, first, unitsIn(t, segmentPaths(t, keyedLog(t)))[0].rest)
	requireUnreadable(t, dir, 1)

	later := first
	later.Stamp++
	putPack(t, later, first.rest)
	requireUnreadable(t, dir, 1)

	plain, data := first.layout, bytes.Join(first.records, nil)
	plain.Key = 0
	putPack(t, first, append(plain.Append(nil, len(data)), data...))
	requireUnreadable(t, dir, 1)

	putPack(t, first, first.rest)
	requireRecords(t, openLog(t, dir, keyed()), lines("secret", 30))
}

func TestPackThatWasCutIsNotReadInItsSuccessorsPlace(t *testing.T) {
	dir := keyedLog(t)
	cut := unitsIn(t, segmentPaths(t, dir))[2]
	log := openLog(t, dir, keyed())
	require.NoError(t, log.TruncateBack(21))
	appendBatch(t, log, lines("second", 10))
	require.NoError(t, log.Close())
	putPack(t, unitOf(unitsIn(t, segmentPaths(t, dir)), 21, []byte("second")), cut.rest)
	requireUnreadable(t, dir, 21)
}

func TestPlainRecordInAnEncryptedLogIsDamage(t *testing.T) {
	dir := testenv.MemDir(t)
	log := openLog(t, dir, keyed())
	for _, record := range lines("secret", 3) {
		appendBatch(t, log, [][]byte{record})
	}
	require.NoError(t, log.Close())
	u := unitsIn(t, segmentPaths(t, dir))[1]
	u.Flags &^= format.Pack
	b := make([]byte, u.to-u.from)
	u.segment.Salt.PutRecord(b, u.from, u.Header, pattern("plain", int(u.Length)))
	overwriteAt(t, u.path, u.from, b)
	requireUnreadable(t, dir, 2)

	reader := openLog(t, dir, withPacking(wal.Options{ReadOnly: true}, 0, true))
	var last error
	for record, err := range reader.Records(1) {
		require.NotContains(t, string(record.Data), "plain")
		last = err
	}
	require.ErrorIs(t, last, wal.ErrCorrupt)
	report, err := wal.Verify(t.Context(), dir, nil)
	require.NoError(t, err)
	assert.NotEmpty(t, report.Damage)
}

func TestAlteredMetaIsDamage(t *testing.T) {
	for name, alter := range map[string]func(*format.Control){
		"plain":   func(c *format.Control) { c.Sealed, c.Meta = nil, map[string][]byte{"name": []byte("plain")} },
		"added":   func(c *format.Control) { c.Meta = map[string][]byte{"other": []byte("plain")} },
		"changed": func(c *format.Control) { c.Sealed[len(c.Sealed)-1] ^= 1 },
	} {
		dir := keyedLog(t)
		path := filepath.Join(dir, wal.ControlFile)
		state, err := format.ParseControl(contentOf(t, path))
		require.NoError(t, err)
		alter(state)
		for slot := range 2 {
			overwriteAt(t, path, format.SlotOffset(slot, 0), state.Encode())
		}
		for _, readOnly := range []bool{true, false} {
			require.ErrorIs(t, openError(t, dir, wal.Options{Key: testKeys[0], ReadOnly: readOnly}), wal.ErrCorrupt, name)
		}
	}
}

func TestNoFileHoldsPlainBytes(t *testing.T) {
	for _, compression := range compressions {
		root := testenv.MemDir(t)
		dir, backup := filepath.Join(root, "log"), filepath.Join(root, "backup")
		seen := map[string]bool{}
		search := func() {
			require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
				kind, _, _ := strings.Cut(entry.Name(), "-")
				seen[kind] = true
				content, _ := os.ReadFile(path) // the writer may have renamed it
				assert.False(t, bytes.Contains(content, []byte("secret")), path)
				assert.False(t, bytes.Contains(content, testKeys[0]), path)
				return err
			}))
		}
		options := keyed()
		options.Compression, options.BufferPath, options.BufferSize = compression, filepath.Join(root, "buffer"), smallSegment
		log := openLog(t, dir, options)
		require.NoError(t, log.SetMeta("secret name", []byte("secret value")))
		appendAll(t, log, lines("secret", 50))
		appendBatch(t, log, [][]byte{[]byte("secret"), append(noise(1, 100_000), "secret"...)})
		update := &wal.BackupOptions{Update: true, History: true}
		require.NoError(t, log.Backup(t.Context(), backup, update))
		require.NoError(t, log.TruncateBack(20))
		appendAll(t, log, lines("secret too", 50))
		require.NoError(t, log.Backup(t.Context(), backup, update))
		search()
		require.NoError(t, log.Close())
		u := unitOf(unitsIn(t, segmentPaths(t, dir)), 10, nil)
		xorByte(t, u.path, u.to-1, 1)
		report, err := wal.Salvage(t.Context(), dir, nil, &wal.SalvageOptions{From: []string{backup}})
		require.NoError(t, err)
		assert.Equal(t, spans(u.Index, u.Index+u.Records()), report.Healed)
		search()
		assert.Subset(t, seen, map[string]bool{"control": true, "buffer": true, "cut": true, "salvage": true})
	}
}

func TestBadKeysChangeNothing(t *testing.T) {
	closed, crashed := keyedLog(t), keyedLog(t)
	doomed := openDoomedWith(t, crashed, keyed())
	appendBatch(t, doomed.Log, lines("more", 5))
	doomed.crash()
	for _, dir := range []string{closed, crashed} {
		before := filesOf(t, dir)
		for _, options := range []wal.Options{
			{}, {Compression: wal.S2}, {Key: []byte{}}, {Key: testKeys[0][:16]}, {Key: testKeys[1]},
			{Key: testKeys[1], ReadOnly: true}, {Key: []byte(hex.EncodeToString(testKeys[0]))}, {OldKeys: testKeys},
			{Key: testKeys[1], OldKeys: testKeys[2:]}, {Key: testKeys[0], OldKeys: [][]byte{testKeys[1][:31]}},
		} {
			requireKeyError(t, openError(t, dir, options))
			requireSameFiles(t, before, dir)
		}
	}
}

func TestKeyIsNeverShown(t *testing.T) {
	var logged bytes.Buffer
	options := withPacking(wal.Options{}, 4, true)
	options.Logger = slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelDebug}))
	log := openLog(t, keyedLog(t), options)
	stats := log.Stats()
	require.NoError(t, log.Close())
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%x"} {
		requireNoKeyIn(t, fmt.Sprintf(strings.Repeat(verb, 5), log, stats, log.Recovery(), options, &options))
	}
	encoded, err := json.Marshal(options)
	require.NoError(t, err)
	requireNoKeyIn(t, string(encoded))
	slog.New(slog.NewJSONHandler(&logged, nil)).Info("opening", "value", options, "pointer", &options)
	require.Contains(t, logged.String(), `"SegmentSize"`)
	requireNoKeyIn(t, logged.String())
}

func TestFirstKeyNeedsAnEmptyLog(t *testing.T) {
	dir := testenv.MemDir(t)
	log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
	appendBatch(t, log, lines("plain", 10))
	require.NoError(t, log.SetMeta("name", []byte("secret")))
	require.NoError(t, log.Close())
	before := filesOf(t, dir)
	requireKeyError(t, openError(t, dir, keyed()))
	requireSameFiles(t, before, dir)

	log = openLog(t, dir, wal.Options{SegmentSize: smallSegment})
	require.NoError(t, log.TruncateFront(11))
	require.NoError(t, log.Close())
	log = openLog(t, dir, keyed())
	appendBatch(t, log, lines("secret", 10))
	value, _ := log.Meta("name")
	assert.Equal(t, "secret", string(value))
	require.NoError(t, log.Close())
	for path, content := range filesOf(t, dir) {
		assert.False(t, bytes.Contains(content, []byte("secret")), path)
	}
	requireKeyError(t, openError(t, dir, wal.Options{}))
	requireFlawless(t, dir)
}

func TestRotation(t *testing.T) {
	dir, oldID, newID := keyedLog(t), wal.KeyID(testKeys[0]), wal.KeyID(testKeys[1])
	log := openLog(t, dir, wal.Options{Key: testKeys[1], OldKeys: testKeys[:1], SegmentSize: smallSegment})
	appendBatch(t, log, lines("new", 10))
	assert.Equal(t, []string{newID, oldID}, log.Stats().Keys)
	requireRecords(t, log, slices.Concat(lines("secret", 30), lines("new", 10)))
	require.NoError(t, log.Close())
	requireKeyError(t, openError(t, dir, keyed()))

	log = openLog(t, dir, wal.Options{Key: testKeys[1], SegmentSize: smallSegment})
	_, err := log.Read(30)
	requireKeyError(t, err)
	require.ErrorContains(t, err, oldID)
	value, _ := log.Meta("name")
	assert.Equal(t, "secret", string(value))
	require.NoError(t, log.TruncateFront(30))
	assert.Equal(t, []string{newID, oldID}, log.Stats().Keys)
	require.NoError(t, log.TruncateFront(31))
	assert.Equal(t, []string{newID}, log.Stats().Keys)
	assert.Len(t, readThrough(t, log).records, 10)
}

func TestReaderWithNoKey(t *testing.T) {
	log := openLog(t, keyedLog(t), wal.Options{ReadOnly: true})
	assert.Equal(t, [2]uint64{1, 31}, boundsOf(log))
	assert.Equal(t, []string{wal.KeyID(testKeys[0])}, log.Stats().Keys)
	assert.Equal(t, liveBytes(lines("secret", 30)), log.Stats().LiveBytes)
	assert.NotEmpty(t, log.Segments())
	_, found := log.Meta("name")
	assert.False(t, found)
	assert.Empty(t, log.MetaKeys())
	_, err := log.Read(15)
	requireKeyError(t, err)
	requireKeyError(t, onlyError(t, log, 1))

	backup := filepath.Join(testenv.MemDir(t), "backup")
	require.NoError(t, log.Backup(t.Context(), backup, nil))
	require.NoError(t, wal.AcceptRollback(backup, nil))
	restored := openLog(t, backup, keyed())
	requireRecords(t, restored, lines("secret", 30))
	value, _ := restored.Meta("name")
	assert.Equal(t, "secret", string(value))
}

func TestKeyOutlastsTheControlFileAndTheLabels(t *testing.T) {
	dir := keyedLog(t)
	require.NoError(t, os.Remove(filepath.Join(dir, wal.ControlFile)))
	for _, path := range segmentPaths(t, dir) {
		xorByte(t, path, format.SegmentHeaderSize, 1)
	}
	salvaged(t, dir, nil, wal.SalvageOptions{})
	requireKeyError(t, openError(t, dir, wal.Options{}))
	requireRecords(t, openLog(t, dir, keyed()), lines("secret", 30))
}

func TestSalvageKeepsTheOldKeys(t *testing.T) {
	rotated := wal.Options{Key: testKeys[1], OldKeys: testKeys[:1], SegmentSize: smallSegment}
	for name, healed := range map[string]bool{"of intact packs": false, "of packs that a backup heals": true} {
		t.Run(name, func(t *testing.T) {
			dir, backup := keyedLog(t), filepath.Join(testenv.MemDir(t), "backup")
			log := openLog(t, dir, rotated)
			appendBatch(t, log, lines("new", 10))
			require.NoError(t, log.Backup(t.Context(), backup, nil))
			require.NoError(t, log.Close())

			require.NoError(t, os.Remove(filepath.Join(dir, wal.ControlFile)))
			var how wal.SalvageOptions
			for _, u := range unitsIn(t, segmentPaths(t, dir)) {
				if healed && u.Index <= 30 {
					xorByte(t, u.path, u.to-1, 1)
					how.From = []string{backup}
				}
			}
			salvaged(t, dir, nil, how)
			log = openLog(t, dir, rotated)
			requireRecords(t, log, slices.Concat(lines("secret", 30), lines("new", 10)))
			assert.Equal(t, []string{wal.KeyID(testKeys[1]), wal.KeyID(testKeys[0])}, log.Stats().Keys)
		})
	}
}
