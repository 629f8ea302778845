package vfs

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"
)

// shortageAttempts is how often an open is tried again for want of a descriptor.
const shortageAttempts = 5

// A Keeper keeps files open only to save opening them again.
type Keeper interface {
	// CloseIdle closes them. It may be called at any time, by any goroutine that opens a file.
	CloseIdle()
}

var keepers struct {
	closing sync.Mutex // held while they close their files, so that a second caller finds them closed

	mu  sync.Mutex
	all map[Keeper]struct{}
}

// AddKeeper has k give way when the process runs out of descriptors, until RemoveKeeper.
func AddKeeper(k Keeper) {
	keepers.mu.Lock()
	defer keepers.mu.Unlock()
	if keepers.all == nil {
		keepers.all = map[Keeper]struct{}{}
	}
	keepers.all[k] = struct{}{}
}

// RemoveKeeper undoes AddKeeper.
func RemoveKeeper(k Keeper) {
	keepers.mu.Lock()
	defer keepers.mu.Unlock()
	delete(keepers.all, k)
}

func closeIdle() {
	keepers.closing.Lock()
	defer keepers.closing.Unlock()
	keepers.mu.Lock()
	all := slices.Collect(maps.Keys(keepers.all))
	keepers.mu.Unlock()
	for _, k := range all {
		k.CloseIdle()
	}
}

// OutOfDescriptors reports whether err says that the process or the system can open no more files.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// retryOpening is retry for a call that needs a descriptor.
func retryOpening(call func() error) error {
	err := retry(call)
	for attempt := 0; attempt < shortageAttempts && OutOfDescriptors(err); attempt++ {
		// Another goroutine may have taken what was freed, and a file that is being read is closed only afterwards.
		time.Sleep(time.Duration(attempt) * time.Millisecond)
		closeIdle()
		err = retry(call)
	}
	return err
}
