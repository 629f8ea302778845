package main

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/cmd/pmemwal/internal/storage"
	"github.com/pmemkit/pmem/internal/sys/cacheline"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/walfile"
)

func TestProbeCountsRealSyncsAndReportsRefusals(t *testing.T) {
	if !testenv.WithForce(t, "0") {
		return
	}
	dir := testenv.MemDir(t)
	spy := spyfs.Mount(t, dir)
	spy.Before(func(c spyfs.Call) error {
		if c.Flag&vfs.Direct != 0 {
			return syscall.EINVAL
		}
		return nil
	})
	output := []byte(succeed(t, "", "probe", dir, "--json", "--duration=20ms"))
	assertNoScratch(t, dir)
	assertJSONKeys(t, output, `dir file_system mount_point mount_options in_memory device dax map_sync flush_instruction eadr
		direct_io_alignment_bytes dimms bad_blocks medium auto_method methods warnings caveat`)
	var r probeReport
	require.NoError(t, json.Unmarshal(output, &r))
	assert.Equal(t, walfile.Fdatasync, r.AutoMethod)

	syncs := map[string]uint64{}
	for _, call := range spy.Take("fsync", "fdatasync", "msync") {
		syncs[filepath.Base(call.Path)+" "+call.Op]++
	}
	refused := map[string]string{"fsync_direct": "O_DIRECT", "open_direct": "O_DIRECT", "pmem_drain": "MAP_SYNC"}
	require.Len(t, r.Timings, 1+len(walfile.Methods()))
	for _, timing := range r.Timings {
		if reason, ok := refused[timing.Method]; ok {
			assert.Contains(t, timing.Refused, reason)
			assert.NotContains(t, timing.Refused, scratchPrefix)
			assert.Empty(t, timing.Results)
			continue
		}
		require.Len(t, timing.Results, 2, timing.Method)
		assert.Equal(t, 8192, timing.Results[1].Size)
		for _, result := range timing.Results {
			assert.Positive(t, result.Rate)
			assert.LessOrEqual(t, result.Median, result.P99)
		}
		if strings.HasSuffix(timing.Method, "sync") && !strings.HasPrefix(timing.Method, "open") {
			assert.Equal(t, timing.Results[0].Writes+timing.Results[1].Writes, syncs[timing.Method+" "+timing.Method], timing.Method)
		}
	}
	assert.Zero(t, syncs[unsynced+" fdatasync"])
}

func TestProbeWarnsOfForcedPmemInMemory(t *testing.T) {
	if !cacheline.Supported() {
		t.Skip("this architecture has no flush instruction")
	}
	if !testenv.WithForce(t, "1") {
		return
	}
	dir := testenv.MemDir(t)
	output := succeed(t, "", "probe", dir, "--duration=10ms")
	assert.Contains(t, output, "auto picks pmem_drain; the medium is forced")
	assert.Contains(t, output, "warning: PMEM_IS_PMEM_FORCE=1")
	assert.Equal(t, vfs.Volatile(dir), strings.Contains(output, "warning: this storage is in memory"))
	assert.Contains(t, output, probeCaveat)
}

func TestProbeReport(t *testing.T) {
	bare := strings.Join(probeReport{Facts: storage.Facts{FlushInstruction: "none"}}.factLines(), "\n")
	assert.Equal(t, 9, strings.Count(bare, "unknown"), bare)

	yes, no, kind, point, cache, align := true, false, "xfs", "/data", storage.WriteBack, 512
	r := probeReport{
		Dir: "/data/log", AutoMethod: walfile.OpenDirect, Caveat: "Caveat.",
		Facts: storage.Facts{
			FileSystem: &kind, MountPoint: &point, DAX: &no, MapSync: &no, FlushInstruction: "clwb", DirectAlign: &align,
			Device: &storage.Device{Name: "dm-0", Disks: []string{"sda", "sdb"}, WriteCache: &cache, FUA: &no, Rotational: &yes},
		},
		Timings: []methodTiming{
			{Method: "fsync", Results: []sizeTiming{{256, 9, 12345, 81e3, 2e6}, {8192, 9, 60.5, 16e6, 2e9}}},
			{Method: "msync", Refused: "no mapping"},
		},
		Warnings: []probeWarning{{"code", "too fast"}},
	}
	assert.Equal(t, `directory:   /data/log
file system: xfs on /data
device:      dm-0 on sda, sdb
write cache: write back
FUA:         no
rotational:  yes
direct I/O:  aligned to 512 bytes
DAX:         no
MAP_SYNC:    no
CPU flush:   clwb
eADR:        unknown

                     256 B                            8 KiB
method            writes/s    median       p99     writes/s    median       p99
fsync               12,345     81 µs      2 ms         60.5     16 ms    2.00 s
msync           refused: no mapping

auto picks open_direct; the medium is file.
warning: too fast.
Caveat.`, strings.Join(r.lines(), "\n"))

	assertKeys := func(object []byte, err error) func(keys string) {
		require.NoError(t, err)
		return func(keys string) { assertJSONKeys(t, object, keys) }
	}
	assertKeys(json.Marshal(r.Device))("name disks write_cache fua rotational virtual pmem")
	assertKeys(json.Marshal(r.Timings[1]))("method refused results")
	assertKeys(json.Marshal(r.Timings[0].Results[0]))("size_bytes writes writes_per_second latency_p50_ns latency_p99_ns")
	assertKeys(json.Marshal(r.Warnings[0]))("code message")
}

