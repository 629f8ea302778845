package format

// BackupMark says that a log is a backup which nothing but updates has written. It takes the place of the
// buffer's nonce, which a backup has no use for, and which every writer of any release replaces:
//
//	0             7          8              16
//	+-------------+----------+--------------+
//	| "backup" 00 | updating | source epoch |
//	+-------------+----------+--------------+
type BackupMark struct {
	// Updating says that records may follow the log's end.
	Updating bool
	// SourceEpoch is the epoch of the log at the time that it was copied.
	SourceEpoch uint64
}

const markMagic = "backup\x00"

// Mark returns the log's mark, if it has one.
func (c *Control) Mark() (BackupMark, bool) {
	b := c.Buffer.Nonce[:]
	if !c.Clean || c.Buffer.Path != "" || string(b[:len(markMagic)]) != markMagic {
		return BackupMark{}, false
	}
	return BackupMark{Updating: b[7] != 0, SourceEpoch: le.Uint64(b[8:])}, true
}

// SetMark makes the log a closed backup, with no buffer.
func (c *Control) SetMark(m BackupMark) {
	c.Clean, c.Buffer = true, Binding{}
	b := c.Buffer.Nonce[:]
	copy(b, markMagic)
	if m.Updating {
		b[7] = 1
	}
	le.PutUint64(b[8:], m.SourceEpoch)
}
