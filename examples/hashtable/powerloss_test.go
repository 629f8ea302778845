package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pmemkit/pmem/pmemtest"
)

// capacity is small, so that keys share buckets, cells are reused and the table fills.
const capacity = 3

// changes are the workload. An empty value deletes its key. A long one spans cache lines.
var changes = []struct {
	key, value string
	killed     bool // the process dies before this delete's flush, and another takes over
}{
	{key: "ash", value: "1"},
	{key: "birch", value: strings.Repeat("2", 100)},
	{key: "cedar", value: "3"},
	{key: "ash", value: strings.Repeat("4", 200)},
	{key: "birch"},
	{key: "elm", value: "5"},
	{key: "cedar", value: "6"},
	{key: "ash", killed: true},
	{key: "elm", value: "7"},
	{key: "elm"},
}

// after returns the table's contents after n changes.
func after(n int) map[string]string {
	contents := map[string]string{}
	for _, c := range changes[:min(n, len(changes))] {
		if contents[c.key] = c.value; c.value == "" {
			delete(contents, c.key)
		}
	}
	return contents
}

func work(m *pmemtest.Machine, path string) error {
	table, err := Open(path, capacity)
	if err != nil {
		return err
	}
	for i, c := range changes {
		switch {
		case c.killed:
			if err = dieInDelete(table, c.key); err == nil {
				table, err = Open(path, 0)
			}
		case c.value == "":
			err = table.Delete(c.key)
		default:
			err = table.Put(c.key, c.value)
		}
		if err != nil {
			return err
		}
		m.Ack(i + 1)
	}
	return table.Close()
}

// dieInDelete leaves what a kill between Delete's store and its flush would.
func dieInDelete(table *Table, key string) error {
	at, err := table.find(key)
	if err != nil {
		return err
	}
	binary.NativeEndian.PutUint64(table.region.Bytes()[at.link:], uint64(at.next))
	return table.Close()
}

// check requires every acknowledged change, and all or none of the one that was under way.
func check(path string, acked int) error {
	table, err := Open(path, capacity)
	if err != nil {
		return err
	}
	defer table.Close()
	got, err := table.All()
	if err != nil {
		return err
	}
	if !maps.Equal(got, after(acked)) && !maps.Equal(got, after(acked+1)) {
		return fmt.Errorf("after %d changes the table holds %v, not %v", acked, got, after(acked))
	}
	// The crash has cost it no room.
	for n := len(got); n < capacity; n++ {
		err = errors.Join(err, table.Put(fmt.Sprint(n), "new"))
	}
	return err
}

func TestPowerLossOnPmem(t *testing.T) {
	t.Parallel()
	report := pmemtest.Run(t, pmemtest.Test{
		Work:     func(m *pmemtest.Machine) error { return work(m, m.Pmem("table")) },
		Check:    func(m *pmemtest.Machine, acked int) error { return check(m.Pmem("table"), acked) },
		Barriers: true,
	})
	assert.Empty(t, report.Unneeded, "the check passes without these barriers")
}

func TestPowerLossOnAFailingDisk(t *testing.T) {
	t.Parallel()
	pmemtest.Run(t, pmemtest.Test{
		Work:   func(m *pmemtest.Machine) error { return work(m, m.Disk("table")) },
		Check:  func(m *pmemtest.Machine, acked int) error { return check(m.Disk("table"), acked) },
		Faults: true,
	})
}
