package testenv_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func TestWithForceReportsTheChildsFailure(t *testing.T) {
	if os.Getenv("PMEMKIT_TEST_FAIL") != "" {
		t.Run("a (sub)test", func(t *testing.T) {
			if testenv.WithForce(t, "1") {
				t.Errorf("ran with %s", os.Getenv("PMEM_IS_PMEM_FORCE"))
			}
		})
		return
	}
	output, err := testenv.Command(t, t.Name(), "PMEMKIT_TEST_FAIL=1", "PMEM_IS_PMEM_FORCE=").CombinedOutput()
	assert.Error(t, err)
	assert.Contains(t, string(output), "ran with 1")
}
