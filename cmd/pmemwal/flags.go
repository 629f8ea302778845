package main

import (
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/walfile"
)

// operands checks that a command has exactly the named arguments, none empty.
func operands(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) > len(names) {
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		for i, name := range names {
			if i >= len(args) || args[i] == "" {
				return fmt.Errorf("%s is missing", name)
			}
		}
		return nil
	}
}

const sizeHelp = `A size is a number of bytes, or has a unit: 64K, 16MB, 1.5GiB. Every unit is a
power of 1024.`

const sizeUnits = "KMGT"

var sizeSyntax = regexp.MustCompile(`^(\d+|\d*\.\d+)\s*(?:([` + sizeUnits + `])I?)?B?$`)

// parseSize reads a size as sizeHelp describes it, rounding down to a byte.
// humanize.ParseBytes would take 16MB for a power of 1000.
func parseSize(text string) (int64, error) {
	match := sizeSyntax.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if match == nil {
		return 0, errors.New("want a size such as 65536, 64K or 1.5GiB")
	}
	number, unit := match[1], match[2]
	whole, fraction, _ := strings.Cut(number, ".")
	if unit == "" && fraction != "" {
		return 0, errors.New("a fraction needs a unit, as in 1.5GiB")
	}
	size, _ := new(big.Int).SetString(whole+fraction, 10) // only digits match
	if unit != "" {
		size.Lsh(size, 10*uint(1+strings.Index(sizeUnits, unit)))
	}
	for range fraction {
		size.Quo(size, big.NewInt(10))
	}
	if !size.IsInt64() {
		return 0, errors.New("the size is too large")
	}
	return size.Int64(), nil
}

// formatSize is for a limit or a setting, which must not be rounded.
func formatSize(size int64) string {
	text := humanize.IBytesN(uint64(size), 1)
	if shown, err := parseSize(text); err != nil || shown != size {
		return fmt.Sprintf("%d B", size)
	}
	return text
}

// sizeFlag is a number of bytes from least to most.
type sizeFlag struct{ bytes, least, most int64 }

func (f *sizeFlag) Type() string   { return "size" }
func (f *sizeFlag) String() string { return formatSize(f.bytes) }

func (f *sizeFlag) Set(text string) error {
	size, err := parseSize(text)
	if err != nil {
		return err
	}
	if size < f.least || size > f.most {
		return fmt.Errorf("want a size from %s to %s", formatSize(f.least), formatSize(f.most))
	}
	f.bytes = size
	return nil
}

// indexFlag is a record's index, or 0 when it is not given. It is always
// decimal, where pflag's own integers would read 010 as 8.
type indexFlag uint64

func (f *indexFlag) Type() string   { return "index" }
func (f *indexFlag) String() string { return strconv.FormatUint(uint64(*f), 10) }

func (f *indexFlag) Set(text string) error {
	index, err := strconv.ParseUint(text, 10, 64)
	if err != nil || index == 0 {
		return errors.New("want a record's index, which is 1 or more")
	}
	*f = indexFlag(index)
	return nil
}

// countFlag is a number of records, in decimal as indexFlag is.
type countFlag uint64

func (f *countFlag) Type() string   { return "number" }
func (f *countFlag) String() string { return strconv.FormatUint(uint64(*f), 10) }

func (f *countFlag) Set(text string) error {
	count, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return errors.New("want a number of records, which is 0 or more")
	}
	*f = countFlag(count)
	return nil
}

// modeFlag is a file's permissions in octal, as chmod takes them, or 0 when it is not given.
type modeFlag fs.FileMode

func (f *modeFlag) Type() string   { return "octal" }
func (f *modeFlag) String() string { return fmt.Sprintf("%#o", uint32(*f)) }

func (f *modeFlag) Set(text string) error {
	mode, err := strconv.ParseUint(text, 8, 9)
	if err != nil || mode&0o600 != 0o600 {
		return errors.New("want octal permissions that let the owner read and write, such as 0640")
	}
	*f = modeFlag(mode)
	return nil
}

// methodHelp lists the sync methods.
func methodHelp() string { return "sync method: " + strings.Join(methodNames(), ", ") }

func methodNames() []string {
	names := []string{walfile.Auto.String()}
	for _, method := range walfile.Methods() {
		names = append(names, method.String())
	}
	return names
}
