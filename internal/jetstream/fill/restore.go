package fill

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

const (
	// Even a thin link carries a smallFrame within stallTime. A largeFrame costs the server less, and is for a link
	// that has carried fastLink bytes a second.
	smallFrame, largeFrame = 128 << 10, 512 << 10
	fastLink               = 8 << 20
	// stallTime is how long a server keeps a restore open that gets nothing.
	stallTime     = 5 * time.Second
	paddingPeriod = time.Second
	// routeTime is how long the servers of a cluster may take to learn where a restore's chunks go.
	routeTime = 2 * time.Second
	// A server has openingTime to open a restored stream, and a second for each slowestOpening bytes.
	openingTime    = 2 * time.Minute
	slowestOpening = 4 << 20
)

// restore is the compressing writer of an open STREAM.RESTORE. It keeps that open however long nothing is written.
type restore struct {
	// ctx ends when the restore has failed, with the reason as its cause.
	ctx    context.Context
	fail   context.CancelCauseFunc
	chunks *chunkSender

	isFinishing  atomic.Bool
	stopWatching func() bool
	stopPadding  func()
	withdraw     func()
	// frameSize is how much data makes a chunk. It only grows, up to maxFrameSize.
	frameSize, maxFrameSize int
	written                 int64
	data                    []byte
	framer                  framer
}

var errNoChunkSubject = errors.New("the target answered the restore without a subject to send it to")

func openRestore(ctx context.Context, target jsapi.Stream, config json.RawMessage, state *js.StreamState) (*restore, error) {
	request, err := json.Marshal(struct {
		Config json.RawMessage `json:"config"`
		State  extent          `json:"state"`
	}{config, extentOf(state)})
	if err != nil {
		return nil, err
	}
	answer, err := target.Conn.Ask(ctx, "$JS.API.STREAM.RESTORE."+target.Name, request)
	if errors.Is(err, nats.ErrNoResponders) && target.Conn.Imported() {
		return nil, fmt.Errorf("%w: %w", ErrNoRestore, err)
	} else if err != nil {
		return nil, noRestoreIfDenied(err)
	}
	reply, err := jsapi.Decode[struct {
		Subject string `json:"deliver_subject"`
	}](answer)
	if err != nil {
		return nil, err
	}
	if reply.Subject == "" {
		return nil, errNoChunkSubject
	}
	r := &restore{stopPadding: func() {}}
	r.maxFrameSize = min(largeFrame, int(target.Conn.MaxPayload())-frameOverhead)
	r.frameSize = min(smallFrame, r.maxFrameSize)
	r.ctx, r.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	r.stopWatching = context.AfterFunc(ctx, func() {
		if r.isFinishing.Load() { // a whole stream is worth a moment's wait
			_ = backoff.Sleep(r.ctx, cleanupTime)
		}
		r.fail(context.Cause(ctx))
	})
	r.withdraw = announce(target)
	if r.chunks, err = newChunkSender(target.Conn, reply.Subject, r.fail); err != nil {
		r.fail(err)
		r.stopWatching()
		r.withdraw()
		return nil, err
	}
	return r, nil
}

func noRestoreIfDenied(err error) error {
	if errors.Is(err, natsconn.ErrDenied) {
		return fmt.Errorf("%w: %w", ErrNoRestore, err)
	}
	return err
}

// begin comes before the first write.
func (r *restore) begin() error {
	if err := r.chunks.reach(r.ctx, frame{head: []byte(streamIdentifier)}); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(r.ctx)
	var padder sync.WaitGroup
	padder.Go(func() {
		for backoff.Sleep(ctx, paddingPeriod) == nil {
			r.chunks.keepAlive(frame{head: []byte(padding)})
		}
	})
	r.stopPadding = func() {
		cancel()
		padder.Wait()
	}
	return nil
}

func (r *restore) Write(p []byte) (int, error) {
	r.written += int64(len(p))
	if r.frameSize < r.maxFrameSize && r.chunks.rate() >= fastLink {
		r.frameSize = r.maxFrameSize
	}
	for rest := p; len(rest) > 0; {
		size := min(len(rest), r.frameSize-len(r.data))
		var err error
		if size == r.frameSize {
			err = r.send(rest[:size])
		} else {
			r.data = append(r.data, rest[:size]...)
		}
		if len(r.data) == r.frameSize {
			err = r.flush()
		}
		if err != nil {
			return 0, err
		}
		rest = rest[size:]
	}
	return len(p), nil
}

// whenStarted sends what has been written, and calls started once the server has read past it.
func (r *restore) whenStarted(started func()) error {
	if err := r.flush(); err != nil {
		return err
	}
	return r.chunks.sendThen(r.ctx, frame{head: []byte(padding)}, started)
}

func (r *restore) flush() error {
	if len(r.data) == 0 {
		return nil
	}
	err := r.send(r.data)
	r.data = r.data[:0]
	return err
}

func (r *restore) send(data []byte) error {
	return r.chunks.send(r.ctx, r.framer.frame(data))
}

// finish gives the state of the stream that the server has made.
func (r *restore) finish() (*js.StreamState, error) {
	r.stopPadding() // a server that has read to the end would leave padding unread, and the connection with it
	if err := r.flush(); err != nil {
		return nil, err
	}
	r.isFinishing.Store(true)
	answer, err := r.chunks.end(r.ctx, openingTime+time.Duration(r.written/slowestOpening)*time.Second)
	if err != nil {
		return nil, err
	}
	info, err := jsapi.Decode[js.StreamInfo](answer)
	if err != nil {
		return nil, fmt.Errorf("target: %w", err)
	}
	return &info.State, nil
}

// abandon ends a restore that has failed, and gives the first reason. The server refuses it, since its end is missing.
func (r *restore) abandon(err error) error {
	r.fail(err)
	r.stopPadding()
	r.withdraw()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), cleanupTime)
	defer cancel()
	if cause := context.Cause(r.ctx); !errors.Is(cause, ErrNoRestore) {
		_, _ = r.chunks.end(ctx, cleanupTime) // without an answer, the server gives up by itself
	}
	return context.Cause(r.ctx)
}

func (r *restore) close() {
	r.fail(nil)
	r.stopWatching()
	r.stopPadding()
	r.withdraw()
	r.chunks.close()
}
