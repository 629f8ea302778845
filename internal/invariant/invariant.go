// Package invariant asserts what must hold inside the library, so that a test finds a fault where it starts.
package invariant

// Enabled is set by tests and the simulator before any other code runs.
var Enabled bool

// Check panics with what should have been true, if it is not and checks are Enabled.
func Check(holds bool, what string) {
	if !holds && Enabled {
		panic("pmemkit: broken invariant: " + what)
	}
}
