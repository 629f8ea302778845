//go:build !linux

package mapping

import "os"

func probePmem(*os.File) (bool, error)    { return false, nil }
func adviseRandom([]byte)                 {}
func prefault(_ []byte, _, _ int64) error { return nil }
