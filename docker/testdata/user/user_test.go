package user

import (
	"os"
	"testing"
)

func TestRecord(t *testing.T) {
	greeting := os.Getenv("GREETING")
	if greeting != "it's  me" {
		t.Fatalf("GREETING is %q", greeting)
	}
	if err := Record(t.TempDir(), greeting); err != nil {
		t.Fatal(err)
	}
}
