// Package guarded calls libpmem so that a fault in a mapping is a result, where it
// would otherwise end the process: Go cannot recover from a signal inside C.
//
// It installs a SIGBUS handler in front of Go's, and passes on every signal that one
// of its own calls did not raise. It is empty without the libpmem build tag.
package guarded
