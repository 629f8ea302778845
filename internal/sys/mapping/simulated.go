package mapping

// A simulated mapping runs the same instructions as a real one, on Go memory. Nothing can observe
// a flush or a fence, so these then tell the simulator what was done.

func (m *Mapping) reportStore(off, n int64) {
	if m.hooks != nil && n > 0 {
		m.hooks.Stored(off, n)
	}
}

func (m *Mapping) reportFlush(off, n int64) {
	if m.hooks != nil && n > 0 {
		m.hooks.Flush(off, n)
	}
}

func (m *Mapping) reportFence() {
	if m.hooks != nil {
		m.hooks.Fence()
	}
}

// reportStream is for a copy that also flushes.
func (m *Mapping) reportStream(off, n int64) {
	if m.hooks != nil {
		stored := m.slice(off, n)
		copy(stored, stored) //nolint:gocritic,staticcheck // shows the race detector what assembly or C stored
		m.reportStore(off, n)
		m.reportFlush(off, n)
	}
}
