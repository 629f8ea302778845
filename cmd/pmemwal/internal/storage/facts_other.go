//go:build !linux && !darwin && !freebsd

package storage

import "os"

func systemFacts(*os.File) Facts { return Facts{} }
