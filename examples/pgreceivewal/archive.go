package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/walfile"
)

// Files take their real names only when they are ready, and pg_receivewal ignores these.
const (
	scratchPrefix = ".pgreceivewal-"
	spareName     = scratchPrefix + "spare"
	newName       = scratchPrefix + "new"
)

// archive is the directory, laid out as pg_receivewal lays it out.
type archive struct {
	cluster // set by resume

	dir       *os.File // locked
	method    walfile.Method
	gzipLevel int // 0 is no compression
	log       *slog.Logger
	spare     chan prepared // nil unless the next segment's file is on its way
}

type prepared struct {
	file *walfile.File
	err  error
}

func openArchive(path string, method walfile.Method, gzipLevel int, log *slog.Logger) (*archive, error) {
	dir, err := lockDirectory(path)
	if err != nil {
		return nil, err
	}
	a := &archive{dir: dir, method: method, gzipLevel: gzipLevel, log: log}
	if err = a.removeScratch(); err == nil {
		err = a.tryMethod()
	}
	if err != nil {
		return nil, errors.Join(err, unlockDirectory(dir))
	}
	return a, nil
}

// path does not clean, since ".." after a link leads from the link's target.
func (a *archive) path(name string) string { return a.dir.Name() + string(filepath.Separator) + name }

func (a *archive) options() *walfile.Options { return &walfile.Options{Method: a.method, Mode: a.mode} }

// removeScratch deletes what a killed run, and walfile.Create within it, can leave.
func (a *archive) removeScratch() error {
	entries, err := os.ReadDir(a.dir.Name())
	for _, entry := range entries {
		if name := entry.Name(); name == spareName || name == newName || strings.HasPrefix(name, ".walfile-") && strings.HasSuffix(name, ".tmp") {
			err = errors.Join(err, os.Remove(a.path(name)))
		}
	}
	return err
}

// tryMethod refuses a method that the storage lacks, before the server hears of us.
func (a *archive) tryMethod() error {
	f, err := walfile.Create(a.path(newName), 4096, a.options())
	if err != nil {
		return err
	}
	a.log.Info("storage", "method", f.Method(), "medium", f.Medium())
	if f.Method() == walfile.PmemDrain && f.Medium() == pmem.MediumForced {
		a.log.Warn("the medium is forced pmem, as under PMEM_IS_PMEM_FORCE=1, so this WAL is not power-safe")
	}
	return errors.Join(f.Close(), os.Remove(a.path(newName)))
}

// prepare starts on a zeroed file in the background, because making one would stall every commit.
func (a *archive) prepare() {
	if a.spare != nil {
		return
	}
	done, size, opts := make(chan prepared, 1), int64(a.segmentSize), a.options()
	a.spare = done
	go func() {
		file, err := walfile.Create(a.path(spareName), size, opts)
		if err == nil && file.Method() == walfile.PmemDrain {
			touchPages(file)
		}
		done <- prepared{file, err}
	}()
}

// touchPages takes a zeroed mapping's page faults now, and not in the middle of commits.
func touchPages(file *walfile.File) {
	zero, page := make([]byte, 64), int64(os.Getpagesize())
	for offset := int64(0); offset < file.Size(); offset += page {
		if _, err := file.WriteAt(zero, offset); err != nil {
			return // which is final, so the first real write reports it
		}
	}
}

func (a *archive) takeSpare() prepared {
	a.prepare()
	next := <-a.spare
	a.spare = nil
	return next
}

