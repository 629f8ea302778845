// Package storage finds out what a file is stored on. A fact that the system does not
// tell is nil, never an error.
package storage

import (
	"os"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Facts describe the storage under a file. Their JSON is part of pmemwal probe's.
type Facts struct {
	FileSystem *string `json:"file_system"`
	MountPoint *string `json:"mount_point"`
	// MountOptions are the mount's, then the file system's.
	MountOptions []string `json:"mount_options"`
	// InMemory is true for storage known to be RAM: tmpfs, ramfs and RAM disks.
	InMemory bool `json:"in_memory"`
	// Device is nil where no block device is known, as for tmpfs, overlayfs and NFS.
	Device *Device `json:"device"`
	// DAX says that the file bypasses the page cache.
	DAX *bool `json:"dax"`
	// MapSync says that the file can be mapped with MAP_SYNC, whatever PMEM_IS_PMEM_FORCE says.
	MapSync *bool `json:"map_sync"`
	// FlushInstruction is as cacheline.Instructions names it.
	FlushInstruction string `json:"flush_instruction"`
	// EADR says that the CPU's caches are saved on power loss. Only regions of persistent
	// memory tell: the device's own, or else all of the machine's.
	EADR *bool `json:"eadr"`
	// DirectAlign is what direct I/O must be aligned to, or 0 if the file takes none.
	DirectAlign *int `json:"direct_io_alignment_bytes"`
}

// Device describes a block device.
type Device struct {
	// Name is the kernel's, such as "nvme0n1p2" or "dm-0".
	Name string `json:"name"`
	// Disks are the whole disks at the bottom of any partitions, device mapper and RAID.
	Disks []string `json:"disks"`
	// WriteCache is WriteBack or WriteThrough.
	WriteCache *string `json:"write_cache"`
	// FUA says that a single write can bypass the write cache.
	FUA *bool `json:"fua"`
	// Rotational says that all the disks claim to spin. Virtual ones often do by default.
	Rotational *bool `json:"rotational"`
	// Virtual says that some disk is recognizably a hypervisor's, a file or on a network.
	Virtual bool `json:"virtual"`
	// Pmem says that all the disks are persistent memory, with or without DAX.
	Pmem bool `json:"pmem"`
}

// The modes of a device's write cache.
const (
	WriteBack    = "write_back"
	WriteThrough = "write_through"
)

// Inspect describes the storage under path, a regular file that is writable and not
// empty. It changes nothing.
func Inspect(path string) (Facts, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return Facts{}, err
	}
	facts := systemFacts(file)
	facts.InMemory = facts.InMemory || vfs.Volatile(path)
	_, facts.FlushInstruction = cacheline.Instructions()
	return facts, file.Close()
}
