package main

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/pmemkit/pmem/walfile"
)

const gzipSuffix = ".gz"

// parseCompression reads LEVEL or METHOD[:DETAIL], and returns a level of gzip, or 0 for none.
func parseCompression(text string) (level int, err error) {
	method, detail, detailed := strings.Cut(text, ":")
	if n, err := strconv.Atoi(text); text == "" || err == nil && n == 0 {
		return 0, nil
	} else if err == nil {
		method, detail, detailed = "gzip", text, true
	}
	switch method {
	case "none":
	case "gzip":
		level = gzip.DefaultCompression
	default:
		return 0, fmt.Errorf("the method %q is not supported, only gzip and none", method)
	}
	if !detailed {
		return level, nil
	}
	if _, err := strconv.Atoi(detail); err == nil {
		detail = "level=" + detail
	}
	for option := range strings.SplitSeq(detail, ",") {
		value, ok := strings.CutPrefix(option, "level=")
		if level, err = strconv.Atoi(value); !ok || err != nil {
			return 0, fmt.Errorf("the option %q is not supported, only level=NUMBER", option)
		}
	}
	switch {
	case method == "none" && level != 0:
		return 0, errors.New(`the method "none" takes no level`)
	case method == "gzip" && level != gzip.DefaultCompression && (level < gzip.BestSpeed || level > gzip.BestCompression):
		return 0, errors.New("gzip takes a level from 1 to 9")
	}
	return level, nil
}

// gzipFile is NAME.gz.partial. It is one stream, since pg_receivewal takes a segment's size from
// its last bytes. Until Close it lacks that ending, but all that was synced can be decompressed.
type gzipFile struct {
	*gzip.Writer
	buffer *bufio.Writer
	file   *os.File
}

func newGzipFile(file *os.File, level int) *gzipFile {
	buffer := bufio.NewWriterSize(file, 1<<20)
	stream, _ := gzip.NewWriterLevel(buffer, level) // the level has been checked
	return &gzipFile{stream, buffer, file}
}

func (g *gzipFile) Sync() error {
	if err := errors.Join(g.Flush(), g.buffer.Flush()); err != nil {
		return err
	}
	return g.file.Sync()
}

// Close makes the ending durable, so that the file may take its final name.
func (g *gzipFile) Close() error {
	return errors.Join(g.Writer.Close(), g.buffer.Flush(), g.file.Sync(), g.file.Close())
}

// beginGzip makes NAME.gz.partial, which durably holds wal by the time that it has that name.
func (a *archive) beginGzip(name string, wal io.Reader) (*gzipFile, error) {
	file, err := a.createNew()
	if err != nil {
		return nil, err
	}
	g := newGzipFile(file, a.gzipLevel)
	if _, err = io.Copy(g, wal); err == nil {
		err = g.Sync()
	}
	if err == nil {
		err = walfile.Rename(file.Name(), a.path(name+gzipSuffix+partialSuffix))
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return g, nil
}

// gunzip returns up to limit bytes of a file's WAL. If the stream is cut short or damaged, flaw
// says so, and wal is what precedes that.
func (a *archive) gunzip(name string, limit int64) (wal []byte, flaw, err error) {
	f, err := os.Open(a.path(name))
	if err != nil {
		return nil, nil, err
	}
	stream, flaw := gzip.NewReader(f)
	if flaw == nil {
		wal, flaw = io.ReadAll(io.LimitReader(stream, limit))
	}
	if errors.As(flaw, new(*fs.PathError)) {
		err = flaw
	}
	return wal, flaw, errors.Join(err, f.Close())
}
