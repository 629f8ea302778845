package format

import "strings"

// oldMark took the place of a backup's nonce. A byte that says Updating follows it, and then SourceEpoch.
const oldMark = "backup\x00"

// parseOld decodes what is particular to a slot of version 1 or 2, and infers what those did not store.
func (c *Control) parseOld(b []byte, length int) bool {
	c.Clean, c.Volatile, c.Gapped = b[20] == 1, b[23] == 1, c.Version == 2
	rest := b[slotShared:length]
	if c.Gapped {
		if len(rest) < 8 {
			return false
		}
		c.Gap.Index, rest = le.Uint64(rest), rest[8:]
	}
	pathsAndMeta, ok := splitStrings(rest)
	if !ok || !c.parsePathsAndMeta(pathsAndMeta) {
		return false
	}
	c.Owner, c.Lineage.Start = ownerOf(c.Meta), c.First.Index
	nonce := c.Buffer.Nonce
	switch {
	case !c.Clean:
		c.Shutdowns = ParseShutdowns(b[length:], c.Generation)
	case c.Buffer.Path == "" && string(nonce[:len(oldMark)]) == oldMark:
		c.MakeBackup(EitherBackup, le.Uint64(nonce[8:]))
		c.Updating = nonce[7] != 0
	}
	return true
}

// MayBeUnmarkedBackup reports whether only the lock file can tell c from a backup, as version 1 began without a mark.
func (c *Control) MayBeUnmarkedBackup() bool {
	return c.Version == 1 && c.Clean && c.Backup == NoBackup && c.Epoch > 1
}

// ownerOf infers the owner from the keys that the toolkit's own layers keep.
func ownerOf(meta map[string][]byte) Owner {
	const anchorSize = 24
	if len(meta["pmemkit/streams"]) == anchorSize {
		return OwnedBy("pmemkit/streams")
	}
	for key, value := range meta {
		number := strings.HasPrefix(key, "raft/uint64/") && len(value) == 8
		if number || strings.HasPrefix(key, "raft/bytes/") || key == "raft/migration" {
			return OwnedBy("pmemkit/raftstore")
		}
	}
	return Owner{}
}
