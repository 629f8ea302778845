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

// uncaught explains each barrier whose loss no history can notice. All others must be caught.
var uncaught = map[string]string{
	"internal/sys/mapping/access.go WriteFrame: cacheline.PersistFrame":      instruction,
	"internal/sys/mapping/access.go WriteFrame: cacheline.CopyFrame":         instruction,
	"internal/log/format/encoder.go AppendForDevice: cacheline.PersistFrame": "it only fills a group's buffer, in ordinary memory",
	"internal/sys/mapping/access.go Write: streamAndDrain":                   instruction,
	"internal/sys/mapping/access.go Persist: flushAndDrain":                  instruction,
	"internal/sys/mapping/access.go drain: raw.Drain":                        instruction,
	"internal/sys/mapping/access.go flushRanges: flush":                      instruction,

	"internal/log/manager/tail.go findSegment: m.flusher.Flush":       waits,
	"internal/log/manager/truncate.go TruncateFront: m.flusher.Flush": waits,
	"internal/log/manager/truncate.go newEpoch: m.flusher.Flush":      waits,
	"internal/log/manager/tail.go Close: m.flusher.Flush":             waits,
	"internal/log/buffer/bind.go Bind: r.Write":                       "the zeros matter only to a ring that a copy of the log has used, which no history makes; TestRestoredLogInheritsNoRecordsFromTheRing covers them",

	"internal/sys/fileio/tune.go open: t.file.Sync":      timing,
	"internal/sys/fileio/tune.go write: t.file.Datasync": timing,
	"internal/sys/fileio/direct.go complete: b.file.Datasync": "only a device that was timed as slow at FUA gets here, and a history must not depend " +
		"on the clock; TestWriteWithAFlushIsDurableOnReturn covers it",

	"internal/log/recovery/repair.go keep: dir.SyncDir'": "without it a moved segment may keep its old name too, which the next " +
		"Open removes; it stays for file systems on which that would remove the file",
	"internal/log/recovery/follower.go walkToEnd: f.log.syncSegment": "only a reader beside a writer whose lock file is gone gets here, which no history " +
		"makes; TestReaderWithoutALockFileShowsOnlyWhatItHasSynced covers it",
	"internal/sys/vfs/path.go MkdirAll: d.SyncDir": "Open and Repair sync the parent again, since whoever made the directory may have " +
		"died first; it stays as MkdirAll's own promise",
}

const timing = "it is on an unnamed file that is only timed, and holds no data"

const waits = "it makes no call to drop, but waits for the barriers of the buffer's syncAndSetHead, which are caught"

const instruction = "a CPU instruction, which nothing can observe; a simulated mapping reports it instead or straight after, and that report is caught"

// barrierNames are the functions that are barriers, or only pass one on.
var barrierNames = []string{
	"Sync", "Datasync", "SyncDir", "Msync", "Persist", "PersistFrame", "CopyFrame", "PersistRanges", "Fence", "Drain", "rewriteTail",
	"flush", "drain", "flushAndDrain", "streamAndDrain", "reportStream", "reportFlush", "reportFence", "syncAncestors",
	"syncSegment", "SetHead", "Bind", "syncAndSetHead",
}

// barrierCalls are barriers whose names other functions share.
var barrierCalls = []string{
	"r.mapping.Write", "r.Write", "s.ring.Write", "m.flusher.Flush", "t.sink.Restart",
	"r.Release", "ring.Release", "l.Source.Release", "l.source.Release", "p.log.Patch", "u.target.Patch", "u.control.Update",
}

// ofBuffer matches the names of the buffer's barriers.
var ofBuffer = regexp.MustCompile(`/buffer[/.]|Repair: r\.log\.rewriteTail$|syncTail: p\.log\.Patch$|Release$|Restart$`)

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
		// What the queue flushes and drains is batches, not caches.
		!under(belowSeam...) && !under("internal/testkit/crashsim/", "internal/testkit/spyfs/", "internal/log/commit/")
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

// TestDroppedBarriers shows that the histories can fail. The sites come from the source, so a new
// one is either caught or explained.
func TestDroppedBarriers(t *testing.T) {
	sites := scanSites(t)
	for name := range uncaught {
		assert.Contains(t, sites, name, "an explanation has outlived its barrier")
	}
	names := []string{
		"internal/log/sink/sink.go Commit: s.tail.Sync", "internal/sys/mapping/simulated.go reportFence: m.hooks.Fence",
	}
	if !testing.Short() {
		names = append(names, "internal/log/buffer/flusher.go syncAndSetHead: tail.Sync")
	}
	if *dropAll {
		names = slices.Sorted(maps.Keys(sites))
	}
	for _, name := range names {
		require.Contains(t, sites, name)
		if reason, ok := uncaught[name]; ok {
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
	} else if strings.HasSuffix(s.file, "/update.go") {
		scripts = []func(*run){playUpdates}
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
