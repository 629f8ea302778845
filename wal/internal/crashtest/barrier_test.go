package crashtest

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/crashsim"
)

var dropAll = flag.Bool("crash.barriers", false, "drop each barrier in turn, and require that a history notices")

// patience is how many histories may pass before a dropped barrier counts as missed.
const patience = 4000

// listedSites returns the checked-in barriers, each with the reason why no history can notice its loss, if it has one.
func listedSites(t *testing.T) map[string]string {
	list, err := os.ReadFile("testdata/barriers.txt")
	require.NoError(t, err)
	reasons := map[string]string{}
	for line := range strings.Lines(string(list)) {
		if !strings.HasPrefix(line, "#") {
			name, reason, _ := strings.Cut(strings.TrimSpace(line), " # ")
			reasons[name] = reason
		}
	}
	return reasons
}

// barrierNames are the functions that are barriers, or only pass one on.
var barrierNames = []string{
	"Sync", "Datasync", "SyncDir", "Msync", "Persist", "PersistFrame", "CopyFrame", "PersistRanges", "Fence", "Drain", "RewriteTail",
	"flush", "drain", "flushAndDrain", "streamAndDrain", "gatherAndDrain", "reportStream", "reportFlush", "reportFence", "SyncAncestors",
	"Confirm", "Patch", "PatchAt", "StoreTrailer", "SetHead", "Bind", "syncAndSetHead",
}

// barrierCalls are barriers whose names other functions share.
var barrierCalls = []string{
	"r.mapping.Write", "r.Write", "s.ring.Write", "r.flusher.Flush", "t.medium.Flush", "t.medium.Restart",
	"r.Release", "ring.Release", "own.Release", "l.Source.Release", "w.files.Source.Release", "u.control.Update",
}

// ofBuffer matches the names of the buffer's barriers, and of those that matter most behind one.
var ofBuffer = regexp.MustCompile(`medium/(bind|buffered|erase|flusher|ring)\.| openMedium: |cut: r\.files\.RewriteTail$|` +
	`syncTail: store\.Patch$| writeGap: |Release$|Restart$`)

// belowSeam is the code that the simulator replaces, and so cannot judge. Package simulated only
// carries the bindings' calls to it, which crashsim's own tests check.
var belowSeam = []string{
	"internal/sys/vfs/os", "internal/sys/mapping/backend_", "internal/sys/mapping/native", "internal/sys/cacheline/", "internal/sys/dax/",
	"libpmem/", "fallback/", "internal/sys/simulated/",
}

// site is a line of the library that asks for a barrier.
type site struct {
	file     string // from the module's root
	line     int
	buffered bool        // only a log with a buffer gets here
	flag     crashsim.Op // for a flag of open, which is on no barrier's stack
}

// scanSites finds the barriers in the source, and names each by its file, function and call.
func scanSites(t *testing.T) map[string]site {
	const root = "../../.."
	sites := map[string]site{}
	require.NoError(t, filepath.WalkDir(root, func(name string, _ fs.DirEntry, err error) error {
		file := strings.TrimPrefix(filepath.ToSlash(name), root+"/")
		if err == nil && inLibrary(file) {
			err = scanFile(name, file, sites)
		}
		return err
	}))
	return sites
}

func inLibrary(file string) bool {
	under := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(file, prefix) })
	}
	return strings.HasSuffix(file, ".go") && !strings.HasSuffix(file, "_test.go") &&
		(path.Dir(file) == "." || under("wal/", "walfile/", "internal/")) &&
		!under(belowSeam...) && !under("internal/testkit/crashsim/", "internal/testkit/spyfs/", "wal/internal/testlog/")
}

func scanFile(name, file string, sites map[string]site) error {
	positions := token.NewFileSet()
	parsed, err := parser.ParseFile(positions, name, nil, parser.SkipObjectResolution)
	if err != nil {
		return err
	}
	for _, decl := range parsed.Decls {
		function, ok := decl.(*ast.FuncDecl)
		if !ok {
			continue
		}
		ast.Inspect(function, func(n ast.Node) bool {
			if text, flag := barrierIn(n); text != "" {
				key := fmt.Sprintf("%s %s: %s", file, function.Name.Name, text)
				for sites[key].line != 0 {
					key += "'"
				}
				sites[key] = site{file, positions.Position(n.Pos()).Line, ofBuffer.MatchString(key), flag}
			}
			return true
		})
	}
	return nil
}

func barrierIn(n ast.Node) (text string, flag crashsim.Op) {
	switch n := n.(type) {
	case *ast.CallExpr:
		text = types.ExprString(n.Fun)
		if slices.Contains(barrierNames, text[strings.LastIndex(text, ".")+1:]) || strings.HasSuffix(text, "hooks.Flush") ||
			slices.Contains(barrierCalls, text) {
			return text, ""
		}
	case *ast.SelectorExpr:
		text = types.ExprString(n)
		if flag, ok := map[string]crashsim.Op{"vfs.Sync": crashsim.OpSync, "vfs.Dsync": crashsim.OpDsync}[text]; ok {
			return text, flag
		}
	}
	return "", ""
}

// asks reports whether the call, whose goroutine this is, comes by way of s.
func (s site) asks(c crashsim.Call) bool {
	if s.flag != "" {
		return c.Op == s.flag
	}
	for frame := range crashsim.Here().Frames() {
		if frame.Line == s.line && strings.HasSuffix(frame.File, "/"+s.file) {
			return true
		}
	}
	return false
}

// TestDroppedBarriers shows that the histories can fail. The sites in the source must be those of the list,
// so a new one is either caught or explained, and a rename cannot hide an old one.
func TestDroppedBarriers(t *testing.T) {
	sites, reasons := scanSites(t), listedSites(t)
	for name := range reasons {
		_, found := sites[name]
		assert.True(t, found, "listed, and not in the source: %s", name)
	}
	for name := range sites {
		_, listed := reasons[name]
		assert.True(t, listed, "in the source, and not listed: %s", name)
	}
	names := []string{
		"wal/internal/medium/medium.go Commit: s.tail.Sync", "internal/sys/mapping/simulated.go reportFence: m.hooks.Fence",
	}
	if !testing.Short() {
		names = append(names, "wal/internal/medium/flusher.go syncAndSetHead: tail.Sync")
	}
	if *dropAll {
		names = slices.Sorted(maps.Keys(sites))
	}
	for _, name := range names {
		require.Contains(t, sites, name)
		if reason := reasons[name]; reason != "" {
			t.Logf("explained  %s: %s", name, reason)
			continue
		}
		t.Run(name, func(t *testing.T) { requireCaught(t, sites[name]) })
	}
}

func requireCaught(t *testing.T, s site) {
	played, met, caught := 0, 0, false
	scripts := plainScripts
	if s.buffered {
		scripts = bufferScripts
	} else if strings.HasSuffix(s.file, "backup/update.go") {
		scripts = []func(*run){playUpdates}
	} else if strings.HasSuffix(s.file, "segment/pack.go") {
		scripts = []func(*run){playTrims}
	} else if strings.HasSuffix(s.file, "/erase.go") || strings.HasSuffix(s.file, "/purge.go") {
		scripts = []func(*run){playPurge}
	}
	explore(scripts, s.asks, func(_ uint64, r *run, v *violation) bool {
		if played++; r.dropped.Load() {
			met, caught = met+1, caught || v != nil
		}
		return caught || played >= patience || met == 0 && played >= patience/4
	})
	require.True(t, caught, "it was dropped in %d of %d histories, and none noticed", met, played)
	t.Logf("caught within %d histories", played)
}
