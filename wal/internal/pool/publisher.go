package pool

import (
	"math"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
)

// Publisher makes durable records visible. It is for one goroutine at a time.
type Publisher struct {
	manager   *Manager
	sink      medium.Sink
	end       format.End
	prepareAt int64 // the durable offset at which work on the next segment starts
}

// Publish tells other processes before this one, so that whoever learns that a record is durable
// can count on every reader finding it.
func (p *Publisher) Publish(durable format.Position) error {
	p.end.Durable = durable
	if err := p.sink.Publish(&p.end); err != nil {
		return err
	}
	p.manager.catalog.Advance(durable)
	if durable.Offset >= p.prepareAt {
		p.prepareAt = math.MaxInt64
		p.manager.prepare(durable)
	}
	return nil
}
