// Package crashtest holds only tests. They run seeded histories of the real wal, walfile and pmem
// over package crashsim, cut the power at each call, and check what is left against a model.
//
//	go test ./wal/internal/crashtest                      a few seconds' worth
//	ci/crash                                          20,000 states or more, and each barrier dropped
//	ci/crash -crash.states=1000000 -crash.seed=1      the long run
//	go test ./wal/internal/crashtest -run Replay -crash.replay=FILE
//
// A seed fixes a history's choices, its random bytes, its clock and the order of its goroutines' calls.
// A multiple of 5 may have concurrent writers, and leaves the clock and the order to the machine. So a
// failure also saves the state that failed, with what was expected of it, for -crash.replay.
package crashtest
