package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/cmd/pmemwal/internal/storage"
	"github.com/pmemkit/pmem/walfile"
)

const unknownFact = "unknown"

type probeReport struct {
	Dir string `json:"dir"`
	storage.Facts
	DIMMs      *dimms         `json:"dimms"`
	BadBlocks  []badBlock     `json:"bad_blocks"`
	Medium     pmem.Medium    `json:"medium"`
	AutoMethod walfile.Method `json:"auto_method"`
	Timings    []methodTiming `json:"methods"`
	Warnings   []probeWarning `json:"warnings"`
	Caveat     string         `json:"caveat"`
}

func (r probeReport) lines() []string {
	lines := slices.Concat(r.factLines(), []string{""}, r.table())
	lines = append(lines, "", fmt.Sprintf("auto picks %v; the medium is %v.", r.AutoMethod, r.Medium))
	for _, warning := range r.Warnings {
		lines = append(lines, "warning: "+warning.Message+".")
	}
	if r.Device != nil && r.Device.Virtual {
		lines = append(lines, "The disk is virtual: its host decides what a sync does, and what the disk claims to be.")
	}
	return append(lines, r.Caveat)
}

func (r probeReport) factLines() []string {
	fileSystem, device, name, cache, direct := unknownFact, storage.Device{}, unknownFact, unknownFact, unknownFact
	if r.FileSystem != nil && r.MountPoint != nil {
		fileSystem = *r.FileSystem + " on " + *r.MountPoint
	}
	if r.Device != nil {
		device, name = *r.Device, describeDevice(r.Device)
	} else if r.InMemory {
		name = "none"
	}
	if device.WriteCache != nil {
		cache = strings.ReplaceAll(*device.WriteCache, "_", " ")
	}
	if r.DirectAlign != nil {
		if direct = fmt.Sprintf("aligned to %d bytes", *r.DirectAlign); *r.DirectAlign == 0 {
			direct = "not supported"
		}
	}
	lines := []string{
		"directory:   " + r.Dir,
		"file system: " + fileSystem,
		"device:      " + name,
		"write cache: " + cache,
		"FUA:         " + yesOrNo(device.FUA),
		"rotational:  " + yesOrNo(device.Rotational),
		"direct I/O:  " + direct,
		"DAX:         " + yesOrNo(r.DAX),
		"MAP_SYNC:    " + yesOrNo(r.MapSync),
		"CPU flush:   " + r.FlushInstruction,
		"eADR:        " + yesOrNo(r.EADR),
	}
	if r.DIMMs != nil {
		lines = append(lines, "DIMMs:       "+r.DIMMs.String())
	}
	for _, block := range r.BadBlocks {
		lines = append(lines, "bad:         "+block.String())
	}
	return lines
}

func describeDevice(d *storage.Device) string {
	text := d.Name
	if !slices.Equal(d.Disks, []string{d.Name}) {
		text += " on " + strings.Join(d.Disks, ", ")
	}
	if d.Virtual {
		text += " (virtual)"
	}
	if d.Pmem {
		text += " (persistent memory)"
	}
	return text
}

func yesOrNo(fact *bool) string {
	switch {
	case fact == nil:
		return unknownFact
	case *fact:
		return "yes"
	}
	return "no"
}

func (r probeReport) table() []string {
	const name, columns = "%-13s", "   %10s %9s %9s"
	sizes, heads := fmt.Sprintf(name, ""), fmt.Sprintf(name, "method")
	for _, size := range probeSizes {
		sizes += fmt.Sprintf(columns, formatSize(int64(size)), "", "")
		heads += fmt.Sprintf(columns, "writes/s", "median", "p99")
	}
	lines := []string{strings.TrimRight(sizes, " "), heads}
	for _, timing := range r.Timings {
		line := fmt.Sprintf(name, timing.Method)
		if timing.Refused != "" {
			line += "   refused: " + timing.Refused
		}
		for _, result := range timing.Results {
			line += fmt.Sprintf(columns, formatRate(result.Rate), formatLatency(result.Median), formatLatency(result.P99))
		}
		lines = append(lines, line)
	}
	return lines
}
