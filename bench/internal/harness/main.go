//go:build linux

// Package harness runs benchmark suites. A suite compares contenders in cells,
// round by round in turn, so that a machine's drift falls on all alike, and
// then reports ratios of their medians.
package harness

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Suite is a group of cells and their summary.
type Suite struct {
	Name string
	// Doc is a sentence for -list and the report.
	Doc string
	Run func(*Run) error
}

// Config is what the command line asks of every suite.
type Config struct {
	// Quick asks for the least work that still runs all the code.
	Quick bool
	// MainOnly asks for only the cells and contenders of the main comparisons.
	MainOnly bool
	Rounds   int
	// RoundTime is how long a timed round lasts; 0 leaves it to the suite.
	RoundTime time.Duration
	// Contenders holds patterns for path.Match; none selects all.
	Contenders []string
	// Disk and Tmpfs are where scratch files go, and Out is where results do.
	Disk, Tmpfs, Out string
}

// Main is the whole command, and also the whole of a worker process.
func Main(suites ...Suite) {
	if err := command(suites); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func command(suites []Suite) error {
	if kind := os.Getenv(workerVariable); kind != "" {
		return serveWorker(kind)
	}
	var config Config
	flag.BoolVar(&config.Quick, "quick", false, "only check that everything runs; the figures mean nothing")
	flag.BoolVar(&config.MainOnly, "main", false, "run only the main comparisons")
	flag.IntVar(&config.Rounds, "rounds", 0, "rounds for each cell (default 5, or 1 with -quick)")
	flag.DurationVar(&config.RoundTime, "time", 0, "length of a timed round (default: the suite's)")
	flag.StringVar(&config.Disk, "disk", "/var/tmp", "`directory` on the disk to measure")
	flag.StringVar(&config.Tmpfs, "tmpfs", "/dev/shm", "`directory` on tmpfs, which stands in for pmem")
	flag.StringVar(&config.Out, "out", "", "`directory` for results.txt, report.md and the charts (default: none are kept)")
	names := flag.String("suites", "", "comma-separated `names` of suites (default all)")
	contenders := flag.String("contenders", "", "comma-separated `patterns` of contenders, such as pmemkit,pebble* (default all)")
	list := flag.Bool("list", false, "list the suites")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; -help lists the flags", flag.Arg(0))
	}
	if config.Rounds < 0 || config.RoundTime < 0 {
		return errors.New("-rounds and -time cannot be negative")
	}
	if config.Rounds == 0 {
		config.Rounds = 5
		if config.Quick {
			config.Rounds = 1
		}
	}
	config.Contenders = split(*contenders)
	selected, err := selectSuites(suites, split(*names))
	if err != nil {
		return err
	}
	if *list {
		for _, s := range selected {
			fmt.Printf("%-12s %s\n", s.Name, s.Doc)
		}
		return nil
	}
	return runSuites(config, selected)
}

func split(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

func selectSuites(suites []Suite, names []string) ([]Suite, error) {
	if len(names) == 0 {
		return suites, nil
	}
	var selected []Suite
	for _, name := range names {
		i := slices.IndexFunc(suites, func(s Suite) bool { return s.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("no suite is called %q; -list shows them", name)
		}
		selected = append(selected, suites[i])
	}
	return selected, nil
}

func runSuites(config Config, selected []Suite) error {
	// A signal ends the run between rounds, so that scratch files are removed.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	if config.Out != "" {
		if err := os.MkdirAll(config.Out, 0o755); err != nil {
			return err
		}
	}
	var lines, report strings.Builder
	var failures error
	measured := false
	lines.WriteString(machine())
	fmt.Print(machine())
	for _, suite := range selected {
		start := time.Now()
		run := &Run{Config: config, ctx: ctx, suite: suite, live: os.Stdout}
		if err := run.execute(); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", suite.Name, err))
		}
		measured = measured || len(run.results) > 0 || len(run.summary) > 0
		lines.WriteString(run.lines.String())
		report.WriteString(run.markdown())
		fmt.Fprintf(os.Stderr, "bench: %s took %.1f s\n", suite.Name, time.Since(start).Seconds())
		if ctx.Err() != nil {
			break
		}
	}
	if !measured && failures == nil {
		return errors.New("the flags select nothing")
	}
	fmt.Print("\n", report.String())
	if config.Out == "" {
		return failures
	}
	return errors.Join(failures,
		os.WriteFile(filepath.Join(config.Out, "results.txt"), []byte(lines.String()), 0o644),
		os.WriteFile(filepath.Join(config.Out, "report.md"), []byte(report.String()), 0o644))
}
