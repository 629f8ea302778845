//go:build !amd64

package cacheline

const fuses, folds = false, false

func checksum(crc uint32, p []byte) uint32 { return checksumGo(crc, p) }

func storeFrameAVX512(*byte, *[FrameHeader]byte, []byte, uint32, bool) { panic("unreachable") }
func storeFrameSSE(*byte, *[FrameHeader]byte, []byte, uint32, bool)    { panic("unreachable") }

func prefetch(*byte) {}
