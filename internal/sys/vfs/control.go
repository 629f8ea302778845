package vfs

import "os"

// Control runs call on the open handle, for a question that not every [Handle] can answer.
func (f *File) Control(op string, call func(Handle) error) error { return f.do(op, call) }

// Native returns the operating system's file behind h, or nil if h is simulated.
func Native(h Handle) *os.File {
	if native, ok := h.(*osHandle); ok {
		return native.file
	}
	return nil
}
