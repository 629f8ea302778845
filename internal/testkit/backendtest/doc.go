// Package backendtest is the test suite that libpmem, fallback and raw must all
// pass. It covers libpmem when built with -tags libpmem.
package backendtest
