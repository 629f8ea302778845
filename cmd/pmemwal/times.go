package main

import (
	"errors"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"
)

const durationHelp = `A duration has units from ms to weeks: 45s, 90 min, 1h30m, 1.5 days, 2w. A day
is 24 hours.`

const timeHelp = `A time is a duration ago (2h, "3 days ago"), now, today, yesterday, or a date or
time of day, or both: 2026-05-01, 14:30, "2026-05-01 14:30:05". It is local
unless a date and time end in Z, UTC or an offset. A date alone is its start.`

const (
	day         = 24 * time.Hour
	maxTimeText = 100 // bytes
)

var (
	durationPart = regexp.MustCompile(`^(\d+|\d*\.\d+|[Aa][Nn]? ) ?([A-Za-z]+),? ?`)
	unitNames    = map[time.Duration]string{
		time.Millisecond: "ms msec millisecond milliseconds",
		time.Second:      "s sec secs second seconds",
		time.Minute:      "m min mins minute minutes",
		time.Hour:        "h hr hrs hour hours",
		day:              "d day days",
		7 * day:          "w wk wks week weeks",
	}

	errDuration = errors.New(`want a duration with units from ms to weeks, such as 2h, "90 min" or 3d`)
	errTime     = errors.New(`want a time such as 2026-05-01, "2026-05-01 14:30" or 2026-05-01T14:30:05Z, ` +
		`or a duration ago such as 2h, "90 min" or "3 days ago"`)
)

func singleSpaced(text string) string { return strings.Join(strings.Fields(text), " ") }

// parseDuration reads what durationHelp describes. time.ParseDuration has no days, words or spaces.
func parseDuration(text string) (time.Duration, error) {
	text = singleSpaced(text)
	if text == "0" {
		return 0, nil
	}
	if text == "" || len(text) > maxTimeText {
		return 0, errDuration
	}
	total := new(big.Rat)
	for text != "" {
		match := durationPart.FindStringSubmatch(text)
		if match == nil {
			return 0, errDuration
		}
		unit, err := parseUnit(match[2])
		if err != nil {
			return 0, err
		}
		count, isNumber := new(big.Rat).SetString(match[1])
		if !isNumber {
			count = big.NewRat(1, 1) // "an hour"
		}
		total.Add(total, count.Mul(count, big.NewRat(int64(unit), 1)))
		text = text[len(match[0]):]
	}
	nanoseconds := new(big.Int).Quo(total.Num(), total.Denom())
	if !nanoseconds.IsInt64() {
		return 0, errors.New("the duration is over 292 years")
	}
	return time.Duration(nanoseconds.Int64()), nil
}

func parseUnit(name string) (time.Duration, error) {
	if name == "M" {
		return 0, errors.New("the unit M may mean months or minutes: use d or min")
	}
	for unit, names := range unitNames {
		if slices.Contains(strings.Fields(names), strings.ToLower(name)) {
			return unit, nil
		}
	}
	return 0, errDuration
}

// parseTime reads what timeHelp describes, in the zone of now.
func parseTime(text string, now time.Time) (time.Time, error) {
	text = singleSpaced(text)
	upper := strings.ToUpper(text)
	switch {
	case len(text) > maxTimeText:
		return time.Time{}, errTime
	case upper == "NOW":
		return now, nil
	case upper == "TODAY":
		return parseDate(now.Format(time.DateOnly), now.Location())
	case upper == "YESTERDAY":
		yesterday := time.Date(now.Year(), now.Month(), now.Day()-1, 0, 0, 0, 0, time.UTC)
		return parseDate(yesterday.Format(time.DateOnly), now.Location())
	case strings.Index(text, "-") > 0:
		return parseDate(upper, now.Location())
	case strings.Contains(text, ":"):
		return parseDate(now.Format("2006-01-02 ")+upper, now.Location())
	case strings.HasSuffix(upper, " AGO"):
		text = text[:strings.LastIndex(text, " ")]
	}
	ago, err := parseDuration(strings.TrimPrefix(text, "-"))
	if errors.Is(err, errDuration) {
		err = errTime
	}
	return now.Add(-ago), err
}

// parseDate reads a date in upper case, and any time of day and zone after it.
func parseDate(text string, local *time.Location) (time.Time, error) {
	text = strings.NewReplacer("UTC", "Z", "T", " ").Replace(text)
	for _, layout := range []string{"2006-1-2", "2006-1-2 15:04", "2006-1-2 15:04:05"} {
		wall, err := time.Parse(layout, text)
		if err == nil {
			return inZone(wall, local)
		}
	}
	for _, layout := range []string{"2006-1-2 15:04", "2006-1-2 15:04:05"} {
		for _, zone := range []string{"Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " Z07"} {
			t, err := time.Parse(layout+zone, text)
			if err == nil {
				return t, nil
			}
		}
	}
	return time.Time{}, errTime
}

// inZone returns the one moment at which a zone's clocks show what wall shows in UTC. time.Date would guess.
func inZone(wall time.Time, zone *time.Location) (time.Time, error) {
	var moments []time.Time
	for _, nearby := range []time.Duration{-day, day} {
		_, offset := wall.Add(nearby).In(zone).Zone()
		moment := wall.Add(-time.Duration(offset) * time.Second).In(zone)
		_, actual := moment.Zone()
		if actual == offset && !slices.ContainsFunc(moments, moment.Equal) {
			moments = append(moments, moment)
		}
	}
	if len(moments) != 1 {
		return time.Time{}, errors.New("the local clocks skip or repeat that time: add an offset, as in +01:00")
	}
	return moments[0], nil
}

// formatTime writes what parseTime reads back.
func formatTime(t time.Time) string { return t.Format(time.RFC3339) }

// timeFlag is a moment, if it is given.
type timeFlag struct {
	at    time.Time
	given bool
}

func (f *timeFlag) Type() string { return "time" }

func (f *timeFlag) String() string {
	if !f.given {
		return ""
	}
	return formatTime(f.at)
}

func (f *timeFlag) Set(text string) (err error) {
	f.at, err = parseTime(text, time.Now())
	f.given = true
	return err
}

// durationFlag is a length of time.
type durationFlag time.Duration

func (f *durationFlag) Type() string   { return "duration" }
func (f *durationFlag) String() string { return time.Duration(*f).String() }

func (f *durationFlag) Set(text string) error {
	duration, err := parseDuration(text)
	*f = durationFlag(duration)
	return err
}
