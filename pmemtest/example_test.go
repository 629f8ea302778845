package pmemtest_test

import (
	"errors"
	"fmt"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/pmemtest"
)

// This workload publishes a message that it has not persisted. In a test, call [pmemtest.Run].
func Example() {
	const flagAt, messageAt, message = 0, 64, "hello"
	_, err := pmemtest.Explore(pmemtest.Test{
		Work: func(m *pmemtest.Machine) error {
			r, err := pmem.Map(m.Pmem("mailbox"), &pmem.Options{Size: 4096})
			if err != nil {
				return err
			}
			defer r.Close()
			copy(r.Bytes()[messageAt:], message)
			// Missing here: r.Persist(messageAt, int64(len(message)))
			if err := r.StoreUint64(flagAt, 1); err != nil {
				return err
			}
			m.Ack(1)
			return nil
		},
		Check: func(m *pmemtest.Machine, acked int) error {
			r, err := pmem.Map(m.Pmem("mailbox"), &pmem.Options{Size: 4096})
			if err != nil {
				return err
			}
			defer r.Close()
			published := [8]byte(r.Bytes()[flagAt:]) != [8]byte{}
			if acked > 0 && !published {
				return errors.New("the message was acknowledged, but is gone")
			}
			if got := r.Bytes()[messageAt:][:len(message)]; published && string(got) != message {
				return fmt.Errorf("the message is %q", got)
			}
			return nil
		},
	})
	var v *pmemtest.Violation
	if errors.As(err, &v) {
		fmt.Println(v.Err)
		fmt.Println(v.Lost[0])
	}
	// Output:
	// the message is "\x00\x00\x00\x00\x00"
	// "mailbox" on pmem: bytes [64, 72)
}
