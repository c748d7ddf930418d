package fill

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

const (
	// These are how many bytes may be unanswered. They take no memory here, but in a cluster they may wait on a route.
	loneWindow    = 128 << 20
	clusterWindow = 32 << 20
	leastWindow   = 1 << 20
	answerTimeout = 30 * time.Second
)

var (
	errNotListening = errors.New("the target has given the restore up")
	errChunkLost    = errors.New("a part of the restore was lost on its way to the target")
)

// chunkSender sends a restore's chunks ahead of their answers, and sees that each is answered in its turn.
type chunkSender struct {
	conn           *natsconn.Conn
	subject, inbox string
	began          time.Time
	fail           func(error)
	stop           []func()

	// sending guards the frames, the counts of what was sent, and hasEnded.
	sending sync.Mutex
	frames  *natsconn.Frames
	// sent numbers the chunks, and sentBytes is where the last ended. A reply subject carries both.
	sent, sentBytes int64
	// sentAtTick is sent when keepAlive last looked.
	sentAtTick int64
	hasEnded   bool

	answered, answeredBytes atomic.Int64
	// hasOutcome says that the server has told how the restore ended.
	hasOutcome atomic.Bool
	// onAnswer, unless it is nil, is called for each answer, with its chunk's number.
	onAnswer atomic.Pointer[func(index int64)]
	// moved is signalled by each answer, and outcome gets the one to the end.
	moved   chan struct{}
	outcome chan []byte
}

func newChunkSender(conn *natsconn.Conn, subject string, fail func(error)) (*chunkSender, error) {
	c := &chunkSender{
		conn: conn, subject: subject, inbox: conn.Inbox() + ".", began: time.Now(), fail: fail,
		frames: conn.Frames(), moved: make(chan struct{}, 1), outcome: make(chan []byte, 1),
	}
	unsubscribe, err := conn.SubscribeRaw(c.inbox+">", c.receive)
	if err != nil {
		return nil, err
	}
	c.stop = []func(){unsubscribe, conn.OnDenied(func(denial *natsconn.DeniedError) {
		if denial.Subject == subject {
			fail(noRestoreIfDenied(denial))
		}
	})}
	return c, nil
}

func (c *chunkSender) close() {
	for _, stop := range c.stop {
		stop()
	}
}

// reach sends the first chunk, which may be sent twice. Unless the server is alone, it waits until one has arrived.
func (c *chunkSender) reach(ctx context.Context, chunk frame) error {
	if c.conn.Lone() {
		return c.send(ctx, chunk)
	}
	for deadline := time.Now().Add(routeTime); ; {
		_, err := c.conn.Ask(ctx, c.subject, slices.Concat(chunk.head, chunk.content))
		if !errors.Is(err, nats.ErrNoResponders) {
			return noRestoreIfDenied(err)
		}
		if time.Now().After(deadline) {
			if c.conn.Direct() {
				return errNotListening
			}
			return fmt.Errorf("%w: %w", ErrNoRestore, err)
		}
		if err := backoff.Sleep(ctx, routeTime/100); err != nil {
			return err
		}
	}
}

// window is how many bytes may be unanswered. To another domain or account it is a second's worth, since the way may be
// a leaf node's link. That compresses all that waits before it sends any of it, and must not fall silent for stallTime.
func (c *chunkSender) window() int64 {
	switch {
	case c.conn.Lone():
		return loneWindow
	case c.conn.Direct():
		return clusterWindow
	}
	return min(max(c.rate(), leastWindow), clusterWindow)
}

// rate is how many bytes the target has taken in a second, on average.
func (c *chunkSender) rate() int64 {
	seconds := max(time.Since(c.began).Seconds(), 1)
	return int64(float64(c.answeredBytes.Load()) / seconds)
}

// send waits for room in the window.
func (c *chunkSender) send(ctx context.Context, chunk frame) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	sentBytes, err := c.publish(chunk)
	for err == nil && sentBytes-c.answeredBytes.Load() > c.window() {
		_, err = c.await(ctx, answerTimeout)
	}
	return err
}

