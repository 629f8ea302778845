// Package untested has no test, so -coverpkg must tell the other package's test of it.
package untested

// Answer is never called.
func Answer() int {
	return 42
}
