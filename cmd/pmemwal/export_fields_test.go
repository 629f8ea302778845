package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var plainLines = []string{
	`{"index":7,"data":"/w=="}`,
	`{"index":7,"data":"/w==","gap_from":3}`,
	`{"index": 7, "data": "/w=="}`,
	`{ "Data" : "/w==", "by" : "é", "Index" : "7" }`,
	`{"index":1,"data":"","index":7,"data":"/w==","Data":"AA=="}`,
}

var unusualLines = []string{
	`{"Index":"8","Data":"","by":{"index":1.0}}`, `{"error":"\u001b"}`, `{"error":"full"}`, `{}`, `null`, `[]`,
	`{"index":7.0,"d\u0061ta":"\/w\r\n=="}`, `{"index":null,"Index":7,"data":""}`, `{"index":7,"data":null,"Data":""}`,
	`{"index":18446744073709551615,"data":""}`, `{"index":7,"data":"","by":"\",\"index\":8"}`,
}

// parseWithPackageJSON is what parseExported must equal, with none of its shortcuts.
func parseWithPackageJSON(line []byte) (e exported, err error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(line, &fields); err != nil {
		if errors.As(err, new(*json.SyntaxError)) {
			return e, fmt.Errorf("%w: %w", errNotARecord, err)
		}
		return e, errNotARecord
	}
	for key, fallback := range map[string]string{"index": "Index", "data": "Data"} {
		if fields[key] == nil && fields[fallback] != nil {
			fields[key] = fields[fallback]
		}
	}
	if fields["index"] == nil && fields["error"] != nil {
		var reason string
		_ = json.Unmarshal(fields["error"], &reason)
		return e, fmt.Errorf("the export is not whole, as its dump failed: %.200q", reason)
	}
	e.Index, err = parseIndex("index", fields["index"])
	if err == nil && fields["gap_from"] != nil {
		e.gapFrom, err = parseIndex("gap_from", fields["gap_from"])
	}
	if err != nil {
		return e, err
	}
	if !strings.HasPrefix(string(fields["data"]), `"`) {
		return e, errors.New(`"data" is missing, or is not a string; an empty record has "data":""`)
	}
	if err := json.Unmarshal(fields["data"], &e.Data); err != nil {
		return e, fmt.Errorf(`"data" is not base64: %w`, err)
	}
	return e, nil
}

func checkExported(t *testing.T, line string) {
	want, refusal := parseWithPackageJSON([]byte(line))
	record, err := parseExported([]byte(line), []byte("an earlier record"))
	if refusal != nil {
		require.EqualError(t, err, refusal.Error(), "%q", line)
		require.Less(t, len(err.Error()), 2*shortError)
		return
	}
	require.NoError(t, err, "%q", line)
	require.Equal(t, want, record, "%q", line)

	again, err := parseExported(record.appendTo(nil), []byte{})
	require.NoError(t, err)
	require.Equal(t, record, again)
}

func FuzzExported(f *testing.F) {
	for _, line := range slices.Concat(plainLines, unusualLines) {
		f.Add(line)
	}
	f.Fuzz(checkExported)
}

func TestEverySlipIsReadAsPackageJSONReadsIt(t *testing.T) {
	slips := strings.Split("\x00\t\n\r\x1f \"\\,:{}[-.019eA=\x7f\xff", "")
	for _, line := range slices.Concat(plainLines, unusualLines) {
		for at := range len(line) + 1 {
			head, tail := line[:at], line[min(at+1, len(line)):]
			checkExported(t, head)
			checkExported(t, head+tail)
			for _, slip := range slips {
				checkExported(t, head+slip+tail)
				checkExported(t, head+slip+line[at:])
			}
		}
	}
}

func TestPlainLinesAreReadWithoutAllocating(t *testing.T) {
	buffer := make([]byte, 8)
	for _, text := range plainLines {
		line := []byte(text)
		var record exported
		assert.Zero(t, testing.AllocsPerRun(10, func() { record, _ = parseExported(line, buffer) }), text)
		assert.Equal(t, uint64(7), record.Index, text)
		assert.Equal(t, []byte{0xff}, record.Data, text)
	}
}
