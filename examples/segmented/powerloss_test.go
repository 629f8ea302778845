package main

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/pmemkit/pmem/pmemtest"
)

// The workload takes one step for each record, three to a segment, and then one that drops two segments.
const (
	appends   = 10
	firstKept = 7
)

func recordAt(index uint64) []byte { return bytes.Repeat([]byte{byte(index)}, 1200) }

func work(m *pmemtest.Machine, dir string) error {
	l, err := Open(dir, nil) // a new log has nothing to replay
	if err != nil {
		return err
	}
	defer l.Close()
	for step := 1; step <= appends; step++ {
		if _, err := l.Append(recordAt(uint64(step))); err != nil {
			return err
		}
		m.Ack(step)
	}
	if err := l.DropBefore(firstKept); err != nil {
		return err
	}
	m.Ack(appends + 1)
	return nil
}

func check(dir string, acked int) error {
	var wrong []uint64
	l, err := Open(dir, func(index uint64, record []byte) {
		if !bytes.Equal(record, recordAt(index)) {
			wrong = append(wrong, index)
		}
	})
	if err != nil {
		return err
	}
	defer l.Close()
	first, last := int(l.firsts[0]), int(l.next-1)
	switch {
	case len(wrong) > 0:
		return fmt.Errorf("records %v are wrong", wrong)
	case last < min(acked, appends):
		return fmt.Errorf("the log ends at record %d", last)
	case first > firstKept, acked < appends && first != 1, acked > appends && first != firstKept:
		return fmt.Errorf("the log starts at record %d", first)
	}
	_, err = l.Append([]byte("after recovery"))
	return err
}

func TestPowerLoss(t *testing.T) {
	for name, path := range map[string]func(*pmemtest.Machine, string) string{
		"pmem": (*pmemtest.Machine).Pmem, "disk": (*pmemtest.Machine).Disk,
	} {
		t.Run(name, func(t *testing.T) {
			pmemtest.Run(t, pmemtest.Test{
				Work:   func(m *pmemtest.Machine) error { return work(m, path(m, "log")) },
				Check:  func(m *pmemtest.Machine, acked int) error { return check(path(m, "log"), acked) },
				Faults: true,
			})
		})
	}
}
