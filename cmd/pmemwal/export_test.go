package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnImportThatLacksAFileFails(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, numbered(1, 30), "append", "log")
	succeed(t, succeed(t, "", "dump", "log", "--json", "--to=10"), "append", "new", "--input=json")
	third := succeed(t, "", "dump", "log", "--json", "--from=21")
	assert.Regexp(t, "lacks records 11 to 20.*--allow-gaps", refuse(t, third, "append", "new", "--input=json"))
	assert.Contains(t, succeed(t, "", "info", "new", "--json"), `"next":11,`)

	succeed(t, third, "append", "new", "--input=json", "--allow-gaps")
	assert.Equal(t, numbered(1, 10)+numbered(21, 30), succeed(t, "", "dump", "new"))
}

func TestAnEmptyLogTakesOneJump(t *testing.T) {
	dir := t.TempDir()
	succeed(t, "one\n", "append", dir)
	succeed(t, "", "truncate", dir, "--front=2", "--apply")
	complaint := refuse(t, twoRecords+`{"index":10,"data":""}`, "append", dir, "--input=json")
	assert.Contains(t, complaint, "(lines appended: 2): the input lacks record 9;")
}

func TestGapsAreMarkedHoweverAnExportIsSplit(t *testing.T) {
	dir := gappedLog(t)
	whole := succeed(t, "", "dump", dir, "--json", "--to=10")
	assert.Equal(t, []string{
		`{"index":3,"data":"Mw==","gap_from":1}`, `{"index":4,"data":"NA=="}`, `{"index":10,"data":"MTA=","gap_from":5}`,
	}, strings.Fields(whole))
	for split := 1; split < 10; split++ {
		head := succeed(t, "", "dump", dir, "--json", "--to", fmt.Sprint(split))
		tail := succeed(t, "", "dump", dir, "--json", "--from", fmt.Sprint(split+1), "--to=10")
		assert.Equal(t, whole, head+tail, split)
	}

	// A mark covers its own gap, and no record before it.
	lines := strings.SplitAfter(whole, "\n")
	assert.Contains(t, refuse(t, lines[0]+lines[2], "append", t.TempDir(), "--input=json"), "lacks record 4;")
}

func TestAFailedExportIsNotImported(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, numbered(1, 100), "append", "log")
	spoil(t, "log", "rec-0050")
	for line, records := range map[string]int{
		"log":                 49,
		"log --skip-damage":   99,
		"log --from 500":      0,
		"log --stream absent": 0,
		"typo":                0,
	} {
		export := pmemwal("", append([]string{"dump", "--json"}, strings.Fields(line)...)...)
		require.Equal(t, exitFailed, export.status, line)
		complaint := refuse(t, export.stdout, "append", t.TempDir(), "--input=json", "--allow-gaps")
		assert.Contains(t, complaint, fmt.Sprintf("(lines appended: %d): the export is not whole", records), line)
	}

	skipping := pmemwal("", "dump", "log", "--json", "--skip-damage").stdout
	assert.Contains(t, refuse(t, skipping, "append", "new", "--input=json"), "lacks record 50;", "damage is no gap")
}

func TestAnInterruptedExportIsNotImported(t *testing.T) {
	dir := t.TempDir()
	succeed(t, numbered(1, 9000), "append", dir)
	ctx, stop := context.WithCancel(t.Context())
	var export strings.Builder
	output := writerFunc(func(p []byte) (int, error) {
		defer stop()
		return export.Write(p)
	})
	require.Equal(t, exitFailed, run(ctx, []string{"dump", dir, "--json"}, nil, output, io.Discard))
	assert.Contains(t, refuse(t, export.String(), "append", t.TempDir(), "--input=json"), "the export is not whole")
}

const shortError = 2048

func TestErrorsDoNotRepeatTheInput(t *testing.T) {
	digits := strings.Repeat("9", 5<<20)
	for _, form := range []string{
		`{"index":%s,"data":""}`, `{"index":"%sx","data":""}`, `{"index":1,"data":[%s]}`, `{"index":1,"data":"%s!"}`,
		`{"index":1,"data":"","gap_from":%s}`, `{"error":"%s"}`, `{"%s":1}`, `%s`, `"%s"`, `{"index":%s`,
	} {
		complaint := refuse(t, fmt.Sprintf(form, digits), "append", t.TempDir(), "--input=json")
		assert.Less(t, len(complaint), shortError, form)
	}
}

func TestUnknownKeysAreNotKept(t *testing.T) {
	line := []byte(`{"index":7,`)
	for i := range 100_000 {
		line = fmt.Appendf(line, `"%d":0,`, i)
	}
	line = append(line, `"data":"/w=="}`...)
	var fields map[exportKey]json.RawMessage
	require.NoError(t, json.Unmarshal(line, &fields))
	assert.Len(t, fields, 3)

	record, err := parseExported(line, nil)
	require.NoError(t, err)
	assert.Equal(t, `{"index":7,"data":"/w=="}`, string(record.appendTo(nil))) //nolint:testifylint // to the byte
}