// begin opens the segment of the given name as NAME.partial, whose name is durable, and returns
// how much of it has been written before.
func (a *archive) begin(name string) (file *walfile.File, filled int64, err error) {
	if a.gzipLevel == 0 {
		defer a.prepare()
	}
	path := a.path(name + partialSuffix)
	// One that is there may hold acknowledged WAL. If it is whole, it is written again in place.
	switch info, err := os.Stat(path); {
	case err == nil && info.Size() == int64(a.segmentSize):
		return a.reopen(path)
	case err == nil && info.Size() > 0:
		if err := a.setAside(name+partialSuffix, fmt.Sprintf("it has only %d bytes", info.Size())); err != nil {
			return nil, 0, err
		}
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, 0, err
	}
	next := a.takeSpare()
	if next.err != nil { // that may be long ago, and its cause gone
		next = a.takeSpare()
	}
	if next.err != nil {
		return nil, 0, next.err
	}
	if err := walfile.Rename(a.path(spareName), path); err != nil {
		_ = os.Remove(a.path(spareName)) // so that the next one can be made
		return nil, 0, errors.Join(err, next.file.Close())
	}
	return next.file, 0, nil
}

// reopen first syncs the file's size and blocks, which pg_receivewal may have died before doing.
func (a *archive) reopen(path string) (file *walfile.File, filled int64, err error) {
	if err := syncFile(path); err != nil {
		return nil, 0, err
	}
	if file, err = walfile.Open(path, a.options()); err != nil {
		return nil, 0, err
	}
	block := make([]byte, 1<<20) // the smallest segment
	for end := file.Size(); end > 0; end -= int64(len(block)) {
		start := end - int64(len(block))
		if _, err := file.ReadAt(block, start); err != nil {
			return nil, 0, errors.Join(err, file.Close())
		}
		if used := len(bytes.TrimRight(block, "\x00")); used > 0 {
			return file, start + int64(used), nil
		}
	}
	return file, 0, nil
}

// finish gives a segment that is full and durable its final name.
func (a *archive) finish(name string) error {
	a.log.Info("finished", "segment", name)
	return walfile.Rename(a.path(name+partialSuffix), a.path(name))
}

// storeHistory makes a timeline's history file durable, and refuses to change one.
func (a *archive) storeHistory(timeline uint32, history []byte) error {
	path := a.path(historyName(timeline))
	switch stored, err := os.ReadFile(path); {
	case err == nil && bytes.Equal(stored, history):
		return syncFile(path)
	case err == nil:
		return fmt.Errorf("%s differs from the server's: they are two timelines with one number", path)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	return a.storeFile(historyName(timeline), bytes.NewReader(history))
}

// setAside keeps a copy of a file that is about to be replaced. Moving the file would leave a
// moment when nothing says where to resume.
func (a *archive) setAside(name, reason string) error {
	aside := name + ".aside"
	for n := 2; ; n++ {
		if _, err := os.Lstat(a.path(aside)); errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return err
		}
		aside = fmt.Sprint(name, ".aside", n)
	}
	f, err := os.Open(a.path(name))
	if err != nil {
		return err
	}
	if err := errors.Join(a.storeFile(aside, f), f.Close()); err != nil {
		return err
	}
	a.log.Warn("set a file aside, to fetch it again", "as", aside, "cause", reason)
	return nil
}

// storeFile makes a file that is whole and durable once it has its name.
func (a *archive) storeFile(name string, contents io.Reader) error {
	f, err := a.createNew()
	if err != nil {
		return err
	}
	_, err = io.Copy(f, contents)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return walfile.Rename(f.Name(), a.path(name))
}

func (a *archive) createNew() (*os.File, error) {
	return os.OpenFile(a.path(newName), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, a.mode)
}

// remove is durable, or else a recovery could read this file in place of a newer one.
func (a *archive) remove(name string) error {
	if err := os.Remove(a.path(name)); err != nil {
		return err
	}
	return a.dir.Sync()
}

func (a *archive) lacks(name string) bool {
	_, err := os.Lstat(a.path(name))
	return errors.Is(err, fs.ErrNotExist)
}

func syncFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func (a *archive) close() (err error) {
	if a.spare != nil {
		if next := <-a.spare; next.err == nil {
			err = next.file.Close()
		}
	}
	return errors.Join(err, a.removeScratch(), unlockDirectory(a.dir))
}
