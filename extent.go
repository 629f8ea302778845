package pmem

// An Extent is Len bytes at offset Off of a file, a device or a [Region].
type Extent struct{ Off, Len int64 }
