//go:build !linux

package mapping

// DropPages does nothing: only Linux is asked to drop cached pages.
func (m *Mapping) DropPages(_, _ int64) error { return nil }
