// Package snapshot receives a stream's snapshot, which consumes nothing.
//
// It gives the bytes as the server compressed them, and decodes none. A
// snapshot that the server gave up ends in an error, not in [io.EOF].
package snapshot

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

const (
	// MaxWindow is the largest window that a server grants.
	MaxWindow = 32 << 20
	// FixedWindow is the window of a server that lets none be chosen.
	FixedWindow = 8 << 20

	// A window has many chunks, so that a slow reader still acknowledges one before the server gives up.
	chunksPerWindow = 64
	minChunk        = 1 << 10
	maxChunk        = 128 << 10
	// chunkTimeout is twice what a server waits for an acknowledgement.
	chunkTimeout = 10 * time.Second
)

// Options say what to ask for.
type Options struct {
	// Window is how many compressed bytes may be on their way or unread.
	Window int
	// Consumers includes the consumers and their states.
	Consumers bool
}

type request struct {
	Deliver     string `json:"deliver_subject"`
	NoConsumers bool   `json:"no_consumers"`
	ChunkSize   int    `json:"chunk_size"`
	Window      int    `json:"window_size,omitempty"`
}

// chunk is a piece of a snapshot, or its end.
type chunk struct {
	data []byte
	ack  string
	end  error
}

// Reader joins a snapshot's chunks. It acknowledges each when it starts on it, so the server keeps to the window.
type Reader struct {
	ctx  context.Context
	fail context.CancelCauseFunc
	conn *natsconn.Conn
	stop []func()

	arrived chan chunk
	spare   chan []byte
	current chunk
	unread  []byte
}

// Open starts a snapshot. The caller closes it.
func Open(ctx context.Context, stream jsapi.Stream, opts Options) (*Reader, error) {
	chunkSize := min(max(opts.Window/chunksPerWindow, minChunk), maxChunk)
	// An old server sends short chunks too, and the last two need no acknowledgement.
	capacity := 2*max(opts.Window, FixedWindow)/chunkSize + 8
	r := &Reader{conn: stream.Conn, arrived: make(chan chunk, capacity), spare: make(chan []byte, opts.Window/chunkSize+2)}
	r.ctx, r.fail = context.WithCancelCause(ctx)

	inbox := r.conn.Inbox()
	acks := "$JS.SNAPSHOT.ACK." + stream.Name + "."
	r.stop = append(r.stop, r.conn.OnDenied(func(denial *natsconn.DeniedError) {
		if denial.Subject == inbox || strings.HasPrefix(denial.Subject, acks) {
			r.fail(denial)
		}
	}))
	unsubscribe, err := r.conn.SubscribeRaw(inbox, r.receive)
	if err == nil {
		r.stop = append(r.stop, unsubscribe) // which also tells the server to stop
		err = ask(r.ctx, stream, request{inbox, !opts.Consumers, chunkSize, opts.Window})
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func ask(ctx context.Context, stream jsapi.Stream, req request) error {
	body, _ := json.Marshal(req) // it has only plain fields
	reply, err := stream.Conn.Ask(ctx, "$JS.API.STREAM.SNAPSHOT."+stream.Name, body)
	if err == nil {
		_, err = jsapi.Decode[struct{}](reply)
	}
	if jsapi.Is(err, jsapi.UnknownField) && req.Window != 0 {
		req.Window = 0
		return ask(ctx, stream, req)
	}
	return err
}

// Close ends the snapshot, at the server too.
func (r *Reader) Close() {
	for _, stop := range r.stop {
		stop()
	}
	r.fail(nil)
}

func (r *Reader) receive(d *natsconn.Delivery) {
	next := chunk{ack: string(d.Reply)}
	if len(d.Body) == 0 {
		next.end = endOf(d.Header)
	} else {
		select {
		case next.data = <-r.spare:
		default:
		}
		next.data = append(next.data[:0], d.Body...)
	}
	select {
	case r.arrived <- next:
	default:
		r.fail(errors.New("the server has overrun the snapshot's window"))
	}
}

// endOf reads the header of the empty message that ends a snapshot.
func endOf(header []byte) error {
	line, _, _ := bytes.Cut(header, []byte("\r\n"))
	status := bytes.TrimSpace(bytes.TrimPrefix(line, []byte("NATS/1.0")))
	if len(status) == 0 || status[0] == '2' {
		return io.EOF
	}
	return fmt.Errorf("the server has given the snapshot up: %s", status)
}

func (r *Reader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 && r.current.end == nil {
		select {
		case r.spare <- r.current.data:
		default:
		}
		r.current = r.next()
		r.unread = r.current.data
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, r.current.end
}

func (r *Reader) next() chunk {
	if r.ctx.Err() != nil {
		return chunk{end: context.Cause(r.ctx)}
	}
	var next chunk
	select {
	case next = <-r.arrived: // what came before a cut is still good
	default:
		next = r.await()
	}
	if next.ack != "" {
		_ = r.conn.Publish(next.ack, nil) // await reports a lost connection
	}
	return next
}

func (r *Reader) await() chunk {
	timeout := time.NewTimer(chunkTimeout)
	defer timeout.Stop()
	select {
	case next := <-r.arrived:
		return next
	case <-timeout.C:
		return chunk{end: errors.New("the server has stopped sending the snapshot")}
	case <-r.conn.Lost():
		return chunk{end: r.conn.Err()}
	case <-r.ctx.Done():
		return chunk{end: context.Cause(r.ctx)}
	}
}
