package vfs

import (
	"os"

	"golang.org/x/sys/windows"
)

func freeBytes(file *os.File) (free uint64, known bool) {
	dir, err := windows.UTF16PtrFromString(Parent(file.Name()))
	if err != nil {
		return 0, false
	}
	err = windows.GetDiskFreeSpaceEx(dir, &free, nil, nil)
	return free, err == nil
}
