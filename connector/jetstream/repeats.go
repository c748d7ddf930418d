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
	"github.com/streamreplicator/sr/internal/natsconn"
	"github.com/streamreplicator/sr/internal/streamread"
)

// A log of changes repeats older states of a key before newer ones. If the
// duplicate window ended in the middle of them, the older would be stored and the
// newer dropped. So the source is told the last change that the target holds, and
// repeats nothing. Where the target cannot show that, old changes get ids that it
// has not seen, and are all stored again, in order.

const (
	// usualWindow is assumed of a stream that cannot be read.
	usualWindow = 2 * time.Minute
	// roundMark comes before what sets a renewed id apart.
	roundMark = "~"
)

// continuer is a [connector.Reader] of a log of changes.
type continuer interface {
	// ContinueAfter leaves out the message with that ID and all before it. It
	// reports false for an ID that marks no place. It is called before the first Read.
	ContinueAfter(id string) bool
}

// refiller is a [connector.Reader] that holds the latest state of every key, and can give it again.
type refiller interface {
	// Fills names the target, and reports whether the reader has gone back because
	// it was filling another. It is called before the first Read.
	Fills(ctx context.Context, target string) (again bool)
}

// repeats is what an attempt knows of the changes that it may be given again.
type repeats struct {
	source connector.Reader
	// doubt is the duplicate window, if that may hold ids of copies which cannot
	// be seen, until the first message has shown how old the repeats can be.
	doubt time.Duration
	// round ends the id of each change from before until.
	round string
	until time.Time
}

// placeSource tells a source that is not a stream what the target already has.
func (w *writer) placeSource(ctx context.Context) error {
	if source, ok := w.repeats.source.(refiller); ok && w.info != nil && source.Fills(ctx, w.id) {
		w.env.Logger.Warn("the target stream was recreated; refilling it")
		w.opts.Observer.Rewound()
	}
	source, ok := w.repeats.source.(continuer)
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

// findLastChange offers the source the ids of its copies, until one marks a place. It is
// certain if the stream cannot have discarded a later copy whose id it remembers.
func (w *writer) findLastChange(ctx context.Context, source continuer) (certain bool, err error) {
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
	found := false
	offer := func(m *connector.Message) error {
		id, _, _ := strings.Cut(m.Header.Get(nats.MsgIdHdr), roundMark)
		if id, ours := strings.CutPrefix(id, w.origin.Identity+"-"); ours && source.ContinueAfter(id) {
			found = true
		}
		return nil
	}
	last, err := w.stream.Last(ctx, cover)
	if err != nil {
		return allForgotten, err
	}
	low, err := w.stream.SeqAt(ctx, w.info, forgotten)
	if last != nil && err == nil {
		err = offer(last)
		for high, window := last.Position.Seq, uint64(firstWindow); !found && err == nil && high > low; window = min(8*window, maxWindow) {
			from := high - min(window, high-low)
			err = streamread.Scan(ctx, w.stream, w.info.Config.Retention, streamread.Range{Filter: cover, From: from, HeadersOnly: true}, high-1, offer)
			high = from
		}
	}
	whole := found || state.FirstSeq == 1 || state.FirstSeq < low
	return allForgotten || err == nil && keeps && whole, err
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
	if r.round != "" && m.Time.Before(r.until) {
		return w.origin.ID(m) + r.round
	}
	return w.origin.ID(m)
}
