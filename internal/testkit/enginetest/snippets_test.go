package enginetest

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestASnippetMustBeWholeLinesOfASource(t *testing.T) {
	page := "```go\na := 1 // one\nb := 2\n```\ntext\n```go\nb := 2\na := 1\n```\n```go\nc := 3\n```\n```sh\nls\n```\n"
	source := "func f() {\n\ta := 1    // one\n\n\tb := 2\n\tabc := 3\n}\n"
	assert.Equal(t, []string{"b := 2\na := 1\n", "c := 3\n"}, missingSnippets(page, []string{source}))
}
