package mapping

// A simulated mapping is Go memory, and these tell the simulator of each flush and fence. They
// replace the back end's calls, some of which would report themselves and some not.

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
		copy(stored, stored) //nolint:gocritic,staticcheck // shows the race detector what assembly stored
		m.reportStore(off, n)
		m.reportFlush(off, n)
	}
}

func (m *Mapping) beforeStore() {
	if m.hooks != nil && m.hooks.Storing != nil {
		m.hooks.Storing()
	}
}

func (m *Mapping) reportCopy(off, n int64) {
	if m.hooks != nil && m.hooks.Copied != nil && n > 0 {
		m.hooks.Copied(off, n)
	}
}
