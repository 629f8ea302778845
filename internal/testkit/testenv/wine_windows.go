//go:build wine

package testenv

import _ "unsafe" // for go:linkname

// Wine 8 refuses os.RemoveAll's way of deleting with a status that Go does not expect, so
// no temporary directory could be removed. This picks Go's way for older Windows.
//
//go:linkname deleteAsOlderWindows internal/syscall/windows.TestDeleteatFallback
var deleteAsOlderWindows bool

func init() { deleteAsOlderWindows = true }