// sendThen is send, and calls answered once the server has taken the chunk.
func (c *chunkSender) sendThen(ctx context.Context, chunk frame, answered func()) error {
	c.sending.Lock()
	before := c.sent
	c.sending.Unlock()
	c.onAnswer.Store(new(func(index int64) {
		if index > before {
			answered()
		}
	}))
	return c.send(ctx, chunk)
}

// keepAlive sends a chunk if none has been sent since it was last called.
func (c *chunkSender) keepAlive(chunk frame) {
	c.sending.Lock()
	isIdle := c.sent == c.sentAtTick
	c.sentAtTick = c.sent
	c.sending.Unlock()
	if !isIdle {
		return
	}
	if _, err := c.publish(chunk); err != nil {
		c.fail(err)
	}
}

func (c *chunkSender) publish(chunk frame) (sentBytes int64, err error) {
	c.sending.Lock()
	defer c.sending.Unlock()
	if c.hasEnded {
		return 0, errNotListening
	}
	c.hasEnded = chunk.size() == 0
	c.sent++
	c.sentBytes += int64(chunk.size())
	c.frames.Publish(c.subject, fmt.Appendf(nil, "%s%d.%d", c.inbox, c.sent, c.sentBytes), nil, chunk.head, chunk.content)
	if err := c.frames.Send(); err != nil {
		return 0, fmt.Errorf("target: %w", err)
	}
	return c.sentBytes, nil
}

// end sends the empty chunk, and gives the server's answer to it.
func (c *chunkSender) end(ctx context.Context, timeout time.Duration) (outcome []byte, err error) {
	_, err = c.publish(frame{})
	for err == nil && outcome == nil {
		outcome, err = c.await(ctx, timeout)
	}
	return outcome, err
}

// await waits for any answer, and gives it if it is the outcome.
func (c *chunkSender) await(ctx context.Context, timeout time.Duration) ([]byte, error) {
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case outcome := <-c.outcome:
		if len(outcome) == 0 {
			return nil, errNotListening
		}
		return outcome, context.Cause(ctx)
	case <-c.moved:
		return nil, nil
	case <-timer.C:
		return nil, fmt.Errorf("target: no answer to the restore: %w; %s", nats.ErrTimeout, jsapi.WhySilent)
	case <-c.conn.Lost():
		return nil, fmt.Errorf("target: %w", c.conn.Err())
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (c *chunkSender) receive(d *natsconn.Delivery) {
	number, offset, _ := bytes.Cut(d.Subject[len(c.inbox):], []byte("."))
	index, _ := strconv.ParseInt(string(number), 10, 64)
	end, _ := strconv.ParseInt(string(offset), 10, 64)
	isLast := end == c.answeredBytes.Swap(end)
	isInTurn := index == c.answered.Add(1)
	if len(d.Body) > 0 {
		c.hasOutcome.Store(true)
	}
	switch {
	case len(d.Header) > 0 && len(d.Body) == 0: // no responders
		c.fail(errNotListening)
	case len(d.Body) > 0 && (!isLast || !isInTurn):
		c.fail(refusalIn(d.Body))
	case !isInTurn:
		c.fail(errChunkLost)
	}
	if hear := c.onAnswer.Load(); hear != nil {
		(*hear)(index)
	}
	if isLast {
		select {
		case c.outcome <- bytes.Clone(d.Body):
		default:
		}
		return
	}
	select {
	case c.moved <- struct{}{}:
	default:
	}
}

// refusalIn reads an answer that came before its time.
func refusalIn(answer []byte) error {
	_, err := jsapi.Decode[struct{}](answer)
	if err == nil {
		return errChunkLost
	}
	if _, ok := errors.AsType[*jsapi.Error](err); ok {
		return fmt.Errorf("target: %w", err)
	}
	return fmt.Errorf("target: %s", answer)
}
