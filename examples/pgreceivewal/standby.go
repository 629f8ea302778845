package main

import (
	"context"
	"regexp"
	"slices"
	"strings"
)

// standbyWord matches a name in synchronous_standby_names, or the keyword or number before its list.
var standbyWord = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,()"]+`)

// skipsSyncs reports whether --no-sync holds for a connection. It does not if commits may be waiting for the syncs.
func (r *receiver) skipsSyncs(ctx context.Context, s *server) (bool, error) {
	if !r.noSync {
		return false, nil
	}
	row, err := s.queryRow(ctx, "SHOW synchronous_standby_names", 1)
	if err != nil {
		return false, err
	}
	if !namesStandby(row[0], r.server.RuntimeParams["application_name"]) {
		return true, nil
	}
	r.log.Warn("ignoring --no-sync, as commits wait for this standby", "synchronous_standby_names", row[0])
	return false, nil
}

func namesStandby(setting, name string) bool {
	return slices.ContainsFunc(standbyWord.FindAllString(setting, -1), func(word string) bool {
		if word[0] == '"' {
			word = strings.ReplaceAll(word[1:len(word)-1], `""`, `"`)
		}
		return word == "*" || strings.EqualFold(word, name)
	})
}
