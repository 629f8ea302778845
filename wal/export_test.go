package wal

// QueuedMetaCalls returns how many SetMeta calls wait for the next update.
func (l *Log) QueuedMetaCalls() int {
	l.metaQueue.mu.Lock()
	defer l.metaQueue.mu.Unlock()
	if l.metaQueue.forming == nil {
		return 0
	}
	return len(l.metaQueue.forming.calls)
}
