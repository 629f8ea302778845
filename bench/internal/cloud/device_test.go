//go:build linux

package cloud

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestASecondsAllowanceTakesASecond(t *testing.T) {
	now := time.Now()
	for size, requests := range map[int]int{4 << 10: 3000, 256 << 10: 500} {
		var d device
		due := d.charge(now, 0, size)
		assert.Equal(t, 600*time.Microsecond, due.Sub(now))
		for range requests - 1 {
			due = d.charge(now, size, 0)
		}
		assert.WithinDuration(t, now.Add(time.Second-savedTime+roundTrip), due, 10*time.Microsecond)
		assert.EqualValues(t, requests, d.restart(true)[Requests])
		assert.Equal(t, now, d.charge(now, size, 0))
	}
}
