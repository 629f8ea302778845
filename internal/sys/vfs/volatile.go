package vfs

import "slices"

// WhyUnsafe returns a clause that says why what is synced at path is known not to survive power loss, or "".
func WhyUnsafe(path string) string {
	if m := route(path); m != osMount && !isOverlay(m.fsys) {
		return ""
	}
	if Volatile(path) {
		return "the storage is in memory"
	}
	if option := flushlessOption(path); option != "" {
		return "the mount option " + option + " keeps syncs from flushing the device's cache"
	}
	return ""
}

// DisablesFlushes reports whether a mount option lets a sync return before its data is durable.
func DisablesFlushes(option string) bool {
	return slices.Contains([]string{"nobarrier", "barrier=0", "volatile", "fsync=volatile"}, option)
}
