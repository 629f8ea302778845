package vfs

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

const mountTable = `21 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw,barrier=1
22 21 8:2 / /fast rw - ext4 /dev/sda2 rw,nobarrier,data=ordered
23 21 0:40 /a /with\040nobarrier rw - btrfs nobarrier rw,subvol=/nobarrier
24 21 0:41 / /pool rw - btrfs /dev/sdb rw,nobarrier
25 21 0:42 / /box rw - overlay  rw,lowerdir=/a\054volatile,fsync=volatile
`

func TestFlushlessOptionIsTheMountsOwn(t *testing.T) {
	for mount, want := range map[[2]string]string{
		{"21", "8:1"}: "", {"22", "8:2"}: "nobarrier", {"", "8:2"}: "nobarrier", {"23", "0:40"}: "",
		{"24", "0:77"}: "nobarrier", {"25", "0:42"}: "fsync=volatile", {"2", "8:3"}: "",
	} {
		assert.Equal(t, want, flushlessOptionIn(mountTable, mount[0], mount[1]), mount)
	}
}

func TestDeviceIsNotInMemoryForBeingNamedThere(t *testing.T) { assert.False(t, Volatile("/dev/null")) }

func FuzzMountTable(f *testing.F) {
	f.Add(mountTable, "22", "8:2")
	f.Fuzz(func(t *testing.T, table, id, device string) {
		if option := flushlessOptionIn(table, id, device); option != "" {
			assert.True(t, DisablesFlushes(option))
			assert.Contains(t, table, option)
		}
	})
}
