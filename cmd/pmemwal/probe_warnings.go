package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/cmd/pmemwal/internal/storage"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/walfile"
)

const probeCaveat = "Timing cannot prove that a device is honest about syncs; only cutting its power can."

// The least that a median sync is believed to take. Each is generous, so that a warning means something.
const (
	// platterFloor is half a turn at 15,000 rpm. A log's next block is a whole turn away.
	platterFloor = 2 * time.Millisecond
	// flushFloor is less than it takes to program a page of flash.
	flushFloor = 50 * time.Microsecond
	// deviceFloor is less than a round trip to the fastest SSDs.
	deviceFloor = 5 * time.Microsecond
	// unsyncedFactor is how many times as long as its write alone a write and sync must take.
	unsyncedFactor = 2
	// leastSamples keeps one slow write from passing for the baseline.
	leastSamples = 10
)

type probeWarning struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// probeWarnings judges the storage. The first of timings is the baseline.
func probeWarnings(facts storage.Facts, medium pmem.Medium, timings []methodTiming) []probeWarning {
	warnings := []probeWarning{}
	warn := func(code, message string) {
		if message != "" {
			warnings = append(warnings, probeWarning{code, message})
		}
	}
	if medium == pmem.MediumForced {
		warn("forced_pmem", mapping.WhyForced()+": pmem_drain, which auto picks, is not power-safe")
	}
	mapSync := facts.MapSync != nil && *facts.MapSync
	if mapSync && medium == pmem.MediumFile {
		warn("pmem_disabled", "this is persistent memory, but PMEM_IS_PMEM_FORCE=0 keeps pmem_drain from being used")
	}
	for _, option := range facts.MountOptions {
		if slices.Contains([]string{"nobarrier", "barrier=0", "volatile", "fsync=volatile"}, option) {
			warn("flushes_disabled", "the mount option "+option+" keeps syncs from flushing the device's cache")
		}
	}
	switch {
	case facts.InMemory:
		warn("in_memory", "this storage is in memory: under every method, a reboot or power loss takes all of it")
	case mapSync, facts.Device != nil && facts.Device.Pmem:
		// Persistent memory is rightly as fast as the page cache.
	default:
		warn("sync_as_fast_as_unsynced", asFastAsUnsynced(timings[0], timings[1:]))
		warn("sync_faster_than_device", fasterThanDevice(facts.Device, timings[1:]))
	}
	return warnings
}

// asFastAsUnsynced looks only at the methods that make the baseline's own write, and then sync.
func asFastAsUnsynced(baseline methodTiming, timings []methodTiming) string {
	cached := []walfile.Method{walfile.Fsync, walfile.Fdatasync, walfile.OpenSync, walfile.OpenDatasync}
	for _, timing := range timings {
		if !slices.ContainsFunc(cached, func(m walfile.Method) bool { return m.String() == timing.Method }) {
			continue
		}
		for i, result := range timing.Results {
			if i < len(baseline.Results) && baseline.Results[i].Writes >= leastSamples &&
				result.Median < unsyncedFactor*baseline.Results[i].Median {
				return fmt.Sprintf("%s takes %s, and a write with no sync %s: syncs probably reach no device",
					timing.Method, formatLatency(result.Median), formatLatency(baseline.Results[i].Median))
			}
		}
	}
	return ""
}

func fasterThanDevice(device *storage.Device, timings []methodTiming) string {
	fastest, why := believable(device)
	method := ""
	for _, timing := range timings {
		for _, result := range timing.Results {
			// Forced pmem makes no claim to reach the device, and has its own warning.
			if result.Median < fastest && timing.Method != walfile.PmemDrain.String() {
				method, fastest = timing.Method, result.Median
			}
		}
	}
	if method == "" {
		return ""
	}
	return fmt.Sprintf("%s takes %s, %s", method, formatLatency(fastest), why)
}

// believable returns the floor for a device, which may be nil, and what a faster sync means.
func believable(d *storage.Device) (floor time.Duration, why string) {
	if d != nil {
		writeBack := d.WriteCache != nil && *d.WriteCache == storage.WriteBack
		switch {
		// Virtual disks claim to spin whatever is behind them.
		case !d.Virtual && d.Rotational != nil && *d.Rotational:
			return platterFloor, "too little for a spinning disk: a cache answers, which is safe only with a battery or flash behind it"
		case writeBack && d.Virtual:
			return flushFloor, "too little to flush a virtual disk: the host may be ignoring flushes"
		case writeBack:
			return flushFloor, "too little to flush a write-back cache: that is safe only if the drive has power-loss protection"
		}
	}
	return deviceFloor, "too little for any device but persistent memory: syncs probably end in a cache"
}
