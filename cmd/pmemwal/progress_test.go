package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestProgressLine(t *testing.T) {
	assert.Equal(t, "copying  50% [=====     ]", progressLine("copying", 0.5, 25))
	assert.Equal(t, "copying 100% [==========]", progressLine("copying", 1.5, 25))
	assert.Equal(t, "copying   0%  ", progressLine("copying", -1, 14))
	for columns := range progressColumns {
		assert.Len(t, progressLine("copying", 0.99, columns), columns)
	}
}
