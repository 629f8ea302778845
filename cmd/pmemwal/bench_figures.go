package main

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	shortestRun  = 10 * time.Millisecond
	longestRun   = 24 * time.Hour
	runTimeRange = "from 10ms to 24h"
)

// runTimeFlag is how long bench or probe measures.
type runTimeFlag time.Duration

func (f *runTimeFlag) Type() string   { return "time" }
func (f *runTimeFlag) String() string { return time.Duration(*f).String() }

func (f *runTimeFlag) Set(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil || d < shortestRun || d > longestRun {
		return errors.New("want a time with a unit, such as 30s, " + runTimeRange)
	}
	*f = runTimeFlag(d)
	return nil
}

// formatLatency gives three digits, which is all that a histogram knows.
func formatLatency(d time.Duration) string {
	value := float64(d)
	for _, unit := range []string{"ns", "µs", "ms"} {
		if value < 999.5 {
			return fmt.Sprintf("%.3g %s", value, unit)
		}
		value /= 1000
	}
	return fmt.Sprintf("%.2f s", value)
}

// formatRate groups the digits of a large rate, and keeps the fraction of a small one.
func formatRate(rate float64) string {
	if rate < 100 {
		return fmt.Sprintf("%.3g", rate)
	}
	return humanize.Commaf(math.Round(rate))
}
