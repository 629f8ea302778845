package main

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"net/http"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// envelope is a raft message on its way to a group's replica on another node.
type envelope struct {
	Group   int
	Message []byte
}

// transport has a queue for each other node. It drops what it cannot deliver, as raft tries again.
type transport map[uint64]chan envelope

func startTransport(ctx context.Context, self uint64, addresses []string) transport {
	t := transport{}
	for i, address := range addresses {
		if id := uint64(i + 1); id != self {
			t[id] = make(chan envelope, 4096)
			go deliver(ctx, t[id], "http://"+address+"/raft")
		}
	}
	return t
}

// send never waits.
func (t transport) send(group int, messages []*raftpb.Message) error {
	for _, m := range messages {
		data, err := proto.Marshal(m)
		if err != nil {
			return err
		}
		select {
		case t[m.GetTo()] <- envelope{group, data}:
		default:
		}
	}
	return nil
}

// deliver posts all that is queued, whatever the groups, as one request.
func deliver(ctx context.Context, queue <-chan envelope, url string) {
	client := &http.Client{Timeout: 30 * time.Second}
	for {
		var batch []envelope
		select {
		case first := <-queue:
			batch = append(batch, first)
		case <-ctx.Done():
			return
		}
		for range len(queue) {
			batch = append(batch, <-queue)
		}
		var body bytes.Buffer
		_ = gob.NewEncoder(&body).Encode(batch) // a Buffer takes every write
		if response, err := client.Post(url, "application/octet-stream", &body); err == nil {
			_ = response.Body.Close()
		} else {
			time.Sleep(tickInterval) // the node is down
		}
	}
}

// receive gives the messages of one of deliver's requests to their groups.
func (n *node) receive(ctx context.Context, body io.Reader) error {
	var batch []envelope
	if err := gob.NewDecoder(body).Decode(&batch); err != nil {
		return fmt.Errorf("not a batch of raft messages: %w", err)
	}
	messages := make([]raftpb.Message, len(batch))
	for i, e := range batch {
		if e.Group < 0 || e.Group >= groupCount {
			return fmt.Errorf("there is no group %d", e.Group)
		}
		if err := proto.Unmarshal(e.Message, &messages[i]); err != nil {
			return err
		}
	}
	return n.do(ctx, func() error {
		for i, e := range batch {
			_ = n.groups[e.Group].raft.Step(&messages[i]) // one that raft refuses is as good as lost
		}
		return nil
	})
}
