//go:build !amd64

package cacheline

import "unsafe"

const folds = false

func checksum(crc uint32, p []byte) uint32 { return checksumGo(crc, p) }

func storeFrame(dst *byte, header *[FrameHeader]byte, data []byte, seed uint32) {
	storeFrameGo(unsafe.Slice(dst, FrameSize(len(data))), header, data, seed)
}
