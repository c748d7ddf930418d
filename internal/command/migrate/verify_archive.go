package migrate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats-server/v2/server/archive"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// This file reads a stream by snapshot, with the server's own decoder rather than the one that fills a replica.

const (
	chunkSize = 128 << 10
	// chunkTimeout is twice what a server waits for an acknowledgement before it gives a snapshot up.
	chunkTimeout = 10 * time.Second
)

// readArchive visits a stream's messages in order, until visit returns an error. A message is valid only during the call.
// The server must be of 2.15 or later. window is how many compressed bytes may be on their way.
func readArchive(ctx context.Context, stream jsapi.Stream, window int, visit func(*connector.Message) error) error {
	chunks := &chunkReader{ctx: ctx, conn: stream.Conn, arrived: make(chan chunk, window/chunkSize+3)}
	inbox := stream.Conn.Inbox()
	unsubscribe, err := stream.Conn.SubscribeRaw(inbox, chunks.receive)
	if err != nil {
		return err
	}
	defer unsubscribe() // which also tells the server to stop

	request := fmt.Appendf(nil, `{"deliver_subject":%q,"no_consumers":true,"chunk_size":%d,"window_size":%d}`, inbox, chunkSize, window)
	reply, err := stream.Conn.Ask(ctx, "$JS.API.STREAM.SNAPSHOT."+stream.Name, request)
	if err == nil {
		_, err = jsapi.Decode[struct{}](reply)
	}
	if err != nil {
		return err
	}
	return decodeArchive(archive.NewReader(s2.NewReader(chunks)), visit)
}

func decodeArchive(entries *archive.Reader, visit func(*connector.Message) error) error {
	const maxEntry = 1 << 30
	var m connector.Message
	var payload []byte
	for {
		entry, err := entries.Next()
		switch {
		case err != nil:
			return fmt.Errorf("the snapshot is incomplete: %w", err)
		case entry.Sequence == 0 && entry.Name == "": // the mark of the end
			return nil
		case entry.Sequence == 0: // the stream's state
			continue
		case entry.HeaderSize+entry.PayloadSize > maxEntry:
			return errors.New("the snapshot is damaged")
		}
		size := int(entry.HeaderSize + entry.PayloadSize)
		payload = slices.Grow(payload[:0], size)[:size]
		if _, err := io.ReadFull(entries, payload); err != nil {
			return fmt.Errorf("the snapshot is incomplete: %w", err)
		}
		m.Subject, m.Position.Seq = entry.Name, entry.Sequence
		m.RawHeader, m.Data = payload[:entry.HeaderSize], payload[entry.HeaderSize:]
		if err := visit(&m); err != nil {
			return err
		}
	}
}

// chunk is a piece of a snapshot. The last has no data.
type chunk struct {
	data []byte
	ack  string
}

// chunkReader joins a snapshot's chunks. It acknowledges each when it starts on it, so the server keeps to the window.
type chunkReader struct {
	ctx     context.Context
	conn    *natsconn.Conn
	arrived chan chunk
	rest    []byte
}

func (r *chunkReader) receive(d *natsconn.Delivery) {
	select {
	case r.arrived <- chunk{bytes.Clone(d.Body), string(d.Reply)}:
	default: // the server has overrun the window, and a checksum will fail
	}
}

func (r *chunkReader) Read(p []byte) (int, error) {
	if len(r.rest) == 0 {
		next, err := r.next()
		if err != nil {
			return 0, err
		}
		if r.rest = next.data; len(r.rest) == 0 {
			return 0, io.EOF
		}
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

func (r *chunkReader) next() (chunk, error) {
	select {
	case next := <-r.arrived:
		if next.ack == "" {
			return next, nil
		}
		return next, r.conn.Publish(next.ack, nil)
	case <-time.After(chunkTimeout):
		return chunk{}, errors.New("the server has stopped sending it")
	case <-r.conn.Lost():
		return chunk{}, r.conn.Err()
	case <-r.ctx.Done():
		return chunk{}, context.Cause(r.ctx)
	}
}
