package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// A log of changes repeats older states of a key before newer ones. If the
// duplicate window ended in the middle of them, the older would be stored and the
// newer dropped. So what the target is seen to hold is not sent again. Where it
// cannot show that, old changes get ids that it has not seen, and are all stored
// again, in order.

const (
	// usualWindow is assumed of a stream that cannot be read.
	usualWindow = 2 * time.Minute
	// roundMark comes before what sets a renewed id apart.
	roundMark = "~"
)

// repeats is what an attempt knows of the changes that it may be given again.
type repeats struct {
	source connector.Reader
	// held has the ids of the target's newest copies. They are checked one by one, since a stream that
	// runs out of room can refuse a change and store later ones. From the first that it lacks, all are sent.
	held  map[string]bool
	lacks bool
	// doubt is the duplicate window, if that may hold ids of copies which cannot
	// be seen, until the first message has shown how old the repeats can be.
	doubt time.Duration
	// round ends the id of each change from before until.
	round string
	until time.Time
}

// placeSource tells a source that is not a stream what the target already has.
func (w *writer) placeSource(ctx context.Context) error {
	if source, ok := w.repeats.source.(connector.Refiller); ok && w.info != nil && source.Fills(ctx, w.id) {
		w.env.Logger.Warn("the target stream was recreated; refilling it")
		w.opts.Observer.Rewound()
	}
	source, ok := w.repeats.source.(connector.ChangeLog)
	switch {
	case !ok:
		return nil
	case w.info == nil:
		w.repeats.doubt = usualWindow
		return nil
	}
	certain, err := w.findLastChange(ctx, source)
	if err != nil && !errors.Is(err, natsconn.ErrDenied) {
		return fmt.Errorf("searching stream %s for the last change: %w", w.stream.Name, err)
	}
	if !certain {
		w.repeats.doubt = w.info.Config.Duplicates
	}
	return nil
}

// findLastChange reads the ids of the newest copies, and has the source go on before those. It is
// certain if the stream cannot have discarded a later copy whose id it remembers.
func (w *writer) findLastChange(ctx context.Context, source connector.ChangeLog) (certain bool, err error) {
	state, keeps := &w.info.State, w.info.Config.Retention == js.LimitsPolicy
	// Ids are forgotten by a timer, somewhat after their time.
	forgotten := w.info.TimeStamp.Add(-2 * w.info.Config.Duplicates)
	allForgotten := state.LastTime.Before(forgotten)
	if state.Msgs == 0 {
		return allForgotten, nil
	}

	cover := w.cover
	if len(w.origin.Subjects) == 1 && w.info.Config.SubjectTransform == nil && !w.opts.Remapped {
		cover = w.mapping.Cover(w.origin.Subjects[0])
	}
	last, err := w.stream.Last(ctx, cover)
	if err != nil {
		return allForgotten, err
	}
	low, err := w.stream.SeqAt(ctx, w.info, forgotten)
	held := heldChanges{source: source, prefix: w.origin.Identity + "-", ids: map[string]bool{}}
	if last != nil && err == nil {
		err = held.add(last)
		for high, window := last.Position.Seq, uint64(firstWindow); err == nil && high > state.FirstSeq; window = min(8*window, maxInFlight) {
			if held.complete() || held.oldest == "" && high <= low {
				break
			}
			from := high - min(window, high-state.FirstSeq)
			err = streamread.Scan(ctx, w.stream, w.info.Config.Retention, streamread.Range{Filter: cover, From: from, HeadersOnly: true}, high-1, held.add)
			high = from
		}
	}
	if err != nil {
		return allForgotten, err
	}
	source.ContinueAfter(held.oldest)
	w.repeats.held = held.ids
	return allForgotten || keeps && (held.oldest != "" || state.FirstSeq == 1 || state.FirstSeq < low), nil
}

// heldChanges gathers the ids of a source's copies, from the end of a stream backwards.
type heldChanges struct {
	source connector.ChangeLog
	prefix string
	// ids are those that will be repeated, and oldest is the source's own ID of the first copy.
	ids       map[string]bool
	oldest    string
	oldestSeq uint64
	// seen counts the messages since one was a copy, and reached says that one will not be repeated.
	seen    int
	reached bool
}

// complete reports whether no change before the oldest can be both repeated and missing.
func (h *heldChanges) complete() bool { return h.reached || h.seen > maxInFlight }

func (h *heldChanges) add(m *connector.Message) error {
	if h.oldest != "" {
		h.seen++
	}
	msgID, _, _ := strings.Cut(m.Header.Get(nats.MsgIdHdr), roundMark)
	id, ours := strings.CutPrefix(msgID, h.prefix)
	isChange, repeated := h.source.Locate(id)
	if !ours || !isChange {
		return nil
	}
	if h.reached = h.reached || !repeated; repeated {
		h.ids[strings.Clone(msgID)] = true
	}
	if h.oldest == "" || m.Position.Seq < h.oldestSeq {
		h.oldest, h.oldestSeq = id, m.Position.Seq
	}
	return nil
}

// dropHeld confirms the repeats that the target holds, and returns the rest.
func (w *writer) dropHeld(msgs []*connector.Message) []*connector.Message {
	r := &w.repeats
	if len(r.held) == 0 || r.lacks {
		return msgs
	}
	n := 0
	for n < len(msgs) && r.held[w.origin.ID(msgs[n])] {
		n++
	}
	if r.lacks = n < len(msgs); n > 0 {
		w.results.Stored(msgs[:n]...)
	}
	return msgs[n:]
}

// changeID is the Nats-Msg-Id of a message from a source that is not a stream.
func (w *writer) changeID(m *connector.Message) string {
	r := &w.repeats
	if half := r.doubt / 2; half > 0 {
		// No copy is older than its change, so the window holds all the repeats of a recent one.
		// Attempts that are close in time share a round, and still drop each other's repeats.
		if now := time.Now(); now.Sub(m.Time) > half {
			r.round, r.until = roundMark+strconv.FormatInt(now.UnixNano()/int64(half), 36), now.Add(half)
		}
		r.doubt = 0
	}
	id := w.origin.ID(m)
	switch {
	case r.held[id]: // it has to come again, behind one that the target lacked
		return id + roundMark + w.batchPrefix
	case r.round != "" && m.Time.Before(r.until):
		return id + r.round
	}
	return id
}
