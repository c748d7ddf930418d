package jetstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// writer is one attempt at writing to a stream. Once it has resumed, one
// goroutine does all the writing, and owns every field that mu does not guard.
type writer struct {
	*Target
	stream  jsapi.Stream
	origin  connector.Origin
	results connector.Results
	// from is nil if the source is not a stream. Copies then have no mark, and
	// only their Nats-Msg-Id keeps them from being repeated.
	from *reader
	// info is nil if the target cannot be read.
	info      *js.StreamInfo
	id        string
	cover     string
	fast      bool
	roundTrip time.Duration
	encoder   *encoder
	circle    circle
	partial   partialCopies
	repeats   repeats
	// atAnchor is what [writer.fetchAnchor] got, until the writer has resumed.
	atAnchor *connector.Message
	// wasApart says that the flow has passed [writer.checkApart] before, so that its copies need not wait for that.
	wasApart bool
	// batchPrefix starts the id of each batch of this attempt, and batches counts them.
	batchPrefix string
	batches     uint16
	// tidier is nil unless both ends are buckets.
	tidier *tidier

	mu       sync.Mutex
	incoming []*connector.Message
	closing  bool
	wake     wake.Signal

	// pending holds the messages that are not confirmed, oldest first.
	pending []*connector.Message
	anchor  anchor
	fence   fence
	// recognising is set until a message has come that cannot be on the target already.
	recognising bool
	// typicalSize is the size of recent messages.
	typicalSize int

	cancel     context.CancelFunc
	writing    sync.WaitGroup
	background sync.WaitGroup
}

// marks reports whether copies are marked, and can be read back.
func (w *writer) marks() bool { return w.from != nil && w.info != nil }

// unreplicated reports whether the target stores each message before it looks at the next.
func (w *writer) unreplicated() bool {
	return w.info.Config.Replicas <= 1 && (w.info.Cluster == nil || len(w.info.Cluster.Replicas) == 0)
}

func (w *writer) Costs() connector.Costs { return connector.Costs{RoundTrip: w.roundTrip} }

func (w *writer) Write(msgs []*connector.Message) {
	msgs = w.dropHeld(msgs)
	// A message that was split may have been copied in part.
	for w.from != nil && len(msgs) > 0 && msgs[0].Position.Seq == w.from.at.Seq && msgs[0].Part <= w.from.at.Part && msgs[0].Part > 0 {
		w.results.Stored(msgs[0])
		msgs = msgs[1:]
	}
	w.mu.Lock()
	w.incoming = append(w.incoming, msgs...)
	w.mu.Unlock()
	w.wake.Raise()
}

// collect takes over what Write was given, and reports whether Close was called.
func (w *writer) collect() (closing bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending = append(w.pending, w.incoming...)
	clear(w.incoming)
	w.incoming = w.incoming[:0]
	return w.closing
}

func (w *writer) start() {
	ctx, cancel := context.WithCancel(context.Background())
	w.cancel = cancel
	report := func(err error) {
		if err != nil && ctx.Err() == nil {
			w.results.Failed(err)
		}
	}
	w.startTidying(ctx)
	w.writing.Go(func() { report(w.run(ctx)) })
	w.background.Go(func() { w.relayReach(ctx) })
	if w.wasApart {
		w.background.Go(func() { report(w.checkApart(ctx)) })
	}
	if w.refills() {
		w.background.Go(func() { report(w.watchForPurge(ctx)) })
	}
}

// run writes until it is closed, or meets a fault.
func (w *writer) run(ctx context.Context) error {
	for {
		if more, err := w.await(ctx); !more {
			return err
		}
		err := w.writeNext(ctx)
		if err == nil {
			continue
		}
		if len(w.pending) == 0 || ctx.Err() != nil {
			return err
		}
		m := w.pending[0]
		if !isRefusal(err) || !w.results.Refused(ctx, m, err) {
			if m.Position.Seq > 0 {
				return fmt.Errorf("holding at source sequence %d: %w", m.Position.Seq, err)
			}
			return fmt.Errorf("holding at the change of %q: %w", m.Key, err)
		}
		w.drop(1)
	}
}

func isRefusal(err error) bool {
	_, local := errors.AsType[*refusal](err)
	return local || jsapi.Is(err, jsapi.MessageTooLarge, jsapi.HeaderTooLarge, jsapi.InvalidTTL, jsapi.RollupRefused)
}

