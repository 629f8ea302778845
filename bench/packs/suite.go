//go:build linux

// Package packs measures compression and encryption.
package packs

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/pmemkit/pmem/bench/internal/cloud"
	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/wal"
)

// Suite is the packs suite.
var Suite = harness.Suite{
	Name: "packs",
	Doc:  "What compression and a key gain and cost, on the disk, the modelled volume and forced pmem.",
	Run:  runPacks,
}

const megabytes = "MB/s"

var key = fixture.Noise(wal.KeySize)

// sides has the options of our contenders.
var sides = map[string]wal.Options{
	"plain":  {},
	"s2":     {Compression: wal.S2},
	"zstd":   {Compression: wal.Zstd},
	"key":    {Key: key},
	"s2+key": {Compression: wal.S2, Key: key},
}

type suite struct {
	*harness.Run
	disk   string
	lines  [][]byte
	volume func() (*cloud.Volume, error)
}

// row is one comparison. Its first side is the one that the others are compared with.
type row struct {
	name    string
	sides   []string
	measure func(row) error
}

func (w row) cell() string                 { return "row=" + w.name }
func (w row) contender(side string) string { return w.name + "-" + side }

func runPacks(r *harness.Run) (err error) {
	s := &suite{Run: r, volume: sync.OnceValues(func() (*cloud.Volume, error) { return cloud.Mount(r) })}
	s.disk, err = r.TempDir(r.Disk)
	if err != nil {
		return err
	}
	s.lines, err = cutText(*fixture.LinesPath, fixture.WholeLines)
	if err != nil {
		return err
	}
	for _, w := range []row{
		{"lines", []string{"plain", "s2", "zstd", wlogSnappy, wlogZstd}, s.storeLines},
		{"read", []string{"plain", "s2", "zstd", "key"}, s.readAtRandom},
		{"disk-32x1k", []string{"plain", "s2", "key"}, s.onDisk(32, 1<<10)},
		{"disk-96x8k", []string{"plain", "s2", "key"}, s.onDisk(96, 8<<10)},
		{"pmem-1x1k", []string{"plain", "key"}, s.onPmem},
		{"volume-96x8k", []string{pebble, "s2+key"}, s.onVolume},
		{"replay", []string{"plain", "s2", "zstd"}, s.replayCold},
	} {
		var names []string
		for _, side := range w.sides {
			names = append(names, w.contender(side))
		}
		if !r.SelectedWith(names[0], names...) {
			continue
		}
		if err := w.measure(w); err != nil {
			return err
		}
	}
	return nil
}

// compare runs the rounds of a row, and reports each side's unit against the first side's.
func (s *suite) compare(w row, unit string, round func(side string) (harness.Sample, error)) error {
	var contenders []harness.Contender
	for _, side := range w.sides {
		contenders = append(contenders, harness.Contender{
			Name: w.contender(side), Round: func() (harness.Sample, error) { return round(side) },
		})
	}
	if err := s.Compare(w.cell(), contenders...); err != nil {
		return err
	}
	for _, c := range contenders[1:] {
		s.Report(c.Name+": "+unit+" against "+w.sides[0], s.Ratio(w.cell(), c.Name, contenders[0].Name, unit))
	}
	return nil
}

func (s *suite) selected(w row) []string {
	return slices.DeleteFunc(slices.Clone(w.sides), func(side string) bool { return !s.Selected(w.contender(side)) })
}

// cutText returns the records of a file, or of generated text if there is no path.
func cutText(path string, size int) ([][]byte, error) {
	if path != "" {
		return fixture.CutFile(path, size)
	}
	var text []byte
	random := rand.New(rand.NewPCG(1, 1))
	paths := []string{"orders", "users/profile", "search", "cart/items", "health"}
	for n := range 16 << 10 {
		text = fmt.Appendf(text, "2020-01-01T00:%02d:%02d.%03dZ INFO server.http request served method=GET "+
			"path=/api/v1/%s client=192.0.2.%d status=200 bytes=%d\n",
			n/6000, n/100%60, n%100*10, paths[random.IntN(len(paths))], random.IntN(32), random.IntN(4096))
	}
	return fixture.Cut(text, size), nil
}
