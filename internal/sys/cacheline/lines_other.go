//go:build !amd64 && !(linux && arm64)

package cacheline

const supported = false

var (
	active     level
	storeNames = [...]string{"go"}
	flushNames = [...]string{"none"}
)

func storeLines(dst, src *byte, n int, _, _ *byte, fence bool) {
	storeLinesGo(dst, src, n, fence)
}

func flushLines(p *byte, n int, fence bool) (covered int) {
	return flushLinesGo(p, n, fence)
}

func storeFence() {
	storeFenceGo()
}
