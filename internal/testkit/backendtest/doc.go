// Package backendtest is the test suite that libpmem and fallback must both
// pass. It covers libpmem when built with -tags libpmem.
package backendtest
