package format

import (
	"fmt"
	"slices"
)

// KeyID tells a key from the others of its log. 0 is none.
type KeyID uint64

// KeyUse says that the records before Until may need a key that is no longer the current one.
type KeyUse struct {
	Key   KeyID
	Until uint64
}

// MaxOldKeys is how many of those a log can need.
const MaxOldKeys = 64

// NeededKeys returns the uses that the log's records still call for.
func (c *Control) NeededKeys() []KeyUse {
	return slices.DeleteFunc(slices.Clone(c.OldKeys), func(use KeyUse) bool { return use.Until <= c.First.Index })
}

// NeedKey notes that the records before until may need an old key.
func (c *Control) NeedKey(key KeyID, until uint64) {
	c.OldKeys = c.NeededKeys()
	if at := slices.IndexFunc(c.OldKeys, func(use KeyUse) bool { return use.Key == key }); at >= 0 {
		c.OldKeys[at].Until = max(c.OldKeys[at].Until, until)
	} else if key != 0 && until > c.First.Index && len(c.OldKeys) < MaxOldKeys {
		c.OldKeys = append(c.OldKeys, KeyUse{key, until})
	}
}

func encodeKeyUses(uses []KeyUse) (b []byte) {
	for _, use := range uses {
		b = le.AppendUint64(le.AppendUint64(b, uint64(use.Key)), use.Until)
	}
	return b
}

func parseKeyUses(b []byte) (uses []KeyUse, ok bool) {
	for ; len(b) >= 16; b = b[16:] {
		uses = append(uses, KeyUse{KeyID(le.Uint64(b)), le.Uint64(b[8:])})
	}
	return uses, len(b) == 0 && len(uses) <= MaxOldKeys
}

func (id KeyID) String() string { return fmt.Sprintf("%016x", uint64(id)) }
