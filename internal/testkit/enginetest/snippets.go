package enginetest

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var goSnippet = regexp.MustCompile("(?s)```go\n(.*?)```")

// CheckSnippets fails unless each Go snippet of a Markdown page is in one of the files, line for line but for
// indentation and blank lines. So a snippet is compiled and run if those files' examples are.
func CheckSnippets(t testing.TB, page string, files ...string) {
	t.Helper()
	var sources []string
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		sources = append(sources, string(source))
	}
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	require.Regexp(t, goSnippet, string(text))
	assert.Empty(t, missingSnippets(string(text), sources), "%s has snippets that are in none of %v", page, files)
}

func missingSnippets(page string, sources []string) (missing []string) {
	all := ""
	for _, source := range sources {
		all += unindented(source)
	}
	for _, match := range goSnippet.FindAllStringSubmatch(strings.ReplaceAll(page, "\r\n", "\n"), -1) {
		if !strings.Contains(all, unindented(match[1])) {
			missing = append(missing, match[1])
		}
	}
	return missing
}

func unindented(code string) string {
	lines := "\n"
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			lines += strings.Join(words, " ") + "\n"
		}
	}
	return lines
}
