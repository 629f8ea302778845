package wal

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/pack"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// site is the directory of a log that a caller has named, with the caller's options.
type site struct {
	name    string // as the caller gave it
	options Options
	// keepsMode says that the options gave no Mode, so new files get the control file's.
	keepsMode bool
	codec     *pack.Codec
	files     recovery.Files
}

// locate checks the arguments and opens the directory. With creates it makes one that is missing.
func locate(dir string, opts *Options, creates bool) (s site, err error) {
	s = site{name: dir, keepsMode: opts == nil || opts.Mode == 0}
	if s.options, err = opts.withDefaults(); err != nil {
		return s, err
	}
	keys, err := s.options.keys()
	if err != nil {
		return s, err
	}
	// Only the codec keeps them, where printing a Log cannot reach them.
	s.codec, s.options.Key, s.options.OldKeys = pack.NewCodec(uint8(s.options.Compression), keys), nil, nil
	// The paths are absolute, so that they outlive a change of working directory.
	path, err := vfs.Resolve(dir)
	if err != nil {
		return s, err
	}
	if s.options.BufferPath != "" {
		if s.options.BufferPath, err = vfs.Resolve(s.options.BufferPath); err != nil {
			return s, err
		}
		if max(len(s.options.BufferPath), len(path)) > format.MaxPathSize {
			return s, invalid("with a buffer, its path and the log's are at most %d bytes each", format.MaxPathSize)
		}
	}
	s.files, err = s.openFiles(path)
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return s, err
	case !creates:
		return s, errNoLog
	}
	if err := vfs.MkdirAll(path, vfs.DirMode(s.options.Mode)); err != nil {
		return s, err
	}
	s.files, err = s.openFiles(path)
	return s, err
}

var errNoLog = fmt.Errorf("there is no log here: %w", fs.ErrNotExist)

func (s *site) openFiles(path string) (recovery.Files, error) {
	dir, err := store.OpenDir(path, s.keepsMode)
	source := &medium.Source{Dir: path, Path: s.options.BufferPath}
	return recovery.Files{
		Dir: dir, Source: source, Codec: s.codec, Mode: s.options.Mode, KeepCache: s.options.KeepCache,
	}, err
}

// checkLog fails if the directory holds no log and must, or holds what no log may be started beside.
func (s *site) checkLog(mustExist bool) error {
	exists, err := store.HoldsLog(s.files.Dir)
	if err == nil && !exists && mustExist {
		return errNoLog
	}
	return err
}

// visit runs op on the files of a log that no Log has open. It closes them even if a callback panics.
func visit(op, dir string, opts *Options, run func(*site) error) (err error) {
	s, err := locate(dir, opts, false)
	if err != nil {
		return s.wrap(op, err)
	}
	defer func() { err = s.wrap(op, errors.Join(err, s.files.Close())) }()
	// With a key that is not the log's, its records would pass for damaged.
	err = store.Peek(s.files.Dir, func(state *format.Control) error {
		return segment.ExceptDamage(s.codec.Admit(state, state.Checkpoint.Index, false))
	})
	if err != nil {
		return err
	}
	return run(&s)
}

// checkChange is checkLog for a call that would change the log.
func (s *site) checkChange() error {
	err := s.checkLog(true)
	if err == nil && s.options.ReadOnly {
		return ErrReadOnly
	}
	return err
}
