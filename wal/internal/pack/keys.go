package pack

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// ErrKey reports a key that is missing or wrong.
var ErrKey = errors.New("key is missing or wrong")

// KeySize is the length of a key.
const KeySize = 32

// sealOverhead is AES-GCM's nonce and tag.
const sealOverhead = 12 + 16

// key is one of the caller's. No part of it is ever printed.
type key struct {
	id     format.KeyID
	secret *[KeySize]byte
}

func newKey(secret []byte) key {
	k := key{secret: (*[KeySize]byte)(slices.Clone(secret))}
	k.id = format.KeyID(max(binary.LittleEndian.Uint64(k.derive("pmemkit key id", nil)), 1))
	return k
}

func (k key) derive(purpose string, salt []byte) []byte {
	derived, _ := hkdf.Key(sha256.New, k.secret[:], salt, purpose, KeySize) // the length is valid
	return derived
}

// cipher returns one whose key is particular to a log and a salt. Its nonces are random, so two copies of a log do not
// repeat one, and no salt serves anywhere near the 2^32 of them that are safe.
func (k key) cipher(purpose string, log format.LogID, salt format.Salt) cipher.AEAD {
	block, _ := aes.NewCipher(k.derive(purpose, binary.LittleEndian.AppendUint64(log[:], uint64(salt)))) // likewise
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// segmentCipher is the cipher of one segment's packs under one key.
type segmentCipher struct {
	key  format.KeyID
	salt format.Salt
	cipher.AEAD
}

func (c *Codec) find(id format.KeyID) (key, error) {
	for _, k := range c.keys {
		if k.id == id {
			return k, nil
		}
	}
	if len(c.keys) == 0 {
		return key{}, fmt.Errorf("%w: the log is encrypted, with key %v, and no key was given", ErrKey, id)
	}
	return key{}, fmt.Errorf("%w: key %v is needed, and is not among those given", ErrKey, id)
}

func (c *Codec) cipherFor(id format.KeyID, at Place) (cipher.AEAD, error) {
	slot := &c.ciphers[uint64(at.Salt)%uint64(len(c.ciphers))]
	if known := slot.Load(); known != nil && known.key == id && known.salt == at.Salt {
		return known.AEAD, nil
	}
	k, err := c.find(id)
	if err != nil {
		return nil, err
	}
	made := &segmentCipher{id, at.Salt, k.cipher("pmemkit packs", at.Log, at.Salt)}
	slot.Store(made)
	return made.AEAD, nil
}

// Key returns the key that is written with, or 0.
func (c *Codec) Key() format.KeyID {
	if len(c.keys) == 0 {
		return 0
	}
	return c.keys[0].id
}

// Admit fails unless the keys that were given suit a log that ends at the given index. A reader may have none.
func (c *Codec) Admit(state *format.Control, end uint64, writes bool) error {
	switch encrypted := state.Owner.Key != 0; {
	case !encrypted && c.Key() != 0 && state.First.Index < end:
		return fmt.Errorf("%w: the log holds records that are not encrypted; copy them to a new log with the key",
			ErrKey)
	case !encrypted || c.Key() == 0 && !writes:
		return nil
	}
	_, err := c.Meta(state)
	return err
}

// Meta returns the log's, which the caller must not change.
func (c *Codec) Meta(state *format.Control) (map[string][]byte, error) {
	if state.Owner.Key == 0 {
		return state.Meta, nil
	}
	k, err := c.find(state.Owner.Key)
	if err != nil || len(state.Sealed)+len(state.Meta) == 0 {
		return nil, err
	}
	if len(state.Meta) == 0 && len(state.Sealed) > 8 {
		salt := format.Salt(binary.LittleEndian.Uint64(state.Sealed))
		plain, err := k.cipher("pmemkit meta", state.Log, salt).Open(nil, nil, state.Sealed[8:], nil)
		if meta, ok := format.ParseMeta(plain); ok && err == nil {
			return meta, nil
		}
	}
	return nil, &format.Damage{Path: format.ControlName, Reason: "the meta is not authentic"}
}

// SetMeta puts meta in state, under the key that is written with.
func (c *Codec) SetMeta(state *format.Control, meta map[string][]byte) {
	state.Meta, state.Sealed = meta, nil
	if c.Key() == 0 || len(meta) == 0 {
		return
	}
	salt := make([]byte, 8)
	_, _ = rand.Read(salt) // cannot fail
	aead := c.keys[0].cipher("pmemkit meta", state.Log, format.Salt(binary.LittleEndian.Uint64(salt)))
	state.Meta, state.Sealed = nil, aead.Seal(salt, nil, format.AppendMeta(nil, meta), nil)
}