func TestProbeWarnings(t *testing.T) {
	const us, tooFast, likeUnsynced = time.Microsecond, "sync_faster_than_device", "sync_as_fast_as_unsynced"
	yes, no, back, through := true, false, storage.WriteBack, storage.WriteThrough
	on := func(d storage.Device) storage.Facts { return storage.Facts{Device: &d} }
	var (
		disk      = on(storage.Device{Rotational: &yes, WriteCache: &through})
		cachedSSD = on(storage.Device{Rotational: &no, WriteCache: &back})
		plainSSD  = on(storage.Device{Rotational: &no, WriteCache: &through})
		virtual   = on(storage.Device{Rotational: &yes, WriteCache: &back, Virtual: true})
		dax       = storage.Facts{MapSync: &yes}
		unknown   = storage.Facts{}
	)
	for name, c := range map[string]struct {
		facts          storage.Facts
		medium         pmem.Medium
		method         string
		baseline, sync time.Duration
		codes, says    string
	}{
		"disk":                     {disk, pmem.MediumFile, "fsync", us, 4000 * us, "", ""},
		"disk behind a cache":      {disk, pmem.MediumFile, "fsync", us, 1900 * us, tooFast, "spinning"},
		"SSD that flushes":         {cachedSSD, pmem.MediumFile, "open_direct", us, 50 * us, "", ""},
		"SSD that does not":        {cachedSSD, pmem.MediumFile, "open_direct", us, 20 * us, tooFast, "power-loss protection"},
		"SSD with no cache":        {plainSSD, pmem.MediumFile, "open_direct", 6 * us, 10 * us, "", ""},
		"SSD beyond belief":        {plainSSD, pmem.MediumFile, "open_direct", us, 4 * us, tooFast, "any device"},
		"virtual disk":             {virtual, pmem.MediumFile, "fsync", us, 100 * us, "", ""},
		"host that skips flushes":  {virtual, pmem.MediumFile, "fsync", us, 30 * us, tooFast, "the host"},
		"unknown":                  {unknown, pmem.MediumFile, "fsync", 10 * us, 20 * us, "", ""},
		"slow calls, but no sync":  {unknown, pmem.MediumFile, "fsync", 10 * us, 19 * us, likeUnsynced, "fsync takes 19 µs"},
		"overlay on tmpfs":         {unknown, pmem.MediumFile, "open_sync", us, us, likeUnsynced + " " + tooFast, "no device"},
		"tmpfs":                    {storage.Facts{InMemory: true}, pmem.MediumFile, "fsync", us, us, "in_memory", "reboot"},
		"real pmem":                {dax, pmem.MediumPmem, "fsync", us, us, "", ""},
		"pmem mounted without DAX": {on(storage.Device{Pmem: true}), pmem.MediumFile, "fsync", us, us, "", ""},
		"pmem turned off":          {dax, pmem.MediumFile, "fsync", us, us, "pmem_disabled", "FORCE=0"},
		"forced pmem":              {disk, pmem.MediumForced, "pmem_drain", us, us / 10, "forced_pmem", "not power-safe"},
		"no barriers":              {storage.Facts{MountOptions: []string{"rw", "nobarrier"}}, pmem.MediumFile, "fsync", us, 99 * us, "flushes_disabled", "nobarrier"},
	} {
		var codes, messages []string
		for _, warning := range probeWarnings(c.facts, c.medium, []methodTiming{
			{Method: unsynced, Results: []sizeTiming{{Median: c.baseline, Writes: leastSamples}}},
			{Method: "fdatasync", Refused: "a refusal is not a time of 0"},
			{Method: c.method, Results: []sizeTiming{{Median: c.sync}}},
		}) {
			codes, messages = append(codes, warning.Code), append(messages, warning.Message)
		}
		assert.Equal(t, c.codes, strings.Join(codes, " "), name)
		assert.Contains(t, strings.Join(messages, "\n"), c.says, name)
	}
	once := []sizeTiming{{Median: 500 * us, Writes: 1}}
	assert.Empty(t, probeWarnings(unknown, pmem.MediumFile, []methodTiming{{Method: unsynced, Results: once}, {Method: "fsync", Results: once}}))
}
