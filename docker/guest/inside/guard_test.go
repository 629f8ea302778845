//go:build inguest && linux

package inside

import (
	"testing"
	"time"
)

// These show that the host notices each way in which a test can go wrong.

func TestGuardPasses(t *testing.T) { setting(t, "TMPDIR") }
func TestGuardFails(t *testing.T)  { t.Error("on purpose") }
func TestGuardHangs(*testing.T)    { time.Sleep(time.Hour) }

func TestGuardSkipsASubtest(t *testing.T) {
	t.Run("skipped", func(t *testing.T) { t.Skip("on purpose") })
}