// await waits for something to write, while no batch is open.
func (w *writer) await(ctx context.Context) (more bool, err error) {
	for !w.collect() {
		if len(w.pending) > 0 {
			return true, nil
		}
		select {
		case <-w.wake:
		case <-time.After(untilProbe()):
			if w.info != nil {
				if _, err := sameStream(ctx, w.stream, w.info); err != nil {
					return false, err
				}
			}
		case <-w.stream.Conn.Lost():
			return false, w.stream.Conn.Err()
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
	return false, nil
}

// maxBusy is how often in a row a full queue may refuse a message before the flow says so.
const maxBusy = 5

// writeNext writes the oldest pending message, and as many more as can go in a batch behind it.
func (w *writer) writeNext(ctx context.Context) error {
	recognising := w.recognising
	w.recognising = false
	first := w.pending[0]
	for refused, busy := 0, 0; ; {
		out, bare, err := w.encoder.encode(w.pending[0])
		if err != nil {
			return err
		}
		guard, err := w.nextGuard(ctx, refused, bare)
		if err != nil {
			return err
		}
		// After the guard is chosen, and at every try: a predecessor's bare copy may
		// arrive at any moment, and must either be found here or make the guard fail.
		if recognising && bare {
			if w.recognising, err = w.recognise(ctx, out); w.recognising || err != nil {
				return err
			}
		}
		if back, err := w.cameBack(ctx, bare); back || err != nil {
			return err
		}
		if w.fast {
			err = w.writeBatch(ctx, guard)
		} else {
			err = w.writeAlone(ctx, guard)
		}
		switch {
		case jsapi.Is(err, jsapi.WrongLastSequence, jsapi.WriteInFlight):
			refused++
		case errors.Is(err, errBusy) && (len(w.pending) == 0 || w.pending[0] != first):
			return nil // it is known what was stored, so the next batch goes on from there
		case errors.Is(err, errBusy) && busy < maxBusy:
			if err := backoff.Sleep(ctx, backoff.Policy{Initial: 50 * time.Millisecond, Max: time.Second}.Delay(busy)); err != nil {
				return err
			}
			busy++
		case jsapi.Is(err, jsapi.TooManyBatches):
			w.fast = false
			w.saySlow("the target has too many batches open", "raise jetstream.limits.batch on its servers")
		case jsapi.Is(err, jsapi.MessageTooLarge) && w.info == nil && len(w.encoder.out.Header) > 0:
			w.encoder.limit = w.encoder.size() - 1 // the only way to learn it
		default:
			return err
		}
	}
}

// stored describes messages that the target has confirmed.
type stored struct {
	count int
	// seq is the last one's sequence in the target, or less.
	seq   uint64
	batch string
	// bare says that the last has no mark.
	bare bool
}

// confirm reports the oldest pending messages as stored.
func (w *writer) confirm(s stored) {
	if s.count <= 0 {
		return
	}
	if last := w.pending[s.count-1]; w.marks() {
		w.anchor.After, w.anchor.Copied, w.anchor.Limit = max(w.anchor.After, s.seq), pointOf(last), w.encoder.limit
		if s.batch != "" {
			w.anchor.Batch, w.anchor.Subject = s.batch, last.Subject
		}
		w.from.mu.Lock()
		w.from.mark.Anchor, w.from.urgent = w.anchor, w.from.urgent || s.bare
		w.from.mu.Unlock()
		w.tidier.confirmed(last.Subject, s.bare)
	}
	w.results.Stored(w.pending[:s.count]...)
	w.drop(s.count)
}

func (w *writer) drop(n int) {
	clear(w.pending[:n])
	w.pending = w.pending[n:]
}

// Close confirms what was sent. What was not is read again by the next attempt.
func (w *writer) Close(ctx context.Context) error {
	defer w.stream.Conn.Release()
	if w.cancel == nil {
		return nil
	}
	w.mu.Lock()
	w.closing = true
	w.mu.Unlock()
	w.wake.Raise()

	ended := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		w.cancel()
		select {
		case <-ended:
		case <-time.After(500 * time.Millisecond):
			w.stream.Conn.Abort(errors.New("the server is not reading"))
		}
	})
	defer stop()
	w.writing.Wait()
	w.cancel()
	w.background.Wait()
	close(ended)
	return nil
}
