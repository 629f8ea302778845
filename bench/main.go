// Command bench measures pmemkit beside its peers and checks its speed targets.
// Each suite is a file of this package that calls harness.Register.
package main

import "github.com/pmemkit/pmem/bench/harness"

func main() { harness.Main() }
